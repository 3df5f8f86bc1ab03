"""Fill the tables of docs/settings.md from the settings' declarations.

python scripts/write_settings_page.py
"""

import json
import re
from pathlib import Path

from msgspec.inspect import LiteralType

from splattrain.cli.flags import default_text, spellings
from splattrain.settings.config import GROUPS, Config
from splattrain.settings.declarations import declared, shape_of
from splattrain.settings.recipe import Recipe

PAGE = Path(__file__).resolve().parents[1] / "docs/settings.md"


def meaning_with_choices(annotation: object, meaning: str) -> str:
    shape = shape_of(annotation)
    if not isinstance(shape, LiteralType):
        return meaning
    return f"{meaning} One of {', '.join(f'`{value}`' for value in shape.values)}."


def settings_table() -> str:
    lines = ["| Key | Flags | Default | Meaning |", "| --- | --- | --- | --- |"]
    for setting, declaration in sorted(declared(Config), key=lambda pair: GROUPS.index(pair[1].group)):
        flags = ", ".join(f"`{flag}`" for flag in spellings(setting, declaration) if "_" not in flag)
        meaning = meaning_with_choices(setting.type, declaration.meaning)
        lines.append(f"| `{setting.name}` | {flags} | {default_text(setting, declaration) or ''} | {meaning} |")
    return "\n".join(lines)


def recipe_table() -> str:
    lines = ["| Key | Default | Meaning |", "| --- | --- | --- |"]
    for setting, declaration in declared(Recipe):
        meaning = meaning_with_choices(setting.type, declaration.meaning)
        lines.append(f"| `{setting.name}` | `{json.dumps(setting.default)}` | {meaning} |")
    return "\n".join(lines)


def filled(page: str) -> str:
    tables = {"settings": settings_table(), "recipe": recipe_table()}
    return re.sub(
        r"<!-- (settings|recipe) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{tables[found[1]]}\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    PAGE.write_text(filled(PAGE.read_text(encoding="utf-8")), encoding="utf-8")

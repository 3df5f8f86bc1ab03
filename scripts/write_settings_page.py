"""Fill the tables of docs/settings.md from the settings' declarations.

python scripts/write_settings_page.py
"""

import json
import re
from dataclasses import Field
from pathlib import Path

from msgspec.inspect import LiteralType

from splattrain.cli.flags import default_text, spellings
from splattrain.settings.config import GROUPS, Config
from splattrain.settings.declarations import Declaration, declared, shape_of
from splattrain.settings.recipe import FINE_TUNING, Recipe

PAGE = Path(__file__).resolve().parents[1] / "docs/settings.md"


def meaning_with_choices(annotation: object, meaning: str) -> str:
    shape = shape_of(annotation)
    if not isinstance(shape, LiteralType) or all(str(value) in meaning for value in shape.values):
        return meaning
    return f"{meaning} The choices are {', '.join(f'`{value}`' for value in shape.values)}."


def default_in_table(setting: Field, declaration: Declaration) -> str:
    if isinstance(setting.default, bool):
        return "on" if setting.default else "off"
    return default_text(setting, declaration) or ""


def settings_table(group: str) -> str:
    lines = ["| Key | Flags | Default | Meaning |", "| --- | --- | --- | --- |"]
    for setting, declaration in declared(Config):
        if declaration.group == group:
            flags = ", ".join(f"`{flag}`" for flag in spellings(setting, declaration) if "_" not in flag)
            meaning = meaning_with_choices(setting.type, declaration.meaning)
            lines.append(f"| `{setting.name}` | {flags} | {default_in_table(setting, declaration)} | {meaning} |")
    return "\n".join(lines)


def recipe_table(fine_tuning: bool) -> str:
    lines = ["| Key | Default | Meaning |", "| --- | --- | --- |"]
    for setting, declaration in declared(Recipe):
        if (declaration.group == FINE_TUNING) == fine_tuning:
            meaning = meaning_with_choices(setting.type, declaration.meaning)
            lines.append(f"| `{setting.name}` | `{json.dumps(setting.default)}` | {meaning} |")
    return "\n".join(lines)


def filled(page: str) -> str:
    tables = {
        "settings": "\n\n".join(f"### {group}\n\n{settings_table(group)}" for group in GROUPS),
        "recipe": recipe_table(fine_tuning=False),
        "fine tuning": recipe_table(fine_tuning=True),
    }
    return re.sub(
        rf"<!-- ({'|'.join(tables)}) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{tables[found[1]]}\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    PAGE.write_text(filled(PAGE.read_text(encoding="utf-8")), encoding="utf-8")

"""TOML files of settings, and the presets that come with splattrain."""

import os
import sys
from pathlib import Path
from typing import Any

from splattrain.settings import changes
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError, reason
from splattrain.support.text import excerpt, open_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PRESETS = ("fast", "default", "quality", "classic")


def _preset_folder() -> Path:
    """A wheel holds the presets, and a checkout has them beside the package."""
    package = Path(__file__).parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def _locate(source: str | os.PathLike[str]) -> Path:
    if isinstance(source, str) and source in PRESETS:
        return _preset_folder() / f"{source}.toml"
    if not os.path.exists(source):
        raise SplatTrainError(
            f"There is no config file or preset {source}. Give a TOML file, or one of {', '.join(PRESETS)}."
        )
    return Path(source)


def read_config_file(source: str | os.PathLike[str]) -> tuple[Path, dict[str, Any]]:
    """The file that a path or a preset's name stands for, and its settings by today's names, not yet checked."""
    path = _locate(source)
    limits.checked_size(path, limits.CONFIG_BYTES, "Give a TOML file of settings.")
    try:
        with open_text(path) as file:
            table = tomllib.loads(file.read())
    except (OSError, ValueError, RecursionError) as error:
        raise SplatTrainError(f"{path} is not readable TOML: {reason(error)}. Correct it.") from error
    version = table.pop("version", 1)
    latest = changes.SETTINGS_VERSION
    if version not in range(1, latest + 1):
        is_later = isinstance(version, int) and version > latest
        remedy = "Upgrade splattrain." if is_later else f"Write version = {latest}."
        raise SplatTrainError(f"{path} has version {excerpt(version)}, and this splattrain reads {latest}. {remedy}")
    return path, changes.with_current_names(table, version)


def parse_value(text: str) -> Any:
    """One value as TOML writes it. Anything else is text, which then needs no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text

"""The settings that a checkpoint or a record holds, as a `Config` of this release."""

from collections.abc import Callable, Mapping
from typing import Any

from splattrain.settings import changes
from splattrain.settings.changes import SETTINGS_VERSION as SETTINGS_VERSION
from splattrain.settings.config import Config, from_table, to_table
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import excerpt, first_few


def _are_valid(values: Mapping[str, Any]) -> bool:
    try:
        from_table(changes.nested(values))
    except SplatTrainError:
        return False
    return True


def migrated(table: Mapping[str, Any], version: int, source: str, warn: Callable[[str], None]) -> Config:
    """The run's settings, so that it goes on as it was trained. `source` names its file in warnings.

    This never fails: what cannot be used gets a warning, and all the other keys still count.
    """
    if version > SETTINGS_VERSION:
        warn(
            f"{source} has settings of version {version}, from a later splattrain, and they are read as version "
            f"{SETTINGS_VERSION}. Upgrade splattrain to be sure of their meaning"
        )
    defaults = changes.flattened(to_table(Config()))
    stored = changes.ADDED | changes.flattened(changes.with_current_names(table, version))
    all_are_valid = _are_valid(stored)  # far quicker than trying each key
    usable = {}
    for key, value in stored.items():
        if key not in defaults:
            warn(f"{source} has the setting {excerpt(key)}, which this splattrain does not know and ignores")
        elif all_are_valid or _are_valid({key: value}):
            usable[key] = value
        else:
            warn(f"{source} has {key} = {excerpt(value)}, which this splattrain cannot take, so the default is used")
    missing = [key for key in defaults if key not in stored]
    if missing:
        warn(f"{source} does not state {first_few(missing)}, so the default is used")
    return from_table(changes.nested(usable))

"""The settings in which two runs differ."""

from splattrain.settings.changes import flattened
from splattrain.settings.config import MACHINE_SETTINGS, OUTPUT_SETTINGS, Config, to_table


def differences(config: Config, other: Config) -> list[str]:
    """As KEY=VALUE, with the values of `config`. Only what can change the splat counts."""
    ignored = {*MACHINE_SETTINGS, *OUTPUT_SETTINGS}
    if "auto" in (config.max_size, other.max_size):  # a run stores the number that it chose
        ignored.add("max_size")
    theirs = flattened(to_table(other))
    ours = flattened(to_table(config))
    return [f"{key}={value}" for key, value in ours.items() if key not in ignored and value != theirs[key]]

"""Flags that are made from the settings' declarations, and how they become a `Config`."""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import Field, dataclass, field
from pathlib import Path
from typing import Annotated, Any

from msgspec import inspect as shapes
from typer import Option

from splattrain.settings.config import MACHINE, TRAINING, Config, apply_file
from splattrain.settings.config_file import PRESETS, parse_value, read_config_file
from splattrain.settings.declarations import Declaration, SettingError, declared, shape_of, with_known_names
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import excerpt

ALL_SETTINGS = tuple(each.name for each, _ in declared(Config))
_FLAG_TYPES: dict[type, type] = {
    shapes.BoolType: bool,
    shapes.IntType: int,
    shapes.FloatType: float,
    shapes.CustomType: Path,
}


@dataclass(frozen=True)
class Shorthand:
    flags: tuple[str, ...]
    setting: str
    value: str
    group: str


SHORTHANDS = {
    "cpu": Shorthand(("--cpu",), "device", "cpu", MACHINE),
    "white": Shorthand(("-w", "--white-background", "--white_background"), "background", "white", TRAINING),
}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Given:
    """What a command line says about the settings."""

    config_file: str | None = None
    assignments: list[str] = field(default_factory=list)  # of --set
    flags: dict[str, Any] = field(default_factory=dict)

    def _assigned(self) -> list[dict[str, Any]]:
        changes = []
        for assignment in self.assignments:
            key, equals, text = assignment.partition("=")
            if not equals:
                raise SplatTrainError(
                    f"--set {excerpt(assignment)} has no value. Write it as --set recipe.sh_rate=0.01."
                )
            table, dot, name = key.strip().partition(".")
            value = parse_value(text)
            changes.append({table: {name: value} if dot else value})
        return changes

    def background(self) -> tuple[float, float, float] | None:
        """None unless it was given, for a command that otherwise takes the splat's own."""
        return self.over(Config()).background if "background" in self.flags else None

    def over(self, base: Config) -> Config:
        """`base`, then the config file, then --set, then the other flags. The later one wins."""
        config = base if self.config_file is None else apply_file(base, self.config_file)
        for assignment, change in zip(self.assignments, self._assigned(), strict=True):
            try:
                config = config.replace(**with_known_names(Config, change))
            except SplatTrainError as error:
                raise SplatTrainError(f"--set {assignment}: {error}") from None
        try:
            return config.replace(**self.flags)
        except SettingError as error:
            raise SplatTrainError(f"{flag_of(error.name)} {error.complaint}") from None

    def names(self) -> set[str]:
        """The settings that are given, in any of the three ways."""
        tables = [self.flags, *self._assigned()]
        if self.config_file is not None:
            tables.append(read_config_file(self.config_file)[1])
        return {name for table in tables for name in with_known_names(Config, table)}


def default_text(setting: Field[Any], declaration: Declaration) -> str | None:
    if declaration.default_text is not None:
        return declaration.default_text
    if setting.default is None or setting.default is False:
        return None
    return f"{setting.default:g}" if isinstance(setting.default, float) else str(setting.default)


def spellings(setting: Field[Any], declaration: Declaration) -> list[str]:
    short = [flag for flag in declaration.other_flags if not flag.startswith("--")]
    long = [flag for flag in declaration.other_flags if flag.startswith("--")]
    return [*short, flag_of(setting.name), *long]


def _parameter(name: str, kind: Any, option: Any) -> inspect.Parameter:
    """A flag that is not given is None, so that a config file or a checkpoint can supply the value."""
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _setting_parameter(setting: Field[Any], declaration: Declaration, group: str | None) -> inspect.Parameter:
    shape = shape_of(setting.type)
    flags = spellings(setting, declaration)
    if flags[-1] == flag_of(f"no_{setting.name}"):
        flags = ["/".join(flags)]
    metavar = "|".join(map(str, shape.values)) if isinstance(shape, shapes.LiteralType) else declaration.metavar
    default = default_text(setting, declaration)
    text = declaration.meaning if default is None else f"{declaration.meaning}  [default: {default}]"
    option = Option(*flags, help=text, metavar=metavar, show_default=False, rich_help_panel=group)
    kind = str if isinstance(setting.default, str) else _FLAG_TYPES.get(type(shape), str)
    return _parameter(setting.name, kind, option)


def _file_parameters() -> list[inspect.Parameter]:
    config_help = f"A TOML file of settings, or a preset: {', '.join(PRESETS)}. Flags win."
    set_help = "Change any setting, such as recipe.sh_rate=0.01. It may be given many times."
    return [
        _parameter("config_file", str, Option("--config", metavar="FILE|NAME", help=config_help, show_default=False)),
        _parameter("assignments", list[str], Option("--set", metavar="KEY=VALUE", help=set_help, show_default=False)),
    ]


def _parameters(names: tuple[str, ...], with_files: bool) -> list[inspect.Parameter]:
    def heading(group: str) -> str | None:
        return group if group != TRAINING or "num_iters" in names else None

    parameters = _file_parameters() if with_files else []
    for setting, declaration in declared(Config):
        if setting.name in names:
            parameters.append(_setting_parameter(setting, declaration, heading(declaration.group)))
    for name, shorthand in SHORTHANDS.items():
        if shorthand.setting in names:
            text = f"The same as {flag_of(shorthand.setting)} {shorthand.value}."
            option = Option(*shorthand.flags, help=text, show_default=False, rich_help_panel=heading(shorthand.group))
            parameters.append(_parameter(name, bool, option))
    return parameters


def _given(arguments: dict[str, Any]) -> Given:
    flags = {name: arguments[name] for name in ALL_SETTINGS if arguments.get(name) is not None}
    for name, shorthand in SHORTHANDS.items():
        if arguments.get(name) and flags.setdefault(shorthand.setting, shorthand.value) != shorthand.value:
            raise SplatTrainError(
                f"{flag_of(shorthand.setting)} {flags[shorthand.setting]} contradicts {shorthand.flags[0]}. "
                "Give only one of them."
            )
    return Given(arguments.get("config_file"), arguments.get("assignments") or [], flags)


def takes_settings(
    names: Iterable[str], with_files: bool = True
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the flags of these settings, and --config and --set. They reach it as its `settings`."""
    added = _parameters(tuple(names), with_files)

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def with_flags(**arguments: Any) -> None:
            of_settings = {parameter.name: arguments.pop(parameter.name) for parameter in added}
            command(settings=_given(of_settings), **arguments)

        own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "settings"]
        with_flags.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
        return with_flags

    return decorate

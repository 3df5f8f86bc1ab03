"""How a setting is declared and checked. `config.py` and `recipe.py` hold the declarations."""

import dataclasses
import difflib
import enum
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect as shapes

from splattrain.support.errors import SplatTrainError
from splattrain.support.text import excerpt


class Scope(enum.Enum):
    """What a setting acts on."""

    SCENE = enum.auto()  # which photos are used, and at what size. A scene is loaded with these
    TRAINING = enum.auto()  # what is learned from the scene, and how
    OUTPUT = enum.auto()  # what is written and reported
    MACHINE = enum.auto()  # these may differ between the processes of a run, and a resumed run does not keep them


class Declaration(NamedTuple):
    """What the flags, the help and the settings page say about a setting."""

    meaning: str
    scope: Scope
    group: str
    other_flags: tuple[str, ...]
    metavar: str | None
    default_text: str | None


class SettingError(SplatTrainError):
    """A setting has a value that it cannot take."""

    def __init__(self, name: str, value: object, expected: str) -> None:
        self.name = name
        self.complaint = f"is {excerpt(value)}. Make it {expected}."
        super().__init__(f"{name} {self.complaint}")


def setting(
    default: Any,
    meaning: str,
    *,
    scope: Scope = Scope.TRAINING,
    group: str = "",
    other_flags: tuple[str, ...] = (),
    metavar: str | None = None,
    default_text: str | None = None,
) -> Any:
    """A dataclass field. Its annotation gives the type and the range. A new one also needs a row in `changes.py`."""
    declaration = Declaration(meaning, scope, group, other_flags, metavar, default_text)
    return dataclasses.field(default=default, metadata={"declaration": declaration})


def between(low: float, high: float) -> msgspec.Meta:
    return msgspec.Meta(ge=low, le=high)


def declared(settings_class: Any) -> list[tuple[dataclasses.Field[Any], Declaration]]:
    fields = dataclasses.fields(settings_class)
    return [(field, field.metadata["declaration"]) for field in fields if "declaration" in field.metadata]


def shape_of(annotation: Any) -> shapes.Type:
    """The kind of value that a setting takes. Of a union, that is the first member."""
    shape = shapes.type_info(annotation)
    return shape.types[0] if isinstance(shape, shapes.UnionType) else shape


def expected_text(shape: shapes.Type) -> str:
    match shape:
        case shapes.IntType(ge=low, le=high):
            return f"a whole number from {low} to {high}"
        case shapes.FloatType(ge=low, le=high):
            return f"a number from {low} to {high}"
        case shapes.LiteralType(values=values):
            return "one of " + ", ".join(map(str, values))
        case shapes.TupleType(item_types=items):
            return f"a list of {len(items)} numbers, each {expected_text(items[0])}"
        case shapes.VarTupleType(item_type=item):
            return f"a list in which each entry is {expected_text(item)}"
        case shapes.BoolType():
            return "true or false"
        case shapes.StrType():
            return "text"
    return "a path"


def _with_plain_numbers(value: Any) -> Any:
    """NumPy's and torch's numbers as Python's, and 3e4 as a whole number."""
    if isinstance(value, list | tuple):
        return [_with_plain_numbers(entry) for entry in value]
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        return value
    return int(value) if value % 1 == 0 else float(value)


def _as_path(_kind: type, value: Any) -> Path:
    if "\0" in os.fspath(value):
        raise ValueError("a path cannot hold a null character")
    return Path(value)


def validate(settings: Any) -> None:
    """Bring each declared field of a frozen dataclass to its annotated type, or raise SettingError."""
    for field, _ in declared(settings):
        value = getattr(settings, field.name)
        try:
            checked = msgspec.convert(_with_plain_numbers(value), field.type, dec_hook=_as_path)
        except (ValueError, TypeError, OverflowError):
            raise SettingError(field.name, value, expected_text(shape_of(field.type))) from None
        object.__setattr__(settings, field.name, checked)


def with_known_names(settings_class: Any, table: Mapping[str, Any]) -> dict[str, Any]:
    """The table with `-` in its keys read as `_`. A key that names no setting is an error."""
    names = [field.name for field in dataclasses.fields(settings_class)]
    known = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in names:
            similar = difflib.get_close_matches(name, names, 1)
            advice = f"Did you mean {similar[0]}?" if similar else f"The settings are {', '.join(names)}."
            raise SplatTrainError(f"there is no setting {excerpt(key)}. {advice}")
        known[name] = value
    return known

"""Rows as Markdown, for people, and as CSV, for programs."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from splattrain.events import LPIPS_CONVENTION
from splattrain.experiments.rows import OTHER_SCENES, Row, groups_to_average, with_means
from splattrain.settings.differences import differences
from splattrain.support.text import first_few, printable

_GIBIBYTE = 2**30
_UNKNOWN = "-"
_OFF_PROTOCOL = "†"
# An underscore within a word is no markup.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_STARTS_A_FORMULA = ("=", "+", "-", "@")


class _Column(NamedTuple):
    title: str
    key: str  # in the CSV
    value: Callable[[Row], Any]
    layout: str = "{}"


_FIGURES = (
    _Column("Size", "size", lambda row: row.size and "x".join(map(str, row.size))),
    _Column("Views", "views", lambda row: row.views),
    _Column("Steps", "steps", lambda row: row.steps, "{:,}"),
    _Column("PSNR", "psnr", lambda row: row.psnr, "{:.2f}"),
    _Column("SSIM", "ssim", lambda row: row.ssim, "{:.3f}"),
    _Column("LPIPS", "lpips", lambda row: row.lpips, "{:.3f}"),
    _Column("Gaussians", "gaussians", lambda row: row.gaussians, "{:,}"),
    _Column("Time (s)", "seconds", lambda row: row.seconds, "{:,.0f}"),
    _Column("Memory (GiB)", "memory_gib", lambda row: row.memory and row.memory / _GIBIBYTE, "{:.2f}"),
)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _scene_cell(row: Row) -> str:
    text = _escaped(row.scene) or _UNKNOWN
    if row.is_mean:
        text = f"**{text}**"
    return f"{text} {_OFF_PROTOCOL}" if row.departures else text


def _figure_cell(row: Row, column: _Column) -> str:
    value = column.value(row)
    return _UNKNOWN if value is None else column.layout.format(value)


def _padded(title: str, cells: list[str], on_the_right: bool = False) -> list[str]:
    """A column with its title and its rule, so that the table also reads as plain text."""
    width = max(map(len, [title, *cells]))
    if on_the_right:
        return [title.rjust(width), ":".rjust(width, "-"), *(cell.rjust(width) for cell in cells)]
    return [title.ljust(width), "-" * width, *(cell.ljust(width) for cell in cells)]


def _grid(rows: list[Row]) -> list[str]:
    columns = [
        _padded("Scene", [_scene_cell(row) for row in rows]),
        _padded("Run", [_escaped(row.run) for row in rows]),
    ]
    for column in _FIGURES:
        columns.append(_padded(column.title, [_figure_cell(row, column) for row in rows], on_the_right=True))
    return [f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True)]


def _differences_between_runs(rows: list[Row]) -> Iterator[str]:
    firsts: dict[str, Row] = {}
    for row in rows:
        if row.config is None:
            continue
        first = firsts.setdefault(row.scene, row)
        assert first.config is not None
        found = differences(row.config, first.config)
        if row.custom_loss != first.custom_loss:
            found.insert(0, f"loss={row.custom_loss}")
        if found:
            yield f"{row.run} differs from {first.run} by {first_few(found)}."


def _unlike_means(rows: list[Row]) -> Iterator[str]:
    for data_set in dict.fromkeys(row.data_set for row in rows):
        sets_of_scenes = {frozenset(row.scene for row in group) for group in groups_to_average(rows, data_set)}
        if len(sets_of_scenes) > 1:
            yield f'The means of "{data_set}" are over different scenes, so they do not compare.'


def _notes(rows: list[Row]) -> Iterator[str]:
    if any(row.lpips is not None for row in rows):
        yield f"LPIPS is by {LPIPS_CONVENTION}."
    devices = dict.fromkeys(row.device for row in rows if row.device)
    for device in devices:
        runs = dict.fromkeys(row.run for row in rows if row.device == device)
        whose = f" of {', '.join(runs)}" if len(devices) > 1 else ""
        yield f"Time and memory{whose} are on {device}."
    for row in rows:
        if row.departures:
            yield f"{_OFF_PROTOCOL} {row.scene} is not scored as in the papers. It has {'; '.join(row.departures)}."
    yield from _unlike_means(rows)
    yield from _differences_between_runs(rows)


def as_markdown(rows: list[Row]) -> str:
    lines = _grid(with_means(rows))
    if notes := dict.fromkeys(_notes(rows)):
        lines += ["", *(f"- {_escaped(note)}" for note in notes)]
    return "".join(f"{line}\n" for line in lines)


def _as_text(text: str) -> str:
    """A spreadsheet would otherwise run a name such as =1+1."""
    return printable(f"'{text}" if text.startswith(_STARTS_A_FORMULA) else text)


def as_csv(rows: list[Row]) -> str:
    """The figures are not rounded, and one that is not known is empty."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["data_set", "scene", "run", *(column.key for column in _FIGURES), "as_published"])
    for row in with_means(rows):
        is_standard = row.data_set != OTHER_SCENES
        names = [row.data_set, "mean" if row.is_mean else row.scene, row.run]
        figures = [column.value(row) for column in _FIGURES]
        writer.writerow([*map(_as_text, names), *figures, not row.departures if is_standard else None])
    return text.getvalue()

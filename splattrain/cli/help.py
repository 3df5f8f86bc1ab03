"""A command's help: its options under headings, and an example."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand

from splattrain.settings.config import GROUPS

VIEWER = "Viewer"
_ORDER = ("Arguments", "Options", *GROUPS, VIEWER)


class GroupedCommand(TyperCommand):
    """Typer groups options only in Rich's boxes, which are hard to read in a log or to search."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            if (record := parameter.get_help_record(ctx)) is None:
                continue
            general = "Arguments" if parameter.param_type_name == "argument" else "Options"
            sections[getattr(parameter, "rich_help_panel", None) or general].append(record)
        for title in sorted(sections, key=_ORDER.index):
            with formatter.section(title):
                formatter.write_dl(sections[title])


def examples(*commands: str) -> str:
    """An epilogue. The backspace keeps its lines from being wrapped together."""
    title = "Examples" if len(commands) > 1 else "Example"
    return "\n".join(["\b", f"{title}:", *(f"  splattrain {command}" for command in commands)])

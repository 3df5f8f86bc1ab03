"""`splattrain compare`."""

from pathlib import Path
from typing import Annotated

import typer

from splattrain.cli import console
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import first_few


def compare(
    runs: Annotated[
        list[Path],
        typer.Argument(
            metavar="RUN...", help="A folder of runs, a trained splat, its record or a scores.json.", readable=False
        ),
    ],
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV, not Markdown.")] = False,
) -> None:
    """Print the scores, time and memory of several runs in one table."""
    from splattrain.experiments.rows import read_rows
    from splattrain.experiments.table import as_csv, as_markdown

    rows = read_rows(runs, console.warn)
    if not rows:
        raise SplatTrainError(f"There is no scored run in {first_few(list(map(str, runs)))}. Train with --eval.")
    console.say_lines(as_csv(rows) if csv else as_markdown(rows))

"""The `splattrain` program: its commands, and how errors end it."""

import os
import sys
from typing import Annotated

import typer

from splattrain import __version__
from splattrain.cli import console, demo, doctor, inspect, prepare, results, signals, train
from splattrain.errors import SplatTrainError, reason
from splattrain.system import limit_library_threads

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)  # fmt: skip
for command in (
    demo.demo,
    prepare.prepare,
    inspect.inspect,
    train.train,
    results.view,
    results.render,
    results.export,
    doctor.doctor,
):
    app.command()(command)
app.command("eval")(results.evaluate)


def _print_version(wanted: bool) -> None:
    if wanted:
        console.say(f"splattrain {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train 3D Gaussian splats from photos, on NVIDIA and AMD GPUs or on the CPU."""


def main() -> None:
    limit_library_threads()
    signals.exit_on_signals()
    try:
        app(prog_name="splattrain")
    except SplatTrainError as error:
        # Every process of a job has the same error, unless it has lost the others.
        if os.environ.get("LOCAL_RANK", "0") == "0" or type(error) is not SplatTrainError:
            console.fail(str(error))
        sys.exit(1)
    except MemoryError:
        console.fail("Out of memory. Use a larger -d, or a lower --max-gaussians or --image-memory.")
        sys.exit(1)
    except OSError as error:
        console.fail(f"{error.filename or 'A file or device'}: {reason(error)}. Check the path and its permissions.")
        sys.exit(1)

"""The commands of `splattrain`, and how errors end it."""

import inspect
import os
import sys
from collections.abc import Callable
from typing import Annotated, NamedTuple, NoReturn

import typer

from splattrain.cli import console
from splattrain.cli.benchmark import benchmark
from splattrain.cli.compare import compare
from splattrain.cli.demo import demo
from splattrain.cli.doctor import doctor
from splattrain.cli.edit import edit
from splattrain.cli.evaluate import evaluate
from splattrain.cli.export import export
from splattrain.cli.help import GroupedCommand, examples
from splattrain.cli.inspect import inspect_scene
from splattrain.cli.mesh import mesh
from splattrain.cli.prepare import prepare
from splattrain.cli.render import render
from splattrain.cli.train import train
from splattrain.cli.view import view
from splattrain.support.errors import SplatTrainError, is_out_of_memory, reason
from splattrain.support.version import __version__


class Command(NamedTuple):
    function: Callable[..., None]
    examples: tuple[str, ...]
    memory_remedy: str = "Stop other programs, or use a machine with more."


COMMANDS = {
    "demo": Command(demo, ("demo -o demo",)),
    "prepare": Command(prepare, ("prepare photos/ -o scene",), "Lower --max-size."),
    "inspect": Command(inspect_scene, ("inspect /data/garden", "inspect splat.ply"), "Use a larger -d."),
    "train": Command(
        train,
        (
            "train /data/garden",
            "train /data/garden --config fast --eval --view -o garden.ply",
            "train /data/garden --resume garden.ckpt -o garden.ply",
        ),
        "Use a larger -d, or a lower --max-gaussians or --image-memory.",
    ),
    "view": Command(view, ("view splat.ply",)),
    "eval": Command(evaluate, ("eval /data/garden splat.ply",), "Use a larger -d, or another --device."),
    "render": Command(
        render,
        (
            "render splat.ply -o renders --depth",
            "render splat.ply -o fly.mp4 --width 1280",
            "render splat.ply --orbit -o orbit.mp4",
            "render splat.ply --map -o map.png",
            "render site.ply --map --depth --pixel-size 0.05 -o ortho.tif",
        ),
        "Use a smaller --width, or another --device.",
    ),
    "edit": Command(
        edit,
        (
            "edit splat.ply house.ply --level --clean --crop subject",
            "edit splat.ply vase.ply --crop object",
            "edit vase.ply metres.ply --between 0,0,0,0,-1.52,0 --length 31cm",
            "edit splat.ply site.ply --gps scene",
            "edit splat.ply site.ply --gcp gcp_list.txt",
            "edit splat.ply small.spz --max-gaussians 200000 --sh-degree 1",
        ),
    ),
    "export": Command(
        export, ("export splat.ply splat.spz", "export splat.ply scene.html", "export site.ply cloud.laz")
    ),
    "mesh": Command(
        mesh,
        ("mesh object.ply object.glb", "mesh object.ply object.stl --size 0.12", "mesh splat.ply site.obj --whole"),
        "Use a lower --max-faces or --texture-size.",
    ),
    "benchmark": Command(
        benchmark,
        ("benchmark /data/360_v2 /data/tandt_db -o default", "benchmark /data/360_v2 -o idea --loss idea.py:flatten"),
        "Use a lower --max-gaussians or --image-memory.",
    ),
    "compare": Command(compare, ("compare default idea", "compare a.ply b.ply eval/scores.json --csv")),
    "doctor": Command(doctor, ("doctor",)),
}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for _name, _command in COMMANDS.items():
    app.command(
        _name,
        cls=GroupedCommand,
        short_help=inspect.getdoc(_command.function),  # otherwise it is cut to one line
        epilog=examples(*_command.examples),
    )(_command.function)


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


def _fail(text: str) -> NoReturn:
    """Under torchrun, a process names its rank, and a fault that all were told of is printed once on each machine."""
    error = sys.exc_info()[1]
    rank = os.environ.get("RANK") if os.environ.get("WORLD_SIZE", "1") != "1" else None
    if rank is None:
        console.fail(text)
        sys.exit(1)
    from splattrain.training.parallel.join import has_joined_group
    from splattrain.training.parallel.process_group import SharedError

    first_on_machine = os.environ.get("LOCAL_RANK", "0") == "0"
    if has_joined_group() and not isinstance(error, SharedError):
        console.fail(f"rank {rank}: {text}")
    elif first_on_machine or not isinstance(error, SharedError) or error.met_here:
        console.fail(text)
    sys.exit(1)


def run_program() -> None:
    try:
        app(prog_name="splattrain")
    except SplatTrainError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename or 'A file or device'}: {reason(error)}. Check the path and its permissions.")
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        command = next(COMMANDS[word] for word in sys.argv[1:] if word in COMMANDS)
        _fail(f"Out of memory. {command.memory_remedy}")

"""Reads SPZ, SOG, compressed PLY and .splat, by having gaussforge expand them to a plain PLY."""

import subprocess
import tempfile
from pathlib import Path
from typing import IO

from splattrain.children import child_command, child_environment
from splattrain.errors import SplatTrainError, import_extra
from splattrain.formats import expander
from splattrain.formats.headers import REMEDY, check_sog, check_spz
from splattrain.formats.ply import gaussians_of
from splattrain.formats.render_mode import file_says_antialiased
from splattrain.formats.vertices import vertices_in
from splattrain.gaussians import Gaussians


def _expand(path: Path, kind: str, target: IO[bytes]) -> None:
    done = subprocess.run(
        child_command(Path(expander.__file__), path, kind),
        env=child_environment(),
        stdout=target,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode == 0:
        return
    messages = done.stderr.strip().splitlines()
    cause = messages[-1] if messages else "its reader crashed"
    if done.returncode == expander.CANNOT_WRITE:
        raise SplatTrainError(
            f"Cannot expand {path} in the temporary folder {tempfile.gettempdir()}: {cause}. "
            "Free some space there, or set TMPDIR to another folder."
        )
    raise SplatTrainError(f"Cannot read {path}: {cause}. {REMEDY}")


def read_compressed(path: Path, kind: str) -> Gaussians:
    """`kind` is the format's usual ending, without the first dot."""
    import_extra("gaussforge", "export", f"Reading {path}")
    if kind == "spz":
        check_spz(path)
    if kind == "sog":
        check_sog(path)
    with tempfile.TemporaryFile() as expanded:  # it has no name, so not even a killed process leaves it behind
        _expand(path, kind, expanded)
        try:
            gaussians = gaussians_of(vertices_in(expanded, path), path)
        except SplatTrainError as error:  # gaussforge gives an empty result for some damage
            raise SplatTrainError(f"{path} is damaged. {REMEDY}") from error
    gaussians.antialiased = file_says_antialiased(path, kind)
    return gaussians

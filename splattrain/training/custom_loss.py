"""A loss that the user adds to a run. Files store only its name, so opening one never runs any code."""

import hashlib
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from splattrain.support.errors import SplatTrainError
from splattrain.support.text import excerpt

_DIGEST_DIGITS = 8


class CustomLoss(NamedTuple):
    function: Callable[[Any], Tensor | None]  # it takes a `Step`
    name: str
    source: str | None = None  # the value of `--loss`


def loss_of(function: Callable[[Any], Tensor | None]) -> CustomLoss:
    if not callable(function):
        raise SplatTrainError(f"The loss is {excerpt(function)}. Give a function that takes a splattrain.Step.")
    return CustomLoss(function, getattr(function, "__name__", type(function).__name__))


def loss_from_file(text: str) -> CustomLoss:
    """`text` is FILE.py:FUNCTION. The name has a digest of the file, to tell the runs of two versions apart."""
    file, _, function = text.rpartition(":")
    if not file or not function.isidentifier():
        raise SplatTrainError(f"--loss {excerpt(text)} names no function. Write it as --loss my_loss.py:flatten.")
    path = Path(file)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()[:_DIGEST_DIGITS]
    sys.path.append(str(path.absolute().parent))  # so that it can import the files beside it, as a script can
    defined = runpy.run_path(file)
    if not callable(defined.get(function)):
        raise SplatTrainError(f"{path} has no function {function}. Give --loss one that it defines.")
    return CustomLoss(defined[function], f"{path.name}:{function} ({digest})", text)


def check_resumed_with(
    loss: CustomLoss | None, stored_name: str | None, checkpoint: Path, warn: Callable[[str], None]
) -> None:
    """For a run that has steps left."""
    if stored_name is None:
        return
    if loss is None:
        raise SplatTrainError(
            f"{checkpoint} was trained with the added loss {stored_name}, which it does not hold. "
            "Give that again, with --loss or train's loss, or start from its splat with --init."
        )
    if loss.name != stored_name:
        warn(f"{checkpoint} was trained with the added loss {stored_name}, and goes on with {loss.name}")

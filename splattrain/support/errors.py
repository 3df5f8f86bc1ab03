"""The error that users see."""

import importlib
import sys
from types import ModuleType

from splattrain.support.shell import install_extras

_OUT_OF_MEMORY_WORDS = ("can't allocate memory", "out of memory", "not enough memory", "bad_alloc")


class SplatTrainError(Exception):
    """Bad input, or a fault of the machine. The message names the file, the cause and the remedy."""


def reason(error: BaseException) -> str:
    """Another library's error as a few words for one of our messages."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0].rstrip(".")


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError):
        return True
    torch = sys.modules.get("torch")  # if it is not imported, the error is not its
    if torch and isinstance(error, torch.cuda.OutOfMemoryError):
        return True
    # A failed allocation on the host, or outside torch's allocator, is a plain RuntimeError.
    return isinstance(error, RuntimeError) and any(words in str(error) for words in _OUT_OF_MEMORY_WORDS)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional library, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(module, extra, purpose, reason(error)) from error


def missing_extra(module: str, extra: str, purpose: str, cause: str = "not installed") -> SplatTrainError:
    return SplatTrainError(
        f"{purpose} needs {module} ({cause}). Install it from the splattrain checkout with: {install_extras(extra)}"
    )

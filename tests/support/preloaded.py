"""What `forked.py` imports once, with the thread limits of the program itself.

Only libraries are here, so each command still imports its own modules, in its own order.
"""

import gc
import importlib

from splattrain.support.system import limit_library_threads

LIBRARIES = (
    "torch",
    "numba",
    "scipy.spatial",
    "scipy.ndimage",
    "scipy.linalg",
    "scipy.cluster.vq",
    "scipy.sparse.csgraph",
    "cv2",
    "PIL.Image",
    "filelock",
    "msgspec",
    "pymap3d",
    "pyproj",
)


def use_numba_and_typer():
    """They load much of themselves only at their first use."""
    import numba
    import typer

    numba.njit(lambda: None)()
    app = typer.Typer()

    @app.command()
    def command(count: int = 0):
        pass

    app([], standalone_mode=False)


limit_library_threads()
for library in LIBRARIES:
    importlib.import_module(library)
use_numba_and_typer()
gc.freeze()  # or each fork would walk all of this, and copy its memory, at its first full collection

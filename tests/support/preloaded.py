"""What `forked.py` imports once, in the order and with the thread limits of the program itself."""

import importlib

from splattrain.support.system import limit_library_threads

limit_library_threads()
for library in ("torch", "numba", "scipy.spatial", "scipy.ndimage", "scipy.linalg", "typer"):
    importlib.import_module(library)

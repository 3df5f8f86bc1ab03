"""Making a small splat count as larger than memory."""

import contextlib
from unittest import mock

from splattrain.support import arrays


@contextlib.contextmanager
def allowance_of(size):
    """Gives a list, which gets the size of each scratch file."""
    scratch_files = []
    mapped = arrays._mapped

    def counted(size):
        scratch_files.append(size)
        return mapped(size)

    with mock.patch.multiple(arrays, ALWAYS_FITS=0, allowance=lambda: size, _mapped=counted):
        yield scratch_files

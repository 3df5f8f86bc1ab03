"""Symbolic links, which Windows allows only to some users, and which Wine only pretends to make."""

import contextlib
import os
import sys

import pytest


def symlink(target, link):
    with contextlib.suppress(OSError) if sys.platform == "win32" else contextlib.nullcontext():
        os.symlink(target, link, target_is_directory=(link.parent / target).is_dir())
    if not os.path.lexists(link):
        pytest.skip("this system makes no symbolic links")

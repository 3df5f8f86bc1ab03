import shutil

import pytest


@pytest.fixture
def folder(scene):
    """The tiny scene's photos alone, for an app's export to be written beside."""
    shutil.rmtree(scene / "sparse")
    return scene

import pytest

from tests.support import street


@pytest.fixture(scope="session")
def cameras():
    return street.walk_around(count=32, width=96)


@pytest.fixture(scope="session")
def photos(cameras):
    return [street.photograph(camera) for camera in cameras]


@pytest.fixture(scope="session")
def clean(tmp_path_factory, cameras, photos):
    """The street without a fault. Read only."""
    return street.write_scene(tmp_path_factory.mktemp("street"), cameras, photos)


@pytest.fixture(scope="session")
def clean_run(clean):
    """The result and the events of a default run on it."""
    return street.train(clean)

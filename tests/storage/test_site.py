"""A site's many files follow the rules of one: they are replaced or set aside together, or not at all."""

import itertools
import os

import numpy as np
import pytest

from splattrain import SplatTrainError, load_splat
from splattrain.geometry.splat import selected
from splattrain.storage.open import open_splat
from tests.support.house import house
from tests.support.in_process import fail, succeed
from tests.support.storage import contents, write_splat
from tests.support.streamed import write_site

FIRST = selected(house(), np.arange(60))
SECOND = selected(house(), np.arange(60, 100))
LEAF_SIZE = 32


def tree_of(folder):
    """The files and the folders."""
    return contents(folder), sorted(path.relative_to(folder) for path in folder.rglob("*"))


@pytest.mark.parametrize("with_record", [True, False])
def test_our_own_site_is_replaced_and_leaves_nothing_behind(tmp_path, with_record):
    write_site(FIRST, tmp_path / "used/site", LEAF_SIZE, with_record=with_record)
    for folder in ("used", "used", "new"):
        write_site(SECOND, tmp_path / folder / "site", LEAF_SIZE, with_record=with_record)
    assert tree_of(tmp_path / "used") == tree_of(tmp_path / "new")


@pytest.mark.parametrize("new", [FIRST, SECOND], ids=["the same splat", "another"])
def test_a_site_that_is_not_ours_is_set_aside_whole(tmp_path, new):
    index = write_site(FIRST, tmp_path, LEAF_SIZE)
    index.write_text(index.read_text() + "\n")
    before = contents(tmp_path)
    write_site(new, tmp_path, LEAF_SIZE)
    assert contents(tmp_path / "earlier-runs/lod-meta-1") == before
    assert len(load_splat(tmp_path)) == len(new.gaussians)


def test_no_file_of_the_users_is_lost(tmp_path):
    write_site(FIRST, tmp_path, LEAF_SIZE)
    changed = [*tmp_path.glob("*/sh0.webp"), tmp_path / "index.html"]
    for number, path in enumerate(changed):
        path.write_text(f"the user's {number}")
    (note := changed[0].with_name("note.txt")).write_text("stays")
    write_site(SECOND, tmp_path, LEAF_SIZE)
    kept = contents(tmp_path / "earlier-runs/lod-meta-1")
    assert [kept[path.relative_to(tmp_path).as_posix()].decode() for path in changed] == [
        f"the user's {number}" for number in range(3)
    ]
    assert list(note.parent.iterdir()) == [note]


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize(("call", "number"), [("fsync", 9), ("fsync", 17), ("replace", 5), ("replace", 34)])
def test_a_fault_leaves_the_earlier_site_and_nothing_else(tmp_path, monkeypatch, fault, call, number):
    write_site(FIRST, tmp_path, LEAF_SIZE)
    before = tree_of(tmp_path)
    calls = itertools.count()
    real = getattr(os, call)

    def failing(*arguments):
        if next(calls) == number:
            raise fault
        return real(*arguments)

    monkeypatch.setattr(os, call, failing)
    with pytest.raises((SplatTrainError, KeyboardInterrupt)):
        write_site(SECOND, tmp_path, LEAF_SIZE)
    assert tree_of(tmp_path) == before


def test_the_commands_open_a_site_and_only_export_writes_one(tmp_path):
    write_splat(FIRST, tmp_path / "a.ply")
    log = succeed("export", "a.ply", "my site/lod-meta.json", "--y-up", cwd=tmp_path)
    assert "-d 'my site'" in log or '-d "my site"' in log
    assert "Cameras: 13" in succeed("inspect", "my site", cwd=tmp_path)
    succeed("export", "my site", "back.ply", cwd=tmp_path)
    back = open_splat(tmp_path / "back.ply", pytest.fail).splat
    np.testing.assert_allclose(back.gaussians.means.mean(0), FIRST.gaussians.means.mean(0) * (1, -1, -1), atol=1e-3)
    np.testing.assert_allclose(back.plain_cameras[0].position, FIRST.plain_cameras[0].position * (1, -1, -1))
    before = contents(tmp_path)
    fail("export", "my site", "my site/lod-meta.json", says=["is an input"], cwd=tmp_path)
    fail("edit", "a.ply", "other/lod-meta.json", "--level", says=["Only splattrain export"], cwd=tmp_path)
    assert contents(tmp_path) == before

"""No output destroys a file that splattrain did not write, and a splat and its record change together."""

import errno
import itertools
import os
from dataclasses import replace

import numpy as np
import pytest

from splattrain import SplatTrainError, load_splat, save_page, save_splat
from splattrain.geometry.splat import Splat, selected
from splattrain.storage.open import open_splat
from splattrain.storage.overwrite import OverwritePolicy
from splattrain.support import cleanup
from tests.support.house import house
from tests.support.links import symlink
from tests.support.storage import contents, write_splat

FIRST = selected(house(), slice(0, 300))
SECOND = replace(selected(house(), slice(300, 500)), cameras=house().cameras[:3])
ENDINGS = ["ply", "compressed.ply", "spz", "sog", "splat", "html"]


def kept(folder):
    """What was set aside, by name."""
    return {name.rpartition("/")[2]: data for name, data in contents(folder / "earlier-runs").items()}


def camera_count(path):
    return len(open_splat(path, pytest.fail).splat.cameras)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_users_file_is_set_aside_and_our_own_is_replaced(tmp_path, ending):
    (path := tmp_path / f"a.{ending}").write_text("the user's")
    write_splat(FIRST, path)
    written = write_splat(SECOND, path)
    assert kept(tmp_path) == {path.name: b"the user's"}
    assert sorted(written) == sorted(each for each in tmp_path.iterdir() if each.is_file())


@pytest.mark.parametrize("ending", ENDINGS)
def test_our_own_file_is_set_aside_once_one_byte_has_changed(tmp_path, ending, monkeypatch):
    monkeypatch.setattr("splattrain.storage.record._FINGERPRINT_BYTES", 64)  # as if the file were large
    write_splat(FIRST, path := tmp_path / f"a.{ending}")
    changed = bytearray(path.read_bytes())
    changed[len(changed) // 2] ^= 1
    path.write_bytes(changed)
    before = contents(tmp_path)
    write_splat(SECOND, path)
    assert kept(tmp_path) == before


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_users_json_with_the_records_name_is_set_aside(tmp_path, overwrite):
    (path := tmp_path / "a.spz").write_text("theirs")
    (tmp_path / "a.spz.json").write_text('{"title": "mine"}')
    write_splat(FIRST, path, policy=OverwritePolicy(path, print, overwrite=overwrite))
    assert kept(tmp_path) == {"a.spz.json": b'{"title": "mine"}'} | ({} if overwrite else {"a.spz": b"theirs"})


@pytest.mark.parametrize(
    ("earlier", "later", "is_kept"),
    [("result", "export", True), ("snapshot", "edit", True), ("edit", "export", True), ("export", "edit", False)],
)
def test_working_files_outrank_exports(tmp_path, earlier, later, is_kept):
    write_splat(FIRST, tmp_path / "a.ply", earlier)
    before = contents(tmp_path)
    write_splat(FIRST, tmp_path / "a.ply", later)
    assert kept(tmp_path) == (before if is_kept else {})


def test_a_splat_without_a_record_leaves_no_stale_one(tmp_path):
    write_splat(FIRST, tmp_path / "a.spz", "export")
    write_splat(SECOND, tmp_path / "a.spz", "export", with_record=False)
    assert list(contents(tmp_path)) == ["a.spz"]


def test_a_renamed_splat_keeps_its_record_when_its_old_name_is_used_again(tmp_path):
    write_splat(FIRST, tmp_path / "a.ply")
    (tmp_path / "a.ply").rename(tmp_path / "kept.ply")
    write_splat(SECOND, tmp_path / "a.ply")
    assert [camera_count(tmp_path / name) for name in ("kept.ply", "a.ply")] == [len(FIRST.cameras), 3]


@pytest.mark.parametrize("link", [symlink, os.link])
def test_an_input_is_refused_under_any_name(tmp_path, link):
    write_splat(FIRST, source := tmp_path / "a.ply")
    link(source, target := tmp_path / "b.ply")
    before = contents(tmp_path)
    with pytest.raises(SplatTrainError, match=r"b\.ply is an input"):
        write_splat(SECOND, target, policy=OverwritePolicy(target, print, inputs=[source], overwrite=True))
    assert contents(tmp_path) == before


def test_the_api_keeps_a_trained_splat_and_a_users_page(tmp_path):
    write_splat(FIRST, tmp_path / "a.ply", "result")
    (tmp_path / "index.html").write_text("<h1>Mine</h1>")
    before = contents(tmp_path)
    with pytest.warns(UserWarning, match="Moved the earlier"):
        assert save_splat(SECOND.gaussians, tmp_path / "a.ply") == [tmp_path / "a.ply", tmp_path / "a.ply.json"]
        save_page(SECOND.gaussians, tmp_path / "index.html")
    assert kept(tmp_path) == before


def no_space(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def interrupt(*_):
    raise KeyboardInterrupt


def fail_at(patch, functions, number, fault):
    """The call with this number, among all calls of those functions of `os`, meets the fault."""
    calls = itertools.count()
    for name in functions:
        real = getattr(os, name)
        patch.setattr(os, name, lambda *args, real=real: fault() if next(calls) == number else real(*args))


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("fault", [no_space, interrupt])
@pytest.mark.parametrize("earlier", [None, "edit", "result"])
def test_a_fault_at_any_moment_leaves_the_earlier_pair_or_the_new_one(tmp_path, earlier, fault, has_links):
    failures = 0
    for number in range(7):
        (folder := tmp_path / str(number)).mkdir()
        if earlier:
            write_splat(FIRST, folder / "a.spz", earlier)
        before = contents(folder)
        with pytest.MonkeyPatch.context() as patch:
            fail_at(patch, ["fsync", "replace", "rename"], number, fault)
            if not has_links:
                patch.setattr(os, "link", no_space)
            try:
                write_splat(SECOND, folder / "a.spz")
            except (SplatTrainError, KeyboardInterrupt):
                failures += 1
                assert contents(folder) == before
            else:
                assert camera_count(folder / "a.spz") == 3
    assert 4 <= failures < 7


def test_an_exit_that_does_not_unwind_puts_the_earlier_pair_back(tmp_path, monkeypatch):
    write_splat(FIRST, tmp_path / "a.spz")
    before = contents(tmp_path)

    def exit_at_once():
        cleanup.clean_up_now()
        assert contents(tmp_path) == before
        raise SystemExit

    fail_at(monkeypatch, ["replace"], 1, exit_at_once)
    with pytest.raises(SystemExit):
        write_splat(SECOND, tmp_path / "a.spz")


def test_a_splat_finds_its_record_after_a_kill_between_the_two_renames(tmp_path):
    write_splat(FIRST, tmp_path / "a.spz")
    old_record = (tmp_path / "a.spz.json").read_bytes()
    write_splat(SECOND, tmp_path / "a.spz")
    (tmp_path / "a.spz.json").rename(tmp_path / ".a.spz.json.0123abcd.part")
    (tmp_path / "a.spz.json").write_bytes(old_record)
    assert camera_count(tmp_path / "a.spz") == 3


@pytest.mark.parametrize("ending", ENDINGS[:-1])
def test_every_format_keeps_the_offset_and_the_antialiasing(tmp_path, ending):
    gaussians = replace(FIRST.gaussians, offset=np.array([5e5, 4e6, 10.5]), antialiased=True)
    write_splat(Splat(gaussians), tmp_path / f"a.{ending}")
    loaded = load_splat(tmp_path / f"a.{ending}")
    assert loaded.offset.tolist() == [5e5, 4e6, 10.5] and loaded.antialiased

"""No result is lost when another run writes to its place."""

import json
import re
import shlex

import pytest

from splattrain import Control, Loading, Message, SplatTrainError, load_splat
from splattrain.storage.record import read_record
from splattrain.training.output import checkpoint
from tests.support.runs import messages_in, stopped_at, succeed, train, warnings_in
from tests.support.scenes import make_scene, move_scene

pytestmark = pytest.mark.slow

FILES = ["cameras.json", "splat.ckpt", "splat.ply", "splat.ply.json"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_every_earlier_run_is_kept_whole(tiny, out):
    runs = []
    for seed in (0, 1, 1, 2):
        events = train(tiny, out / "splat.ply", seed=seed, num_iters=10, save_every=5 + seed)[1]
        runs.append(contents(out))
    assert sorted(runs[-1]) == [*FILES, "splat_7.ply", "splat_7.ply.json"]
    assert [contents(folder) for folder in sorted((out / "earlier-runs").iterdir())] == runs[:-1]
    assert f"to {out}/earlier-runs/splat-3" in messages_in(events)


def test_overwrite_replaces_them(tiny, out):
    train(tiny, out / "splat.ply", num_iters=10)
    succeed("train", tiny, "-n", 5, "-d", 2, "--overwrite", cwd=out)
    assert sorted(path.name for path in out.iterdir()) == FILES
    assert checkpoint.read_header(out / "splat.ckpt").step == 5


def test_a_forgotten_resume_is_told_how_to_go_on(tiny, out):
    stopped_at(30, tiny, out / "my splat.ply")
    events = stopped_at(10, tiny, out / "my splat.ply")
    assert re.search(r"unfinished run, at step 30 of 60.*--resume", warnings_in(events))
    command = re.search(r"To go on with that unfinished run: splattrain (.*)", messages_in(events))[1]
    assert "at step 30" in succeed(*shlex.split(command))
    assert checkpoint.read_header(out / "earlier-runs/my splat-1/my splat.ckpt").step == 60


@pytest.mark.parametrize("moment", ["loading", "loaded"])
@pytest.mark.parametrize("resume", [False, True])
def test_a_run_that_is_stopped_before_its_first_step_writes_nothing(tiny, out, moment, resume):
    stopped_at(20, tiny, out / "splat.ply")
    before, control = contents(out), Control()

    def stop(event):
        loaded = isinstance(event, Message) and event.text.startswith("Loaded")
        if loaded or (moment == "loading" and isinstance(event, Loading)):
            control.save()
            control.stop()

    resumed = out / "splat.ckpt" if resume else None
    result, _ = train(tiny, out / "splat.ply", resumed, on_event=stop, control=control, overwrite=True)
    assert not result.finished and contents(out) == before and not (out / "earlier-runs").exists()


@pytest.mark.parametrize("overwrite", [False, True])
def test_init_from_the_output_keeps_it(tiny, out, overwrite):
    train(tiny, out / "splat.ply")
    before = (out / "splat.ply").read_bytes()
    train(tiny, out / "splat.ply", init=out / "splat.ply", max_gaussians=100, sh_degree=0, overwrite=overwrite)
    assert (out / "earlier-runs/splat-1/splat.ply").read_bytes() == before


def test_two_formats_of_one_name_keep_both_splats_and_both_checkpoints(tiny, out):
    train(tiny, out / "a.ply")
    before = contents(out)
    stopped_at(20, tiny, out / "a.spz", seed=1)
    assert (out / "a.ply").read_bytes() == before["a.ply"]
    assert (out / "earlier-runs/a-1/a.ckpt").read_bytes() == before["a.ckpt"]
    train(tiny, out / "a.ply", resume=out / "a.ckpt")  # that checkpoint is no longer a.ply's
    assert (out / "earlier-runs/a-2/a.ply").read_bytes() == before["a.ply"]


def test_a_resumed_run_replaces_its_own_files_but_not_a_finished_result(tiny, out):
    stopped_at(20, tiny, out / "splat.ply", save_every=20)
    train(tiny, out / "splat.ply", resume=out / "splat.ckpt")
    assert not (out / "earlier-runs").exists()
    finished = contents(out)
    stopped_at(70, tiny, out / "splat.ply", resume=out / "splat.ckpt", num_iters=100)
    assert contents(out / "earlier-runs/splat-1") == finished


def test_a_snapshot_does_not_destroy_the_run_that_has_its_name(tiny, out):
    train(tiny, out / "a_20.ply")
    before = (out / "a_20.ply").read_bytes()
    train(tiny, out / "a.ply", save_every=20)
    assert (out / "earlier-runs/a-1/a_20.ply").read_bytes() == before


def test_the_target_of_a_link_is_kept(tiny, out, tmp_path):
    train(tiny, tmp_path / "real.ply")
    before = (tmp_path / "real.ply").read_bytes()
    out.mkdir()
    (out / "splat.ply").symlink_to(tmp_path / "real.ply")
    train(tiny, out / "splat.ply", seed=1)
    assert (out / "earlier-runs/splat-1/splat.ply").read_bytes() == before != (tmp_path / "real.ply").read_bytes()


@pytest.mark.parametrize("overwrite", [False, True])
def test_another_scenes_cameras_json_is_kept(tiny, out, tmp_path, overwrite):
    train(tiny, out / "a.ply", num_iters=5)
    before = (out / "cameras.json").read_bytes()
    train(make_scene(tmp_path / "other", 7), out / "b.ply", num_iters=5, overwrite=overwrite)
    assert len(json.loads((out / "cameras.json").read_text())) == 7
    assert (out / "earlier-runs/b-1/cameras.json").read_bytes() == before


def test_another_programs_cameras_json_is_left_where_it_is(tiny, out):
    out.mkdir()
    (out / "cameras.json").write_text('{"v2 lens": {"focal": 0.8}}')
    events = train(tiny, out / "a.ply", num_iters=5, overwrite=True)[1]
    assert (out / "cameras.json").read_text() == '{"v2 lens": {"focal": 0.8}}' and "left alone" in warnings_in(events)
    assert len(json.loads((out / "a.cameras.json").read_text())) == 10


@pytest.mark.parametrize("scale", [1e-3, 2000])
def test_a_scene_whose_units_do_not_suit_spz_is_warned_of(scene, out, scale):
    move_scene(scene, 0, scale)
    assert "SPZ holds sizes only" in warnings_in(train(scene, out / "a.spz", num_iters=1)[1])


def test_a_splat_that_cannot_be_written_points_to_the_checkpoint(tiny, out, monkeypatch):
    def fill_the_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("splattrain.formats.splat.write_spz", fill_the_disk)
    with pytest.raises(SplatTrainError, match=f"saved in {out}/a.ckpt"):
        train(tiny, out / "a.spz")
    train(tiny, out / "a.ply", resume=out / "a.ckpt")
    assert len(load_splat(out / "a.ply")) == read_record(out / "a.ply.json").run.sizes.gaussians

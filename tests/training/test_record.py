"""The record of a run, and the time left."""

import itertools
import json
import statistics

import numpy as np
import psutil
import pytest
import torch

from splattrain import Config, Progress, Scored
from splattrain.storage.record import read_record
from splattrain.training.history import History
from splattrain.training.schedule import Schedule
from splattrain.training.time_left import CPU_COST, TimeLeft
from tests.support.runs import psnr, stopped_at, train


def test_the_record_tells_the_whole_run_across_a_resume(tiny, tmp_path):
    first = stopped_at(30, tiny, tmp_path / "a.ply", eval=True, eval_every=20, downscale_factor=2)
    assert json.loads((tmp_path / "a.ply.json").read_text())["run"]["finished"] is False
    result, second = train(tiny, tmp_path / "a.ply", resume=tmp_path / "a.ckpt")
    run, events = json.loads((tmp_path / "a.ply.json").read_text())["run"], first + second

    assert (run["step"], run["finished"], (tmp_path / run["scene"]).resolve()) == (60, True, tiny)
    assert Config().replace(**run["settings"]).downscale_factor == 2
    assert run["versions"]["torch"] == torch.__version__ and run["device"]["name"] == "CPU"
    assert (run["sizes"]["width"], run["sizes"]["training_views"]) == (24, 8)
    assert run["sizes"]["gaussians"] == len(result.gaussians)
    assert run["times"]["first_step"] == 30 and 0 < run["times"]["training_seconds"] < 1000
    losses = [(event.step, event.loss) for event in events if isinstance(event, Progress)]
    np.testing.assert_allclose(run["loss"], losses, atol=1e-6)
    along = [statistics.fmean(score.psnr for score in event.scores) for event in events if isinstance(event, Scored)]
    assert [point["step"] for point in run["held_out"]] == [20, 40, 60]
    assert [point["psnr"] for point in run["held_out"]] == pytest.approx([*along, psnr(result)])
    assert [score["name"] for score in run["scores"]] == ["0001.png", "0009.png"]


def test_a_runs_time_is_summed_over_its_launches_or_else_unknown(tiny, tmp_path):
    def run_in(name):
        return read_record(tmp_path / name).run

    stopped_at(10, tiny, tmp_path / "a.ply", num_iters=20)
    first = run_in("a.ply.json")
    assert first.cost.seconds == pytest.approx(first.times.setup_seconds + first.times.training_seconds, abs=0.1)
    assert first.cost.memory == pytest.approx(psutil.Process().memory_info().rss, rel=0.5)
    train(tiny, tmp_path / "b.ply", resume=tmp_path / "a.ckpt")
    second = run_in("b.ply.json")
    assert second.cost.seconds == pytest.approx(first.cost.seconds + second.times.training_seconds, abs=0.1)
    train(tiny, tmp_path / "c.ply", resume=tmp_path / "b.ckpt")  # no step is left
    assert run_in("c.ply.json").cost == second.cost

    (tmp_path / "a.ply.json").unlink()  # as after a run that was killed
    train(tiny, tmp_path / "d.ply", resume=tmp_path / "a.ckpt")
    assert run_in("d.ply.json").cost.seconds is None


def test_scoring_along_the_way_does_not_change_the_splat(tiny):
    plain, scored = (train(tiny, eval=True, eval_every=every)[0].gaussians.table for every in (0, 7))
    np.testing.assert_array_equal(plain, scored)


def test_the_loss_curve_of_a_long_run_is_short():
    history = History()
    for step in range(10, 100_001, 10):
        history.add_loss(step, step, 100_000)
    curve = history.loss_curve()
    assert len(curve) == 200 and curve[0] == (500, 255) and curve[-1][0] == 100_000


# Milliseconds a step, measured on bonsai with this schedule: the first step of each stretch, Gaussians, and time.
MEASURED = [(0, 116e3, 35), (250, 143e3, 42), (500, 163e3, 48), (630, 175e3, 81), (850, 193e3, 96), (1245, 200e3, 230)]
RECIPE = {"coarse_to_fine": [[0.42, 4], [0.83, 2]], "strided_until": 0, "grow_until": 0.75, "refine_until": 0.85}


def test_the_time_left_is_about_right_from_the_start():
    stretches = itertools.pairwise([*MEASURED, (1500, 0, 0)])
    steps = [(count, ms / 1000) for (start, count, ms), (stop, _, _) in stretches for _ in range(start, stop)]
    config = Config(num_iters=1500).replace(recipe=RECIPE)
    estimate = TimeLeft(Schedule(config, extent=1, short_side=533, views=255), 800 * 533, CPU_COST)
    for step, (count, seconds) in enumerate(steps[:-1]):
        estimate.measure(step, count, seconds)
        if step % 100 == 9:
            truth = sum(seconds for _, seconds in steps[step + 1 :])
            assert estimate.seconds(step + 1, count, 116_000, 200_000) == pytest.approx(truth, rel=0.3)

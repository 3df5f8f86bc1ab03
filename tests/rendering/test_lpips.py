"""LPIPS is the `lpips` package's figure, and its weights are found, or missed, before any work."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import splattrain
from splattrain import Config, SplatTrainError
from splattrain.formats import scores_json
from splattrain.rendering.lpips import metric, weights
from splattrain.storage.record import read_record
from tests.support import in_process
from tests.support.runs import train
from tests.support.scenes import picture

hub = pytest.importorskip("huggingface_hub")
from safetensors.numpy import save_file  # noqa: E402

from tests.support.vgg import two_pictures  # noqa: E402

FIXTURES = Path(__file__).parents[1] / "fixtures"
SPLAT = FIXTURES / "0.1.0/run/splat.ply"

# For `two_pictures`, from lpips.LPIPS(net="vgg") of lpips 0.1.4, given colours from 0 to 1.
WITH_SEEDED_WEIGHTS = 0.0020084132
WITH_REAL_WEIGHTS = 0.18251556


def distance(folder, first, second, keep=None):
    first, second = (torch.from_numpy(each.copy()) / 255 for each in (first, second))
    keep = torch.ones(first.shape[1:]) if keep is None else keep
    return metric.Lpips(weights.load_stages(folder, pytest.fail)).distance(first, second, keep)


def test_the_figure_is_that_of_the_lpips_package(seeded_vgg):
    assert distance(seeded_vgg, *two_pictures()) == pytest.approx(WITH_SEEDED_WEIGHTS, rel=1e-4)


def test_the_figure_is_that_of_the_lpips_package_with_the_real_weights():
    if not isinstance(hub.try_to_load_from_cache(weights.REPOSITORY, weights.FILE_NAME), str):
        pytest.skip("VGG16 has not been downloaded; any run with --lpips does that")
    assert distance(None, *two_pictures()) == pytest.approx(WITH_REAL_WEIGHTS, rel=1e-4)


def test_a_large_picture_gives_the_same_figure_in_bands(seeded_vgg, monkeypatch):
    pictures = two_pictures(height=299, width=17)
    whole = distance(seeded_vgg, *pictures)
    monkeypatch.setattr(metric, "_MOST_PIXELS", 1)
    assert len(list(metric._bands(299, 17))) == 4
    assert distance(seeded_vgg, *pictures) == pytest.approx(whole, rel=1e-5)


def test_ignored_pixels_do_not_flatter(seeded_vgg):
    """They are black in both pictures. Counted, they would halve the figure."""
    pictures = two_pictures(height=32, width=192)
    keep = torch.ones(32, 192)
    keep[:, 96:] = 0
    masked = distance(seeded_vgg, *(each * keep.numpy().astype(np.uint8) for each in pictures), keep)
    assert masked == pytest.approx(distance(seeded_vgg, *(each[..., :96] for each in pictures)), rel=0.1)


def test_eval_prints_and_stores_it_with_its_convention(tiny, seeded_vgg, tmp_path):
    log = in_process.succeed("eval", tiny, SPLAT, "--lpips-weights", seeded_vgg, cwd=tmp_path)
    stored = json.loads((tmp_path / "eval/scores.json").read_text())
    for view in stored["views"]:
        photo, render, _ = np.split(picture(tmp_path / "eval" / view["picture"]).transpose(2, 0, 1), 3, 2)
        assert view["lpips"] == pytest.approx(distance(seeded_vgg, photo, render), rel=1e-4)
    assert stored["lpips"] == pytest.approx(np.mean([view["lpips"] for view in stored["views"]]))
    assert stored["version"] == 2 and f"{stored['lpips']:.4f}" in log
    assert "3DGS paper" in stored["lpips_convention"] and stored["lpips_convention"] in log

    assert "LPIPS" not in in_process.succeed("eval", tiny, SPLAT, cwd=tmp_path)
    assert "lpips" not in (tmp_path / "eval/scores.json").read_text()
    assert not (tmp_path / "eval/earlier-runs").exists()


def test_a_version_2_scores_json_opens_whole():
    scores = scores_json.read_scores(FIXTURES / "scores-v2.json")
    assert (scores.lpips, [view.lpips for view in scores.views], scores.gaussians) == (0.25, [0.125, 0.375], 16)


def test_a_run_scores_it_at_the_end_though_the_weights_have_gone_by_then(tiny, seeded_vgg, tmp_path):
    folder = shutil.copytree(seeded_vgg, tmp_path / "vgg")

    def remove_weights(event):
        if isinstance(event, splattrain.Progress):
            shutil.rmtree(folder, ignore_errors=True)

    result, _ = train(tiny, tmp_path / "a.ply", on_event=remove_weights, num_iters=10, eval=True, lpips_weights=folder)
    scene = splattrain.load_scene(tiny, Config(eval=True, lpips_weights=seeded_vgg))
    again = [score.lpips for score in splattrain.evaluate(scene, result.gaussians, device="cpu")]
    assert [score.lpips for score in read_record(tmp_path / "a.ply.json").run.scores] == pytest.approx(again)
    assert min(again) > 0 and splattrain.evaluate(scene, result.gaussians, device="cpu", lpips=False)[0].lpips is None


def refusal(scene, **settings):
    events = []
    with pytest.raises(SplatTrainError) as caught:
        train(scene, on_event=events.append, **{"eval": True, "lpips": True, **settings})
    assert all(isinstance(event, splattrain.Message) for event in events)  # no photo has been loaded
    return str(caught.value)


def test_bad_weights_are_refused_before_training(tiny, seeded_vgg, tmp_path, monkeypatch):
    path = tmp_path / "model.safetensors"
    assert f"There is no {path}" in refusal(tiny, lpips_weights=tmp_path)
    path.write_text("version https://git-lfs.github.com/spec/v1")
    assert "damaged" in refusal(tiny, lpips_weights=tmp_path)
    save_file({"conv1.weight": np.zeros(3, np.float32)}, path)
    assert "not VGG16" in refusal(tiny, lpips_weights=tmp_path)
    monkeypatch.undo()  # so that the seeded weights are another VGG16's
    assert "other weights" in refusal(tiny, lpips_weights=seeded_vgg)


def test_a_failed_download_is_refused_before_training(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    assert all(words in refusal(tiny, lpips=True) for words in ("Cannot download timm/vgg16", "--lpips-weights"))


def test_a_run_with_nothing_that_it_can_score_is_refused(tiny):
    assert "Add --eval" in refusal(tiny, eval=False)
    assert "12x9" in refusal(tiny, downscale_factor=4)

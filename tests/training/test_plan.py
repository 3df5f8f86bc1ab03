"""The budget, the blocks and the advice for a site, and what `inspect` and `train` say of them."""

import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from splattrain import Config
from splattrain.geometry.world import World
from splattrain.scene.photos import damage
from splattrain.scene.site import Site
from splattrain.training.start import resources
from splattrain.training.start.forecast import Forecast
from tests.support.in_process import succeed
from tests.support.runs import messages_in, train
from tests.support.scenes import NAMES

GIB = 2**30
CPU = resources.memory_model(on_gpu=False, tile_size=32)
GPU = resources.memory_model(on_gpu=True, tile_size=16)


def drone_survey(photos, **settings):
    """Each place is in 14 photos, whose pixels are 10 cm wide."""
    sizes = np.tile([1600.0, 1067.0], (photos, 1))
    return resources.Workload(sizes, Config(**settings), 100 * photos, site=Site(photos / 14, 0.1))


def planned(workload, model, gib, wanted=None):
    blocks = resources.automatic_blocks(workload, model, gib * GIB, wanted)
    return resources.plan_memory(workload, model, gib * GIB, wanted, blocks)


def forecast(workload, model, gib):
    return Forecast(workload, planned(workload, model, gib), model, 8, 0, World(metres_per_unit=1))


@pytest.mark.parametrize("on_gpu", [False, True])
def test_the_budget_grows_in_step_with_the_site(on_gpu):
    small, large = (resources.automatic_budget(drone_survey(photos), on_gpu) for photos in (500, 5000))
    assert large / small == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize("model", [CPU, GPU])
def test_blocks_are_used_only_where_the_budget_does_not_fit(model):
    workload = drone_survey(2000)
    roomy, tight = planned(workload, model, 512), planned(workload, model, 8)
    assert roomy.blocks == 1 and tight == replace(roomy, blocks=tight.blocks)

    def fits_in(blocks):
        return resources.plan_memory(workload, model, 8 * GIB, None, blocks) == replace(roomy, blocks=blocks)

    assert not fits_in(tight.blocks - 1)
    assert planned(workload, model, 8, wanted=100_000).blocks == 1


def test_an_object_is_not_cut_into_blocks():
    plan = planned(replace(drone_survey(200), site=Site(2, 0.1)), GPU, 8, wanted=100_000_000)
    assert plan.blocks == 1 and plan.budget < plan.wanted


def test_a_larger_site_takes_longer_and_no_more_memory():
    small, large = (forecast(drone_survey(photos), CPU, 8) for photos in (1000, 10_000))
    assert 6 < large.seconds / small.seconds < 14
    assert large.memory_bytes == pytest.approx(small.memory_bytes, rel=0.2)


def test_processes_share_the_blocks_but_not_the_coarse_run():
    alone = forecast(drone_survey(10_000), CPU, 8)
    together = replace(alone, workload=replace(alone.workload, processes=alone.plan.blocks))
    assert alone.plan.blocks / 3 < alone.seconds / together.seconds < alone.plan.blocks


def test_the_detail_is_the_root_of_the_area_over_the_count():
    workload = drone_survey(1400, max_gaussians=1_000_000)
    plan = resources.Plan(None, 1_000_000, 1_000_000)
    lines = Forecast(workload, plan, CPU, 1, 0, World(metres_per_unit=2)).lines()
    square_metres = 100 * (1600 * 0.2) * (1067 * 0.2)
    assert any(f"every {(square_metres / 1e6) ** 0.5:.2g} m of surface" in line for line in lines)


def test_more_steps_are_advised_only_for_a_large_site():
    def advice(workload):
        return re.findall(r"-n (\d+)", " ".join(forecast(workload, GPU, 512).lines()))

    assert advice(drone_survey(1400)) == ["100000"]
    assert not advice(drone_survey(1400, num_iters=100_000)) and not advice(drone_survey(200, num_iters=2000))


def test_inspect_and_train_give_the_same_plan(tiny):
    inspected = succeed("inspect", tiny, "-n", 2, "--max-gaussians", 900, "--gpu-memory", 12)
    trained = messages_in(train(tiny, num_iters=2)[1])
    for word in ("Site", "Memory on the CPU", "Time on the CPU", "Detail"):
        assert re.search(f"^{word}: .*", trained, re.MULTILINE)[0] in inspected
    assert re.search(r"a GPU, with 12.0 GiB free.*Time on a GPU: [^\n]*never measured", inspected, re.DOTALL)


@pytest.mark.parametrize("trailer", [b"", bytes(100), b"a phone's video" * 500])
def test_a_quick_inspection_finds_the_photos_that_are_cut_short(scene, monkeypatch, trailer):
    monkeypatch.setattr(damage, "_QUICK_PIXELS", 1)
    for index, name in enumerate(NAMES):
        path = scene / "images" / name
        Image.open(path).save(path.with_suffix(".jpg"), quality=100)
        whole = path.with_suffix(".jpg").read_bytes()
        path.with_suffix(".jpg").write_bytes(whole[:-400] if index % 3 == 1 else whole + trailer)
        path.unlink()
    log = succeed("inspect", scene)
    assert re.findall(r"Skipped (\d+)", log) == ["0002", "0005", "0008"] and "Decoded 4 of the 10 photos" in log


def test_check_photos_finds_damage_within_a_file(scene, monkeypatch):
    monkeypatch.setattr(damage, "_QUICK_PIXELS", 1)
    path = scene / "images/0002.png"
    whole = path.read_bytes()
    path.write_bytes(whole[:200] + bytes(range(256)) + whole[456:])
    assert "--check-photos decodes them all" in succeed("inspect", scene)
    log = succeed("inspect", scene, "--check-photos")
    assert "Skipped 0002.png" in log and "Decoded" not in log

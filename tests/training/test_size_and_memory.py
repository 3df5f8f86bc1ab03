"""The size and budget that a run chooses, and what it does when memory runs out."""

import itertools
import json
import shutil
import weakref
import zipfile

import numpy as np
import pytest
import torch

import splattrain
from splattrain import Config, Progress, Refined, SplatTrainError, load_splat
from splattrain.backends import reference
from splattrain.backends.cpu.backend import cpu_backend
from splattrain.backends.cpu.model import CpuModel
from splattrain.backends.memory_use import FUSED_KERNELS, GSPLAT_ALONE
from splattrain.backends.model import TABLES
from splattrain.backends.rasterizer import RasterSettings
from splattrain.backends.selfcheck import fixed_scene
from splattrain.events import snapshot_within
from splattrain.scene.photos.store import ImageStore
from splattrain.training import recovery
from splattrain.training.output import checkpoint
from splattrain.training.start import initial, resources
from tests.support import standins
from tests.support.runs import messages_in, stopped_at, succeed, train, warnings_in
from tests.support.scenes import edit, enlarge, load

pytestmark = pytest.mark.slow

GIB = 2**30
NVIDIA = resources.memory_model(on_gpu=True, tile_size=16)
AMD = resources.memory_model(on_gpu=True, tile_size=8)


@pytest.fixture(scope="module")
def garden(tiny, tmp_path_factory):
    """Photos of the size of Mip-NeRF 360's, with its reduced folders."""
    return enlarge(shutil.copytree(tiny, tmp_path_factory.mktemp("garden") / "scene"), 5187, 3361)


def size_of(scene):
    return scene.views[0].camera.width, scene.views[0].camera.height


@pytest.mark.parametrize(
    ("settings", "size", "folder"),
    [
        ({}, (1600, 1037), "images_2"),
        ({"max_size": 1280}, (1280, 829), "images_4"),
        ({"max_size": 0}, (5187, 3361), "images"),
        ({"downscale_factor": 1}, (5187, 3361), "images"),
        ({"resolution": 1}, (5187, 3361), "images"),
        ({"downscale_factor": 2}, (2594, 1680), "images_2"),
        ({"downscale_factor": 2, "max_size": 600}, (600, 389), "images_8"),
        ({"images": "images_4"}, (1297, 840), "images_4"),
    ],
)
def test_the_size_and_the_folder(garden, settings, size, folder):
    for config in (Config(**settings), Config().replace(**settings).replace(seed=1)):
        scene = splattrain.load_scene(garden, config)
        assert size_of(scene) == size and scene.views[0].source.path.parent.name == folder
        assert scene.views[0].camera.fx == pytest.approx(1.1 * size[0])


def test_the_cap_is_on_the_longer_side_of_each_view(scene):
    enlarge(scene, 1500, 2000, reductions=())
    assert size_of(load(scene)) == (1200, 1600)
    edit(scene, "cameras", lambda _: "1 EQUIRECTANGULAR 1500 2000 1500 2000")
    assert size_of(load(scene)) == (375, 375)


def test_train_says_the_size_and_how_to_lift_it(garden, tmp_path):
    log = succeed("train", garden, "-n", 2, cwd=tmp_path)
    assert "5187x3361 are reduced to 1600x1037" in log and "-d 1" in log and f"Images: {garden}/images_2" in log
    assert json.loads((tmp_path / "cameras.json").read_text())[0]["width"] == 1600


def rewrite_run_json(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    run = json.loads(members["run.json"])
    change(run)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (members | {"run.json": json.dumps(run)}).items():
            archive.writestr(name, data)


def as_version_2(run):
    run["version"] = 2
    del run["run_id"], run["history"], run["config"]["max_size"], run["config"]["eval_every"]


def test_an_old_checkpoint_resumes_at_its_own_size(scene, tmp_path):
    enlarge(scene, 2000, 60, reductions=())
    no_stereo = {"stereo_share": 0}  # matching such wide photos is slow
    train(scene, tmp_path / "old.ply", num_iters=2, downscale_factor=1, recipe=no_stereo)
    rewrite_run_json(tmp_path / "old.ckpt", as_version_2)
    succeed("train", scene, "--resume", "old.ckpt", "-n", 3, "-o", "command/a.ply", cwd=tmp_path)
    config = Config(num_iters=3, device="cpu")
    splattrain.train(splattrain.load_scene(scene), config, resume=tmp_path / "old.ckpt", output=tmp_path / "api/a.ply")
    for folder in ("command", "api"):
        assert json.loads((tmp_path / folder / "cameras.json").read_text())[0]["width"] == 2000


def test_an_old_checkpoint_that_outgrew_its_budget_opens(tiny, tmp_path):
    stopped_at(20, tiny, tmp_path / "a.ply")
    rewrite_run_json(tmp_path / "a.ckpt", lambda run: (as_version_2(run), run.update(budget=10)))
    assert train(tiny, resume=tmp_path / "a.ckpt")[0].finished


def plan(card_gib, model=NVIDIA, size=(1600, 1037), **settings):
    """For garden: 185 photos and 139,000 points, on a card of which the driver has taken 0.7 GiB."""
    workload = resources.Workload(np.tile(np.array(size, float), (185, 1)), Config(**settings), 139_000)
    return resources.plan_memory(workload, model, int((card_gib - 0.7) * GIB), settings.get("max_gaussians"))


@pytest.mark.parametrize("model", [NVIDIA, AMD], ids=["NVIDIA", "AMD"])
@pytest.mark.parametrize(
    ("card_gib", "sides", "budgets"),
    [
        (3, (1120, 1280), (1.5e6, 2.1e6)),
        (4, (1440,), (2.5e6, 2.6e6)),
        (6, (None,), (3.1e6, 3.2e6)),
        (8, (None,), (3.1e6, 3.2e6)),
        (16, (None,), (3.1e6, 3.2e6)),
        (24, (None,), (3.1e6, 3.2e6)),
        (80, (None,), (3.1e6, 3.2e6)),
    ],
)
def test_a_small_card_gives_up_resolution_before_gaussians(model, card_gib, sides, budgets):
    chosen = plan(card_gib, model)
    assert chosen.max_size in sides
    assert budgets[0] <= chosen.budget == chosen.wanted <= budgets[1]


def test_a_size_that_the_user_chose_is_kept_or_refused():
    full_size = {"size": (5187, 3361), "downscale_factor": 1}
    for card_gib in (4, 8):
        with pytest.raises(SplatTrainError, match=r"Too little memory on the GPU.*-d or with --max-size \d+"):
            plan(card_gib, **full_size)
    tight, roomy = plan(12, **full_size), plan(40, **full_size)
    assert tight.max_size is None and 1e6 < tight.budget < tight.wanted == roomy.budget


def test_a_budget_that_the_user_chose():
    assert plan(4, max_gaussians=3_100_000) == resources.Plan(1440, 3_100_000, 3_100_000)
    assert plan(4, max_gaussians=1000) == resources.Plan(None, 1000, 1000)
    impossible = plan(4, max_gaussians=50_000_000)
    assert impossible.max_size == plan(4).max_size and plan(4).budget < impossible.budget < 3.3e6
    with pytest.raises(SplatTrainError, match=r"Stop other programs.*--device cpu"):
        plan(0.9)


@pytest.mark.parametrize("tile_size", [8, 16])
def test_the_estimate_of_tile_intersections_covers_a_trained_splat(tiny, tile_size):
    values = torch.from_numpy(train(tiny, num_iters=200)[0].gaussians.table).double()
    camera = load(tiny).views[0].camera.resized(480, 360)
    projected = reference.project(values, RasterSettings(camera, sh_degree=0))
    centres = projected.centres
    covariances = projected.conics[:, [0, 1, 1, 2]].view(-1, 2, 2).inverse()
    reach = 3.33 * covariances.diagonal(dim1=1, dim2=2).sqrt()
    tiles = torch.tensor([480, 360]) / tile_size
    first, last = (((centres + side * reach) / tile_size).clamp(min=0).minimum(tiles) for side in (-1, 1))
    counted = (last.ceil() - first.floor()).prod(1).sum()
    assert counted < resources.tile_intersections(len(values), 480 * 360, tile_size) < 20 * counted


def test_smaller_tiles_leave_room_for_fewer_gaussians():
    on_amd, on_nvidia = (plan(14, model, size=(5187, 3361), downscale_factor=1).budget for model in (AMD, NVIDIA))
    assert on_amd < 0.75 * on_nvidia


def test_gradients_and_a_librarys_adam_leave_room_for_fewer_gaussians():
    uses = (FUSED_KERNELS, FUSED_KERNELS.in_halves(), GSPLAT_ALONE)
    fused, in_halves, alone = (plan(12, resources.memory_model(True, 16, use), max_gaussians=10**8) for use in uses)
    assert fused.budget > 10e6 and fused.budget > 1.5 * in_halves.budget > 2 * alone.budget


def test_reduced_copies_are_in_the_estimate():
    def photos(stages):
        return resources.photo_bytes(
            resources.Workload(np.full((1, 2), 1000.0), Config(recipe={"coarse_to_fine": stages}), 0)
        )

    assert photos([[0.1, 4], [0.5, 2]]) == 1.25 * photos([])


def with_free_memory(monkeypatch, size):
    monkeypatch.setattr("splattrain.training.start.photos.available_memory", lambda: size)


def test_a_size_that_memory_chose_is_kept_on_a_resume(garden, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        with_free_memory(patch, 150 * 2**20)
        events = train(garden, tmp_path / "a.ply", num_iters=2)[1]
    side = splattrain.checkpoint_config(tmp_path / "a.ckpt").max_size
    assert (
        640 <= side < 1297 and f"capped at {side} pixels" in warnings_in(events) and "images_4" in messages_in(events)
    )
    train(garden, tmp_path / "a.ply", resume=tmp_path / "a.ckpt", num_iters=3)
    assert json.loads((tmp_path / "cameras.json").read_text())[0]["width"] == side


def test_a_budget_that_memory_lowered_comes_back_on_a_larger_machine(tiny, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        with_free_memory(patch, 2 * 2**20)
        events = stopped_at(20, tiny, tmp_path / "a.ply", max_gaussians=None)
    assert "Memory allows 1000 gaussians, not 2000" in warnings_in(events)
    assert max(event.count for event in events if isinstance(event, Progress)) <= 1000
    assert len(train(tiny, resume=tmp_path / "a.ckpt")[0].gaussians) > 1900


def test_the_splat_of_init_is_not_kept_for_the_run(tiny, tmp_path, monkeypatch):
    splattrain.save_splat(splattrain.Gaussians(fixed_scene()[0].numpy()), tmp_path / "start.ply")
    given = []
    plain_given_splat = initial.given_splat
    plain_load = CpuModel.load

    def given_splat(*args):
        splat = plain_given_splat(*args)
        given.append(weakref.ref(splat.table))
        return splat

    def load_model(*args):
        given.append(given[0]())
        plain_load(*args)

    monkeypatch.setattr(initial, "given_splat", given_splat)
    monkeypatch.setattr(CpuModel, "load", load_model)
    train(tiny, num_iters=1, init=tmp_path / "start.ply")
    assert given[1:] == [None]


def test_a_viewers_copy_gives_up_harmonics_to_stay_small(tiny):
    copies = []

    def copy(event):
        if isinstance(event, Progress):
            copies.extend(snapshot_within(event, 4 * columns * event.count) for columns in (59, 58, 23, 1))

    config = Config(num_iters=5, device="cpu", max_gaussians=300)
    whole = splattrain.train(load(tiny), config, on_event=copy).gaussians
    assert [each.sh_degree for each in copies] == [3, 2, 1, 0]
    for each in copies:
        np.testing.assert_array_equal(each.table, whole.table[:, : each.table.shape[1]])


def cramped(method, first_call, is_full, error=MemoryError):
    """From some call of a method on, this back end runs out of memory while `is_full(count, calls)` says so."""
    backend = cpu_backend()
    owner = backend.rasterizer.blender if method == "forward" else backend.model
    plain = getattr(owner, method)
    counter = itertools.count(1)

    def guarded(*args, **named):
        calls = next(counter)
        if calls >= first_call and is_full(backend.model.count, calls):
            raise error
        return plain(*args, **named)

    setattr(owner, method, guarded)
    return backend


FAILED_ALLOCATIONS = [
    MemoryError(),
    torch.OutOfMemoryError("CUDA out of memory."),
    RuntimeError("DefaultCPUAllocator: can't allocate memory"),
]


@pytest.mark.parametrize("error", FAILED_ALLOCATIONS)
@pytest.mark.parametrize("method", ["forward", "geometry"])
def test_running_out_of_memory_culls_until_the_work_fits(tiny, error, method):
    def is_full(count, calls):
        return count > 1500 and (method == "forward" or calls % 2)

    backend = cramped(method, 1, is_full, error)
    result, events = train(tiny, backend=backend, max_gaussians=5000, recipe={"stereo_share": 0})
    assert result.finished and "growth stops" in warnings_in(events)
    assert 1000 < len(result.gaussians) <= 1500 < max(event.count for event in events if isinstance(event, Refined))


def test_photos_leave_the_gpu_before_any_gaussian_is_culled(tiny, monkeypatch):
    on_gpu = [True]
    monkeypatch.setattr(ImageStore, "move_to_host", lambda _: bool(on_gpu) and on_gpu.pop())
    result, events = train(tiny, backend=cramped("forward", 12, lambda *_: on_gpu))
    assert "photos move from the GPU" in warnings_in(events) and "culled" not in warnings_in(events)
    np.testing.assert_array_equal(result.gaussians.table, train(tiny)[0].gaussians.table)


def test_a_gpu_gives_up_room_to_grow_before_any_gaussian_is_culled(tiny, gsplat_on_cpu):
    backend = standins.backend()
    model = backend.model
    plain_forward = backend.rasterizer.blender.forward

    def forward(*args, **named):
        if model.count + model.reserved_rows > 900:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return plain_forward(*args, **named)

    backend.rasterizer.blender.forward = forward
    recipe = {"stereo_share": 0, "seed_share": 0}
    result, events = train(tiny, backend=backend, num_iters=10, max_gaussians=2000, recipe=recipe)
    assert result.finished and "growth stops at" in warnings_in(events) and "culled" not in warnings_in(events)
    assert 450 < model.count + model.reserved_rows <= 900


def test_culling_that_does_not_help_is_not_saved(tiny, tmp_path):
    with pytest.raises(SplatTrainError, match=r"Out of memory.*--max-gaussians"):
        train(tiny, tmp_path / "a.ply", backend=cramped("forward", 25, lambda *_: True))
    assert checkpoint.read_header(tmp_path / "a.ckpt").step == 24 and len(load_splat(tmp_path / "a.ply")) > 850
    np.testing.assert_array_equal(
        train(tiny, resume=tmp_path / "a.ckpt")[0].gaussians.table, train(tiny)[0].gaussians.table
    )


def test_a_gpu_culls_through_the_host_to_the_same_state_as_the_cpu(gsplat_on_cpu):
    values, states = fixed_scene(2000)[0], []
    for model in (cpu_backend().model, standins.backend().model):
        model.load(values, 3)
        model.write("first_moments", 0, (2 * values).bfloat16().float())
        model.dense_steps = 7
        model.keep_rows(recovery._rows_to_keep(model.geometry()))
        assert model.dense_steps == 7 and 1690 < model.count < 1700
        states.append(torch.cat([model.read(name, 0, model.count) for name in TABLES], 1))
    assert torch.equal(*states)
    assert states[0][:, 10].min() >= values[:, 10].quantile(0.149)

"""The image store, at each of its tiers."""

import shutil
import sys
import types
from contextlib import closing

import numpy as np
import pytest
import torch
from PIL import Image

from splattrain.scene.photos.byte_store import ByteStore
from splattrain.scene.photos.store import ImageStore, Placement
from splattrain.training.start.seeding import seed_points
from tests.support.gpu_memory import GPU, GpuMemory
from tests.support.runs import succeed
from tests.support.scenes import COUNT, edit, load, photo, picture, save

HOST = torch.device("cpu")


def filled(scene, budget=2**30, scratch=None, device=HOST):
    store = ImageStore(Placement(device, device, budget, 2, scratch))
    assert list(store.fill(scene.views)) == list(range(1, COUNT + 1))
    return closing(store)


def planes(found):
    return [None if plane is None else plane.tolist() for plane in (found.pixels, found.alpha, found.keep)]


@pytest.mark.parametrize("tier", ["disk", "decoded again", "full disk"])
def test_every_tier_gives_the_same_pixels(scene, tmp_path, monkeypatch, tier):
    for name in ("0001.png", "0009.png"):
        save(scene / "masks" / name, np.tri(36, 48, dtype=np.uint8) * 255)
        save(
            scene / "images" / name,
            np.dstack([picture(scene / "images" / name), np.tri(36, 48, 9, dtype=np.uint8) * 200]),
        )
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=0 if tier == "full disk" else 2**40))
    loaded, before = load(scene), set(tmp_path.iterdir())
    with filled(loaded) as roomy, filled(loaded, 20_000, None if tier == "decoded again" else tmp_path) as tight:
        in_memory, on_disk, undecoded = tight.summary
        assert 0 < in_memory <= 20_000 and (on_disk > 0) == (tier == "disk") != (undecoded > 0)
        for factor in (4, 2, 1):
            for store in (roomy, tight):
                store.reduce_by(factor)
            for index in range(COUNT):
                (camera, found), (_, right) = (store.get(index, (index + 1) % COUNT) for store in (tight, roomy))
                assert planes(found) == planes(right) and found.kept == right.kept
                assert found.pixels.shape == (3, camera.height, camera.width) == (3, 36 // factor, 48 // factor)
                assert factor > 1 or planes(found) == planes(photo(loaded, index))
        assert set(tmp_path.iterdir()) == before or sys.platform == "win32"  # where an open file has a name
    assert set(tmp_path.iterdir()) == before


def test_reduced_photos_are_pillows(tiny):
    with filled(load(tiny)) as store:
        store.reduce_by(3)
        found = store.get(0, 1)[1].pixels.permute(1, 2, 0).numpy()
    right = Image.fromarray(picture(tiny / "images/0001.png")).resize((16, 12), Image.Resampling.BICUBIC)
    assert np.abs(found.astype(int) - right).max() <= 2


def test_unusable_photos_are_skipped(scene):
    save(scene / "masks/0002.png", np.zeros((36, 48), np.uint8))
    path = scene / "images/0005.png"
    path.write_bytes(path.read_bytes()[:500])
    with filled(load(scene)) as store:
        assert len(store.views) == COUNT - 2
        assert [name for name, _ in store.skipped] == ["0002.png", "0005.png"]
        assert "excludes every pixel" in store.skipped[0][1]


@pytest.fixture
def gpu(monkeypatch):
    return GpuMemory(monkeypatch)


@pytest.fixture
def masked(scene):
    save(scene / "masks/0001.png", np.tri(36, 48, dtype=np.uint8) * 255)
    return load(scene)


def every_photo(store):
    return [planes(store.get(index, (index + 1) % COUNT)[1]) for index in range(COUNT)]


def test_photos_on_a_gpu_are_resized_on_the_cpu(masked, gpu, monkeypatch):
    plain, on_gpu = torch.nn.functional.interpolate, []

    def watched(source, *args, **options):
        on_gpu.append(gpu.holds(source))
        return plain(source, *args, **options)

    monkeypatch.setattr(torch.nn.functional, "interpolate", watched)
    monkeypatch.setattr("splattrain.training.start.seeding._SIDE", 18)
    with filled(masked, device=GPU) as store:
        seed_points(store, 100, np.zeros((0, 3)), np.random.default_rng(0))
        assert len(on_gpu) > COUNT
        store.reduce_by(2)
        assert gpu.holds(store.get(0, 1)[1].pixels)
    assert len(on_gpu) > 2 * COUNT and not any(on_gpu)


@pytest.mark.parametrize("room", ["pinned", "unpinned", "disk", "decoded again", "already partly on disk"])
def test_photos_leave_a_full_gpu(masked, gpu, tmp_path, monkeypatch, room):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=2**40))
    host_memory = 20_000 if room in ("disk", "decoded again") else 2**30
    monkeypatch.setattr("splattrain.scene.photos.store.available_memory", lambda: host_memory)
    gpu.can_pin = room != "unpinned"
    budget = 30_000 if room == "already partly on disk" else 2**30
    with filled(masked, budget, None if room == "decoded again" else tmp_path, GPU) as store:
        full = every_photo(store)
        store.reduce_by(2)
        halved = every_photo(store)
        gpu.capacity = gpu.used
        assert gpu.used > 0 and store.move_to_host()
        assert gpu.used == 0

        in_memory, on_disk, undecoded = store.summary
        assert 0 < in_memory <= host_memory
        assert (on_disk > 0) == ("disk" in room)
        assert (undecoded > 0) == (room == "decoded again")
        assert bool(gpu.pinned_sizes) == gpu.can_pin
        assert not store.move_to_host()

        gpu.upload_streams.clear()
        assert every_photo(store) == halved
        store.reduce_by(1)
        assert every_photo(store) == full
        assert gpu.upload_streams and gpu.upload_streams[0] == "upload stream"
        store.reduce_by(3)
        assert gpu.used == 0


def test_photos_for_the_cpu_have_nowhere_to_move(tiny):
    with filled(load(tiny)) as store:
        assert not store.move_to_host()


@pytest.mark.parametrize("retried", [4, 2])
def test_reducing_can_be_retried_after_running_out_of_memory(tiny, gpu, monkeypatch, retried):
    monkeypatch.setattr("splattrain.scene.photos.byte_store._SMALLEST_SLAB", 1)
    with filled(load(tiny), device=GPU) as store:
        full_size = gpu.used
        store.reduce_by(4)
        gpu.capacity = 1.1 * full_size
        with pytest.raises(torch.cuda.OutOfMemoryError):
            store.reduce_by(2)
        assert gpu.used == full_size
        store.move_to_host()
        store.reduce_by(retried)
        assert store.get(0, 1)[1].pixels.shape == (3, 36 // retried, 48 // retried)


def test_an_upload_that_ran_out_of_memory_is_made_again(tiny, gpu):
    with filled(load(tiny), budget=0, device=GPU) as store:
        right = every_photo(store)[1]
        gpu.capacity = 1.5 * 3 * 36 * 48
        _, held = store.get(0, 1)
        with pytest.raises(torch.cuda.OutOfMemoryError):
            store.get(1, 2)
        del held
        assert planes(store.get(1, 2)[1]) == right


@pytest.mark.parametrize(("pinned", "most"), [(False, 1), (True, 2)])
def test_a_huge_photo_reserves_little_more_than_its_size(gpu, pinned, most):
    huge = torch.zeros(1, dtype=torch.uint8).expand(140_000_000)
    stored = ByteStore(HOST, pinned, 2**40, None, 0).put([huge])
    assert stored.untyped_storage().nbytes() <= most * len(huge)


@pytest.mark.gpu
def test_photos_leave_a_real_gpu(masked):
    before = torch.cuda.memory_allocated()
    with filled(masked, device=GPU) as store:
        store.reduce_by(2)
        halved = every_photo(store)
        assert store.move_to_host()
        assert torch.cuda.memory_allocated() <= before
        assert every_photo(store) == halved


PEAK = """
import resource, sys, torch, splattrain
from splattrain.scene.photos.store import ImageStore, Placement
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
torch.set_num_threads(1)
store = ImageStore(Placement(torch.device("cpu"), torch.device("cpu"), 2**33, 2))
list(store.fill(splattrain.load_scene(sys.argv[1]).views[: int(sys.argv[2])]))
for factor in (4, 2, 1):
    store.reduce_by(factor)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_each_further_photo_adds_under_one_and_a_half_times_its_size(scene):
    save(scene / "images/0.jpg", np.zeros((480, 640, 3), np.uint8))
    for index in range(1, 320):
        (scene / f"images/{index}.jpg").hardlink_to(scene / "images/0.jpg")
    edit(scene, "cameras", lambda _: "1 SIMPLE_RADIAL 640 480 500 320 240 0.1")
    edit(scene, "images", lambda _: "".join(f"{i} 1 0 0 0 0 0 {4 + i / 99} 1 {i}.jpg\n\n" for i in range(320)))
    few, many = (1024 * int(succeed("-c", PEAK, scene, count, program=[sys.executable])) for count in (20, 320))
    assert 1 < (many - few) / 300 / (640 * 480 * 3) < 1.5

"""`benchmark` follows the published protocol and goes on where it stopped, and `compare` tabulates any runs."""

import csv
import io
import json
import shutil
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from splattrain import Config, SplatTrainError
from splattrain.experiments import protocol, standard_scenes
from splattrain.experiments.standard_scenes import STANDARD_SCENES
from splattrain.storage.record import read_record
from splattrain.training import run
from tests.support import in_process
from tests.support.scenes import make_scene
from tests.support.strict_device.commands import ctrl_c_in_step, run_command

FIXTURES = Path(__file__).parents[1] / "fixtures"


def write_frames(folder, split, names):
    frames = []
    for index, name in enumerate(names):
        pose = np.eye(4)
        pose[:3, 3] = (np.cos(index), np.sin(index), 4)
        frames.append({"file_path": name, "transform_matrix": pose.tolist()})
    file = "transforms.json" if split is None else f"transforms_{split}.json"
    (folder / file).write_text(json.dumps({"camera_angle_x": 0.7, "frames": frames}))


def write_photos(folder, count, size):
    """Gives their names. Only their headers are read."""
    folder.mkdir(parents=True)
    encoded = io.BytesIO()
    Image.new("1", size).save(encoded, "PNG")
    for index in range(count):
        (folder / f"{index:03}.png").write_bytes(encoded.getvalue())
    return [f"{folder.name}/{index:03}.png" for index in range(count)]


def write_capture(folder, count, sizes):
    for name, size in sizes.items():
        write_photos(folder / name, count, size)
    write_frames(folder, None, [f"images/{index:03}.png" for index in range(count)])
    return folder


def loaded(folder, **given):
    warnings = []
    scene = protocol.load_by_protocol(folder, Config(**given), given, warnings.append)
    view = scene.held_out_views[0]
    return scene, (view.camera.width, view.camera.height, view.source.path.parent.name), " ".join(warnings)


STUMP = {"images": (4978, 3300), "images_2": (2489, 1650), "images_4": (1245, 825), "images_8": (622, 413)}


def test_an_outdoor_scene_takes_the_data_sets_own_quarter_size_and_every_eighth_photo(tmp_path):
    write_photos(tmp_path / "stump/masks", 125, (1245, 825))
    scene, photos, warnings = loaded(write_capture(tmp_path / "stump", 125, STUMP))
    assert (photos, warnings) == ((1245, 825, "images_4"), "")
    assert [view.name for view in scene.held_out_views] == [f"images/{index:03}.png" for index in range(0, 125, 8)]
    assert scene.views[0].source.mask is None and scene.config.background == (0, 0, 0)

    _, photos, warnings = loaded(tmp_path / "stump", downscale_factor=8)
    assert photos == (622, 413, "images_8") and "622x413 pixels, not 1245x825" in warnings


@pytest.mark.parametrize(
    ("stored", "trained", "warning"),
    [((1245, 825), 1245, ""), ((4978, 3300), 1244, "has no images_4"), ((800, 530), 800, "not 1245x825")],
)
def test_a_copy_with_one_size_of_photos_comes_as_near_as_it_can(tmp_path, stored, trained, warning):
    _, (width, _, _), warnings = loaded(write_capture(tmp_path / "stump", 125, {"images": stored}))
    assert width == trained and warning in warnings and bool(warnings) == bool(warning)


def test_a_synthetic_scene_is_white_and_scored_on_its_test_split(tmp_path):
    for split, count in (("train", 100), ("val", 100), ("test", 200)):
        write_frames(tmp_path / "Lego", split, write_photos(tmp_path / "Lego" / split, count, (800, 800)))
    scene, photos, warnings = loaded(tmp_path / "Lego")
    assert (photos, warnings, scene.config.background) == ((800, 800, "test"), "", (1, 1, 1))
    assert (len(scene.training_views), len(scene.held_out_views)) == (100, 200)


def test_someones_own_chair_is_not_the_synthetic_one(scene):
    loaded_scene, (width, _, _), warnings = loaded(scene.rename(scene.with_name("chair")))
    assert (width, loaded_scene.config.background) == (48, (0, 0, 0)) and "another scene" in warnings


def test_scenes_are_found_as_the_data_sets_unpack(tmp_path):
    for folder in ("360_v2/garden/sparse", "tandt_db/tandt/train/sparse", "nerf/lego/train", "__MACOSX/mic/sparse"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "nerf/lego/transforms_train.json").touch()
    found = protocol.find_scenes([tmp_path, tmp_path / "nerf/lego"])
    assert found == {
        "garden": tmp_path / "360_v2/garden",
        "lego": tmp_path / "nerf/lego",
        "train": tmp_path / "tandt_db/tandt/train",
    }
    (tmp_path / "mine/garden/sparse").mkdir(parents=True)
    with pytest.raises(SplatTrainError, match="the same name"):
        protocol.find_scenes([tmp_path])


def parsed(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def benchmark(tiny, seeded_vgg, tmp_path, monkeypatch, capsys):
    """Runs it on two small scenes that stand for Tanks and Temples."""
    shutil.copytree(tiny, tmp_path / "data/tandt/train")
    make_scene(tmp_path / "data/tandt/truck", count=10, width=40, height=30)
    for name in ("train", "truck"):
        small = standard_scenes._captured(standard_scenes.TANKS_AND_TEMPLES, 48, 36, photos=10)
        monkeypatch.setitem(STANDARD_SCENES, name, small)
    monkeypatch.chdir(tmp_path)

    def run_it(*flags, status=0):
        found = run_command(
            "benchmark", "data", "-n", 20, "--max-gaussians", 200, "--lpips-weights", seeded_vgg, *flags
        )
        printed = capsys.readouterr()
        assert found == status, printed.out + printed.err
        return printed.out + printed.err

    return run_it


@pytest.mark.slow
def test_a_benchmark_that_is_stopped_goes_on_to_the_same_table(benchmark):
    log = benchmark("-o", "whole")
    rows = parsed(Path("whole/table.csv").read_text())
    assert Path("whole/table.md").read_text() in log
    assert {row["scene"]: row["as_published"] for row in rows} == {"train": "True", "truck": "False", "mean": "False"}
    recorded = read_record(Path("whole/truck/splat.ply.json")).run
    for key in ("psnr", "ssim", "lpips"):
        assert float(rows[1][key]) == pytest.approx(np.mean([getattr(score, key) for score in recorded.scores]))
    for key in ("psnr", "ssim", "lpips", "seconds", "memory_gib"):
        assert float(rows[2][key]) == pytest.approx((float(rows[0][key]) + float(rows[1][key])) / 2)

    with ctrl_c_in_step(7):
        assert "run the same command again" in benchmark("--no-lpips", status=130)
    assert not Path("benchmark/truck").exists()
    log = benchmark("--no-lpips")
    assert "at step 7" in log and "LPIPS is by" not in log
    log = benchmark()  # this only scores
    assert log.count("at step 20") == 2 and "Step " not in log
    for resumed, whole in zip(parsed(Path("benchmark/table.csv").read_text()), rows, strict=True):
        assert all(resumed[key] == whole[key] for key in ("psnr", "ssim", "lpips", "gaussians")) and resumed["seconds"]

    for name in ("splat.ply", "splat.ckpt"):
        Path("benchmark/truck", name).unlink()
    assert benchmark().count(", done") == 2
    assert not list(Path("benchmark").rglob("earlier-runs"))
    assert "other settings: recipe.sh_rate=" in benchmark("--set", "recipe.sh_rate=0.5", status=1)


@pytest.mark.slow
def test_a_signal_during_scoring_ends_a_benchmark_and_a_failed_scene_does_not(benchmark):
    plain_score = run._score

    def score_with_signal(*arguments):
        signal.raise_signal(signal.SIGINT)
        return plain_score(*arguments)

    with mock.patch.object(run, "_score", score_with_signal):
        benchmark("--no-lpips", status=130)
    assert [row["scene"] for row in parsed(Path("benchmark/table.csv").read_text())] == ["train"]

    Path("other/train/splat.ply").mkdir(parents=True)
    Path("other/table.md").write_text("My notes")
    assert "The table lacks train" in benchmark("--no-lpips", "-o", "other", status=1)
    assert [row["scene"] for row in parsed(Path("other/table.csv").read_text())] == ["truck"]
    assert Path("other/earlier-runs/table-1/table.md").read_text() == "My notes"


def test_a_benchmark_without_its_weights_trains_nothing(benchmark):
    assert "which LPIPS needs" in benchmark("--lpips-weights", "nowhere", status=1)
    assert not list(Path().glob("benchmark/*"))


def write_run(path, scene, psnr, training_views=161, **changes):
    """A record with made-up scores."""
    record = json.loads((FIXTURES / "record-v1/splat.ply.json").read_text())
    run = record["run"]
    scores = [{"name": "a", "psnr": psnr + each, "ssim": 0.5} for each in (-1, 1) * 12]
    run |= {"scene": f"/data/{scene}", "finished": True, "scores": scores, "cost": {"seconds": 90, "memory": 2**29}}
    run["sizes"] |= {"width": 1297, "height": 840, "training_views": training_views}
    run["settings"] |= changes | {"background": [0, 0, 0]}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(record))


def test_compare_sets_each_scenes_runs_side_by_side_and_takes_their_means(tmp_path):
    for name, gain, changes in (("base", 0, {}), ("idea", 0.5, {"seed": 99})):
        write_run(tmp_path / name / "garden/splat.ply.json", "garden", 27 + gain, **changes)
        write_run(tmp_path / name / "stump/splat.ply.json", "stump", 25 + gain, training_views=109, **changes)
    write_run(tmp_path / "base/garden/earlier-runs/splat-1/splat.ply.json", "garden", 5)
    write_run(tmp_path / "idea/room/splat.ply.json", "room", 30)  # someone's own
    rows = parsed(in_process.succeed("compare", "base", "idea", "base/garden", "--csv", cwd=tmp_path))
    assert [(row["data_set"], row["scene"], row["run"], float(row["psnr"])) for row in rows] == [
        ("Mip-NeRF 360", "garden", "base", 27),
        ("Mip-NeRF 360", "garden", "idea", 27.5),
        ("Mip-NeRF 360", "stump", "base", 25),
        ("Mip-NeRF 360", "stump", "idea", 25.5),
        ("Mip-NeRF 360", "mean", "base", 26),
        ("Mip-NeRF 360", "mean", "idea", 26.5),
        ("Other scenes", "room", "idea", 30),
    ]
    assert (rows[0]["as_published"], rows[0]["lpips"], rows[0]["memory_gib"]) == ("True", "", "0.5")

    text = in_process.succeed("compare", "base", "idea", cwd=tmp_path)
    assert "**Mip-NeRF 360, 2 of 9** †" in text and text.count("idea differs from base by seed=99.") == 1
    assert (
        "† stump is not scored as in the papers. It has 1297x840 pixels, not 1245x825; 24 test views, not 16." in text
    )
    assert "different scenes" not in text
    write_run(tmp_path / "idea/bicycle/splat.ply.json", "bicycle", 20, training_views=169)
    assert '"Mip-NeRF 360" are over different scenes' in in_process.succeed("compare", "base", "idea", cwd=tmp_path)


def test_compare_reads_a_released_run_and_evals_scores():
    folder = FIXTURES / "06f25dc"
    stored = json.loads((folder / "scores/up-spz.json").read_text())
    (row,) = parsed(in_process.succeed("compare", "scores/up-spz.json", "--csv", cwd=folder))
    assert (float(row["psnr"]), int(row["gaussians"])) == (stored["psnr"], stored["gaussians"])
    in_process.fail("compare", folder / "run/splat.ply", says=["stopped at step 200"])
    in_process.fail("compare", folder / "run/site.ply", says=["not a run's result", "splattrain eval"])
    in_process.fail("compare", FIXTURES / "splat-v1.ply", says=["has no record"])
    in_process.fail("compare", folder / "nothing", says=["There is no"])


def test_a_name_stays_text_in_both_tables(tmp_path):
    write_run(tmp_path / "=a|<b>_c_d/splat.ply.json", "garden", 27)
    assert r"| =a\|\<b\>\_c_d " in in_process.succeed("compare", ".", cwd=tmp_path)
    assert parsed(in_process.succeed("compare", ".", "--csv", cwd=tmp_path))[0]["run"] == "'=a|<b>_c_d"

"""The levels of a streamed SOG, by its specification, by PlayCanvas's reader and by their pictures."""

import json
import shutil
import subprocess
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.special import expit

from splattrain import Gaussians, SplatTrainError, load_splat, save_splat
from splattrain.editing.shrinking import trimmed
from splattrain.export.site.cells import Cells
from splattrain.export.site.merging import halved
from splattrain.geometry.splat import Splat, selected
from tests.support.house import blobs, house, is_sky, pictures, psnr
from tests.support.npm_readers import assert_same_gaussians, covariances
from tests.support.storage import contents
from tests.support.streamed import level_of, write_site

needs_converter = pytest.mark.skipif(not shutil.which("splat-transform"), reason="needs @playcanvas/splat-transform")
SKY_COUNT = 300


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_site(house(), tmp_path_factory.mktemp("site"))


def leaves_below(node):
    if "lods" in node:
        assert "children" not in node
        return [node]
    first, second = (child["bound"] for child in node["children"])
    assert node["bound"]["min"] == np.minimum(first["min"], second["min"]).tolist()
    assert node["bound"]["max"] == np.maximum(first["max"], second["max"]).tolist()
    return [leaf for child in node["children"] for leaf in leaves_below(child)]


def convert(*arguments):
    subprocess.run(["splat-transform", "-g", "cpu", *map(str, arguments)], check=True, capture_output=True)


def in_order_of(found, wanted):
    _, rows = KDTree(found.means).query(wanted.means)
    assert len(found) == len(set(rows)) == len(wanted)
    return found.select(rows)


def test_it_follows_the_specification(site):
    index = json.loads(site.read_text())
    chunks = [load_splat(site.parent / name) for name in index["filenames"]]
    runs = defaultdict(list)
    counts = [0] * index["lodLevels"]
    for leaf in leaves_below(index["tree"]):
        for level, run in leaf["lods"].items():
            runs[run["file"]].append((run["offset"], run["count"], level))
            counts[int(level)] += run["count"]
            gaussians = chunks[run["file"]].select(run["offset"] + np.arange(run["count"]))
            reaches = 0.95 * np.sqrt(covariances(gaussians).diagonal(axis1=1, axis2=2))  # since scales are rounded
            assert (gaussians.means - reaches > leaf["bound"]["min"]).all()
            assert (gaussians.means + reaches < leaf["bound"]["max"]).all()
    for file, chunk in enumerate(chunks):
        offsets, lengths, levels = zip(*sorted(runs[file]), strict=True)
        assert [*offsets, len(chunk)] == [0, *np.cumsum(lengths)] and len(set(levels)) == 1
    assert (index["version"], index["counts"], index["count"]) == (1, counts, sum(counts))
    assert len(chunks) > len(counts) == 5 and "model" not in index
    np.testing.assert_allclose(np.divide(counts[1:], counts[:-1]), 0.5, atol=0.02)
    sky = load_splat(site.parent / index["environment"])
    assert is_sky(sky).all() and len(sky) == SKY_COUNT == len(house().gaussians) - counts[0]


def test_it_opens_as_the_splat_that_it_was_made_from(site):
    original = house().gaussians
    opened = in_order_of(load_splat(site.parent), original)
    np.testing.assert_allclose(opened.means, original.means, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(opened.sh, original.sh, atol=0.03)


@pytest.mark.parametrize("level", [1, 2, 3])
def test_a_coarser_level_looks_far_more_like_the_splat_than_its_most_prominent_gaussians_do(site, level):
    merged = level_of(site, level)
    cameras = house(128 >> level).plain_cameras[::4]
    right = pictures(house().gaussians, cameras)
    dropped = trimmed(house(), len(merged), None).gaussians
    assert psnr(pictures(merged, cameras), right) > psnr(pictures(dropped, cameras), right) + 8


@pytest.mark.slow
@needs_converter
def test_splat_transform_reads_every_level(site, tmp_path):
    for level in range(5):
        convert(site, "-L", level, theirs := tmp_path / f"{level}.ply")
        ours = level_of(site, level)
        ours = ours.select(~is_sky(ours))
        assert_same_gaussians(in_order_of(load_splat(theirs), ours), ours, 1e-3)


@pytest.mark.slow
@needs_converter
def test_their_site_opens_at_its_finest_level_with_its_environment(tmp_path):
    gaussians = Gaussians(house().gaussians.table[::10, :14].copy())
    ground = gaussians.select(~is_sky(gaussians))
    arguments = []
    for level, part in ((0, ground), (1, halved(ground)), (-1, gaussians.select(is_sky(gaussians)))):
        save_splat(part, tmp_path / f"{level}.ply")
        arguments += [tmp_path / f"{level}.ply", "--tag-lod", level]
    (tmp_path / "site").mkdir()
    convert(*arguments, tmp_path / "site/lod-meta.json")
    opened = in_order_of(load_splat(tmp_path / "site/lod-meta.json"), gaussians)
    np.testing.assert_allclose(opened.means, gaussians.means, rtol=1e-3, atol=1e-3)


def test_the_bytes_do_not_depend_on_the_threads(tmp_path, monkeypatch):
    for threads in (1, 3):
        monkeypatch.setattr("splattrain.export.site.write.thread_count", lambda count=threads: count)
        write_site(selected(house(), np.arange(400)), tmp_path / str(threads) / "site", 32)
    assert contents(tmp_path / "1") == contents(tmp_path / "3")


def test_the_mark_of_an_antialiased_splat_needs_no_record(tmp_path):
    splat = Splat(replace(house().gaussians.select(np.arange(50)), antialiased=True))
    index = write_site(splat, tmp_path, with_record=False)
    assert json.loads(index.read_text())["model"] == "antialiased" and load_splat(index).antialiased


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"version": 2}, "version 2"),
        ({"environment": "gone/meta.json"}, "gone.meta.json, which is missing"),
        ({"environment": "../other/meta.json"}, "in a folder below it"),
        ({"filenames": []}, "damaged"),
        ({"tree": None}, "damaged"),
    ],
)
def test_a_bad_index_gets_one_clear_error(site, tmp_path, change, complaint):
    index = shutil.copytree(site.parent, tmp_path / "site") / site.name
    index.write_text(json.dumps(json.loads(site.read_text()) | change))
    with pytest.raises(SplatTrainError, match=f"lod-meta.json.*{complaint}"):
        load_splat(index)


def test_a_merged_pair_has_the_moments_of_its_samples():
    pair = blobs([(0, 0, 0), (0.3, 0.1, 0)], [(1, 0, 0), (0, 0, 1)], [0.1, 0.1])
    pair.log_scales[1] = pair.log_scales[0]
    pair.logit_opacities[:] = np.log([0.3 / 0.7, 0.1 / 0.9])
    random = np.random.default_rng(0)
    parts = zip(pair.means, covariances(pair), (150_000, 50_000), strict=True)
    samples = np.concatenate([random.multivariate_normal(*part) for part in parts])
    merged = halved(pair)
    np.testing.assert_allclose(merged.means[0], samples.mean(0), atol=1e-3)
    np.testing.assert_allclose(covariances(merged)[0], np.cov(samples.T), atol=3e-4)
    np.testing.assert_allclose(merged.sh[0], 0.75 * pair.sh[0] + 0.25 * pair.sh[1], atol=1e-5)
    assert 0.1 < expit(merged.logit_opacities[0]) < 0.4


def odd_splats():
    one = house().gaussians.table[:1]
    extreme = Gaussians(house().gaussians.table[:400].copy())
    random = np.random.default_rng(0)
    extreme.log_scales[:] = random.uniform(-100, 100, (400, 3))
    extreme.logit_opacities[:] = random.uniform(-200, 200, 400)
    extreme.quaternions[:] *= 1e-20
    return {"one": one, "all in one place": np.repeat(one, 1501, 0), "extreme": extreme.table}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", odd_splats())
def test_odd_gaussians_merge_into_drawable_ones(name):
    table = odd_splats()[name]
    merged = halved(Gaussians(table))
    assert len(merged) == (len(table) + 1) // 2 and np.isfinite(merged.table).all()


@pytest.mark.parametrize("spread", [(1, 1, 1), (1, 0, 0), (0, 0, 0)])
def test_cells_share_the_gaussians_out_evenly_even_if_they_lie_in_one_place(tmp_path, spread):
    table = np.random.default_rng(0).lognormal(size=(8000, 14)).astype(np.float32)
    table[:, :3] *= spread
    with (tmp_path / "scratch").open("w+b") as scratch:
        cells = Cells(table[::4, :3], 3, scratch)
        for batch in np.split(table, [3000, 3000, 7000]):
            cells.add(batch)
        read = [cells.read(cell) for cell in range(len(cells))]
    np.testing.assert_allclose([len(rows) for rows in read], 1000, rtol=0.2)
    np.testing.assert_array_equal(np.unique(np.concatenate(read), axis=0), np.unique(table, axis=0))

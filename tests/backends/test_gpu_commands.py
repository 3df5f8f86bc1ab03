"""The real commands on the pretend GPU, which keeps CUDA's rules and runs the compiled kernels.

A broken rule or a kernel's fault fails a test when the device is taken away. The CPU back end gives the right results.
"""

import contextlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import splattrain
from splattrain.backends import selfcheck
from splattrain.backends.gpu import paths
from splattrain.backends.memory_use import FUSED_KERNELS
from splattrain.backends.selfcheck.scenes import SyntheticScene
from splattrain.editing import shrinking
from splattrain.geometry.camera import NamedCamera
from splattrain.geometry.splat import Splat
from splattrain.rendering import drawable
from splattrain.storage.record import read_record
from splattrain.training.history import LossTally
from splattrain.training.loop import Loop
from splattrain.training.terms.registry import TERMS
from splattrain.training.terms.silhouettes import Silhouettes
from splattrain.training.terms.survey_scale import SurveyScale
from tests.support import shaky, street, traps
from tests.support.gpu_paths import NEEDS_PTX
from tests.support.runs import run, train
from tests.support.storage import write_splat
from tests.support.torchrun import LOOPBACK, torchrun

pytest.importorskip("triton")
pytest.importorskip("gsplat")
from tests.support.strict_device import GPU, WaitKind, installed
from tests.support.strict_device.bytes_per_gaussian import bytes_per_gaussian
from tests.support.strict_device.commands import ctrl_c_in_step, run_command, short_self_check

pytestmark = [pytest.mark.slow, NEEDS_PTX]

ROOT = Path(__file__).parents[2]
STOPPED_BY_CTRL_C = 130
POINTS = 120  # a step's time grows with the Gaussians in the fullest tile
WIDE = 172  # pixels. Smaller photos are neither reduced nor strided
BACKWARD_KERNELS = {"footprint_backward", "colour_backward"}
TRITON_KERNELS = {"project", "count_tiles", "list_intersections", "blend", "blend_backward"} | BACKWARD_KERNELS
PIXEL_KERNELS = {"loss_forward", "loss_backward", "expose"}
MOST_LAUNCHES = 40  # in a step with the default settings. Sorting takes 10 of them
LONG_RUN_LAUNCHES = 10  # more, since a long run's opacity noise differs from one Gaussian to the next
MOTION_LAUNCHES = 8  # more, with camera motion
GSPLATS_OWN_WAIT = "gsplat reads its count of overlaps"


@pytest.fixture(autouse=True)
def soon_past_the_first_frames(monkeypatch):
    """Only after them does the Triton blend forecast its overlaps."""
    monkeypatch.setattr("splattrain.backends.gpu.triton.binning.COUNTED_FRAMES", 2)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs one in the test's folder, and gives what it printed. A fall-back would print a warning."""
    monkeypatch.chdir(tmp_path)

    def run_without_warnings(line, status=0):
        found = run_command(*line.split())
        printed = capsys.readouterr()
        assert (found, printed.err) == (status, ""), printed.out
        return printed.out

    return run_without_warnings


@dataclass
class Trace:
    first_values: np.ndarray | None = None
    losses: list[float] = field(default_factory=list)


@contextlib.contextmanager
def tracing():
    """What a run starts from, and each step's loss. A short run prints neither."""
    trace = Trace()
    plain_run = Loop.run
    plain_add = LossTally.add
    losses = []  # reading them during a step would be a wait

    def run_loop(loop):
        trace.first_values = loop.model.read("values", 0, loop.model.count).cpu().numpy().copy()
        return plain_run(loop)

    def add(tally, loss):
        losses.append(loss.value)
        plain_add(tally, loss)

    with mock.patch.object(Loop, "run", run_loop), mock.patch.object(LossTally, "add", add):
        yield trace
    trace.losses = [float(loss) for loss in losses]


@contextlib.contextmanager
def noting_the_self_check():
    errors = {}
    plain_measure = selfcheck.measure_training

    def measure(backend, options):
        assert options.hidden_transmittance == splattrain.Config().recipe.hidden_transmittance > 0
        errors.update(plain_measure(backend, options))
        return errors

    with mock.patch.object(selfcheck, "measure_training", measure):
        yield errors


def stalls(steps):
    """The waits that leave the device with nothing to do."""
    return [wait for step in steps for wait in step.waits if wait.kind is not WaitKind.EARLIER_STEP]


def test_the_first_steps_of_a_full_run_on_the_compiled_kernels(command, tmp_path):
    steps = 5
    street.write_scene(tmp_path / "scene", street.walk_around(count=4, width=WIDE), points=POINTS)
    with installed() as ledger, noting_the_self_check() as errors, tracing() as on_gpu, ctrl_c_in_step(steps):
        log = command("train scene -n 30000", STOPPED_BY_CTRL_C)
    budget = re.search(r"Budget: (\d+)", log)[1]  # which depends on the device
    with tracing() as on_cpu, ctrl_c_in_step(steps):
        command(f"train scene -n 30000 --device cpu --max-gaussians {budget} -o cpu/splat.ply", STOPPED_BY_CTRL_C)

    assert "Using CUDA" in log and "Rasterizer: Triton" in log and f"Stopped at step {steps}" in log
    assert all(error < 1e-3 for error in errors.values()) and "image after a long sort" in errors, errors
    assert ledger.steps[-1].launches.keys() >= TRITON_KERNELS | PIXEL_KERNELS
    assert max(step.launches.total() for step in ledger.steps) <= MOST_LAUNCHES + LONG_RUN_LAUNCHES
    assert not any(step.waits for step in ledger.steps[2:]) and not ledger.steps[-1].pinned_allocations

    # The CPU leaves out hidden Gaussians, so only the first loss is the same to its last digits.
    assert len(on_gpu.losses) == steps and on_gpu.losses == pytest.approx(on_cpu.losses, rel=5e-3)
    assert on_gpu.losses[0] == pytest.approx(on_cpu.losses[0], rel=1e-5)
    moves = (splattrain.load_splat(tmp_path / "splat.ply").table - on_gpu.first_values).ravel()
    right_moves = (splattrain.load_splat(tmp_path / "cpu/splat.ply").table - on_cpu.first_values).ravel()
    assert np.linalg.norm(moves) == pytest.approx(np.linalg.norm(right_moves), rel=0.05)
    assert np.corrcoef(moves, right_moves)[0, 1] > 0.85


@pytest.mark.parametrize("optimizer", ["torch", "apex", "visible"])
def test_with_every_term_a_step_of_gsplat_alone_waits_only_where_its_libraries_must(tmp_path, monkeypatch, optimizer):
    kinds_of_term = set()
    plain_run = Loop.run

    def run_loop(loop):
        kinds_of_term.update(map(type, loop.state.terms._terms))
        return plain_run(loop)

    monkeypatch.setattr(Loop, "run", run_loop)
    scene = shaky.write_scene_for_every_term(tmp_path)
    with installed() as ledger:
        backend = paths.factory_for(GPU).backend(paths.GpuPath.PLAIN_GSPLAT, optimizer)
        train(scene, backend=backend, device="cuda", num_iters=6, max_gaussians=60, **street.EVERY_TERM)
    expected = [GSPLATS_OWN_WAIT]
    if optimizer == "apex":
        expected.append("an event")  # Apex's kernel cannot skip a step whose loss is not finite, so the host must
    assert kinds_of_term == set(TERMS) - {Silhouettes, SurveyScale}  # these act only between steps, on other scenes
    assert len(ledger.steps) == 6
    with_normals = ledger.steps[4]  # which blends twice
    for step in ledger.steps[2:]:  # before these, constants go up and the first poses come down
        earlier = [GSPLATS_OWN_WAIT] if step is with_normals else []
        assert [wait.cause for wait in stalls([step])] == earlier + expected, step.waits


def test_blocks_keep_the_rules_and_their_frozen_sky_with_no_further_wait(tmp_path):
    scene = shaky.write_scene_for_every_term(tmp_path)
    settings = {"blocks": 2, "num_iters": 6, "max_gaussians": 130, "sh_degree": 0, **street.EVERY_TERM}
    with installed() as ledger:
        backend = paths.factory_for(GPU).backend(paths.GpuPath.PLAIN_GSPLAT, "torch")
        train(scene, tmp_path / "a.ply", backend=backend, device="cuda", **settings)
    assert [wait.cause for wait in stalls(ledger.steps[-3:-2])] == [GSPLATS_OWN_WAIT]
    coarse = splattrain.load_splat(next(tmp_path.glob("a.blocks/coarse_*.ply")))
    sky = coarse.table[np.linalg.norm(coarse.means, axis=1) > 3 * street.LAWN_RADIUS]
    assert len(sky) > 5
    np.testing.assert_array_equal(np.load(tmp_path / "a.blocks/block-1.ckpt")["values"][: len(sky)], sky)


@pytest.mark.gpu_code
def test_a_users_loss_and_lpips_keep_the_rules_and_add_no_wait(command, seeded_vgg, tmp_path):
    street.write_scene(tmp_path / "scene", street.walk_around(count=4, width=48), points=POINTS)
    (tmp_path / "idea.py").write_text(
        "def loss(step):\n"
        "    on_render = (step.mask * (step.image - step.photo) ** 2).mean() + (step.alpha * step.depth).mean() / 100\n"
        "    return on_render + (step.in_view * step.log_scales.amin(1)).mean() + step.sh.square().mean()\n"
    )
    flags = f"--no-sky --eval --lpips-weights {seeded_vgg} --loss idea.py:loss --set recipe.hidden_transmittance=0"
    line = f"train scene -n 4 --max-gaussians 40 {flags}"
    with installed() as ledger, short_self_check():
        command(line)
    command(f"{line} --device cpu -o cpu/splat.ply")
    assert "adam_step" in ledger.steps[-1].launches and not any(step.waits for step in ledger.steps[2:])
    on_gpu, on_cpu = (read_record(tmp_path / folder / "splat.ply.json").run.scores[0] for folder in (".", "cpu"))
    assert (on_gpu.psnr, on_gpu.lpips) == pytest.approx((on_cpu.psnr, on_cpu.lpips), rel=0.01)


def write_masks(folder, cameras):
    folder.mkdir(parents=True)
    for index, camera in enumerate(cameras):
        mask = np.full((camera.height, camera.width), 255, np.uint8)
        mask[30:40, 5 * index : 5 * index + 9] = 0
        Image.fromarray(mask).save(folder / street.name_of(index))


def cut_out_the_sky(folder, cameras):
    for index, camera in enumerate(cameras):
        alpha = 255 * np.isfinite(street.depth_map(camera)).astype(np.uint8)
        with Image.open(folder / street.name_of(index)) as photo:
            photo.putalpha(Image.fromarray(alpha))
            photo.save(folder / street.name_of(index))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A street with a sky in three forms, masks and depth maps for it, and a splat of it. Read only."""
    folder = tmp_path_factory.mktemp("inputs")
    cameras = street.walk_around(count=10, width=64)
    street.write_scene(folder / "street", cameras, points=POINTS)
    street.write_scene(folder / "wide", street.walk_around(count=10, width=WIDE), points=POINTS)
    street.write_scene(folder / "cut-out", cameras, points=POINTS)
    cut_out_the_sky(folder / "cut-out/images", cameras)
    street.write_depth_maps(folder, cameras)
    write_masks(folder / "masks", cameras)
    train(folder / "street", folder / "splat.ply", num_iters=60, max_gaussians=250, eval=True)
    return folder


@contextlib.contextmanager
def gpu():
    with installed() as ledger, short_self_check():
        yield ledger


def mean_psnr(log):
    return float(re.findall(r"PSNR ([\d.]+) dB, SSIM [\d.]+ over", log)[-1])


# Only the CPU leaves out hidden Gaussians. Without that, all back ends take the same steps.
SHORT = "-n 12 --max-gaussians 250 --eval --set recipe.hidden_transmittance=0"
BEFORE_DENSIFYING = 5  # steps
EVERY_TERM = "--vignetting --refine-poses --ignore-passers-by --antialias --depths {0}/depths --masks {0}/masks"
DEFAULTS = "{0}/wide --seed 1"
BUSY = f"{{0}}/street {EVERY_TERM} --data-device cpu --eval-every 6 --save-every 6"
RUNS = {  # the arguments that the CPU also takes, those for the GPU alone, and the path that these ask for
    "reduced and strided": (DEFAULTS, "", "Triton"),
    "every term": (BUSY, "", "Triton"),
    "alpha and the classic strategy": ("{0}/cut-out --set recipe.strategy=classic", "", "Triton"),
    "gsplat's blend": (BUSY, "--rasterizer gsplat", "gsplat's blend with fused kernels"),
    "Apex": (f"{BUSY} --optimizer dense", "--optimizer apex", "gsplat alone"),
    "a scratch file and a start": (
        "{0}/street --image-memory 0.00005 --init {0}/splat.ply --optimizer dense",
        "--optimizer torch",
        "gsplat alone",
    ),
}


@pytest.mark.gpu_code
@pytest.mark.parametrize(("arguments", "gpu_flags", "path"), RUNS.values(), ids=RUNS)
def test_a_whole_run_follows_the_cpu(command, inputs, arguments, gpu_flags, path):
    line = f"train {arguments.format(inputs)} {SHORT} --set recipe.largest_size_from=0"
    with gpu() as ledger, tracing() as on_gpu:
        log = command(f"{line} {gpu_flags} -o gpu/splat.ply")
    with tracing() as on_cpu:
        right_log = command(f"{line} --device cpu -o cpu/splat.ply")

    last_step = ledger.steps[-1]
    assert "update_exposure" in last_step.launches
    assert {wait.cause for wait in stalls([last_step])} <= ({GSPLATS_OWN_WAIT, "an event"} if gpu_flags else set())
    assert f"Rasterizer: {path}," in log
    if arguments == DEFAULTS:
        assert max(step.launches.total() for step in ledger.steps) <= MOST_LAUNCHES
    assert on_gpu.losses[:BEFORE_DENSIFYING] == pytest.approx(on_cpu.losses[:BEFORE_DENSIFYING], rel=1e-3)
    # From there on the runs part, since rounding decides which of the Gaussians at a threshold are culled.
    assert mean_psnr(log) == pytest.approx(mean_psnr(right_log), abs=1)


@pytest.mark.gpu_code
def test_camera_motion_follows_the_cpu_and_adds_no_wait(command, tmp_path):
    shaky.write_with_velocities(tmp_path / "scene", street.walk_around(count=4, width=48), 3, points=POINTS)
    line = "train scene/transforms.json -n 5 --max-gaussians 60 --no-sky --set recipe.hidden_transmittance=0"
    with gpu() as ledger, tracing() as on_gpu:
        log = command(f"{line} -o gpu/splat.ply")
    with tracing() as on_cpu:
        command(f"{line} --device cpu -o cpu/splat.ply")
    assert "Camera motion: undid" in log and not stalls(ledger.steps[2:])
    assert max(step.launches["smear"] for step in ledger.steps) == 2 and "motion_equations" in ledger.steps[-1].launches
    assert max(step.launches.total() for step in ledger.steps[2:]) <= MOST_LAUNCHES + MOTION_LAUNCHES
    assert on_gpu.losses == pytest.approx(on_cpu.losses, rel=1e-3)


@pytest.mark.gpu_code
def test_a_surveys_limit_on_sizes_holds_on_the_device(tmp_path):
    scene = traps.SURVEY.write(tmp_path)

    def median_size(largest_size):
        recipe = {"largest_survey_size": largest_size, "largest_size_from": 0}
        with installed():
            backend = paths.factory_for(GPU).backend(paths.GpuPath.PLAIN_GSPLAT, "torch")
            result, _ = train(scene, backend=backend, device="cuda", num_iters=6, max_gaussians=60, recipe=recipe)
        return np.median(np.exp(result.gaussians.log_scales.max(1)))

    assert median_size(0.005) < median_size(0) / 2


@pytest.mark.gpu_code
def test_a_run_learns_through_densifying_and_resumes_on_each_path(command, inputs):
    """A checkpoint of each path goes on along the next."""
    room_to_grow = "--set recipe.cull_opacity=0.3"
    as_on_a_gpu = "--optimizer dense --set recipe.hidden_transmittance=0"
    settings = f"{EVERY_TERM.format(inputs)} -n 30 --max-gaussians 250 --eval {room_to_grow} {as_on_a_gpu}"
    start = f"train {inputs}/street {settings}"
    resume = f"train {inputs}/street --resume splat.ckpt"
    with gpu():
        with ctrl_c_in_step(8):
            command(start, STOPPED_BY_CTRL_C)
        with ctrl_c_in_step(16):
            command(f"{resume} --optimizer torch", STOPPED_BY_CTRL_C)
        with ctrl_c_in_step(24):
            command(f"{resume} --optimizer dense --rasterizer gsplat", STOPPED_BY_CTRL_C)
        log = command(f"{resume} --rasterizer triton")
    assert mean_psnr(log) == pytest.approx(mean_psnr(command(f"{start} --device cpu -o cpu/splat.ply")), abs=0.3)
    assert mean_psnr(log) > mean_psnr(command(f"{start} -n 1 --device cpu -o untrained/splat.ply")) + 2


@pytest.mark.gpu_code
def test_two_processes_under_torchrun(inputs, tmp_path):
    arguments = f"train {inputs}/street {SHORT} --refine-poses -o".split()
    on_gpu = run(
        *("-m", "tests.support.strict_device", "--short-check", "--", *arguments, tmp_path / "gpu/splat.ply"),
        program=torchrun(2),
        env=LOOPBACK,
        cwd=ROOT,
    )
    on_cpu = run("-m", "splattrain", *arguments, tmp_path / "cpu/splat.ply", program=torchrun(2), env=LOOPBACK)
    assert on_gpu.returncode == 0, on_gpu.stdout + on_gpu.stderr
    assert on_gpu.stdout.count("No rule of the device was broken") == 2 and "NCCL all_reduce" in on_gpu.stdout
    assert mean_psnr(on_gpu.stdout) == pytest.approx(mean_psnr(on_cpu.stdout), abs=0.3)


@pytest.mark.gpu_code
def test_eval(command, inputs):
    line = f"eval {inputs}/street {inputs}/splat.ply"
    with gpu() as ledger:
        log = command(line)
    assert ledger.outside_steps.launches["blend"] > 1
    scores = [float(number) for number in re.findall(r"\d+\.\d+", log)]
    right_scores = [float(number) for number in re.findall(r"\d+\.\d+", command(f"{line} --device cpu"))]
    assert scores and scores == pytest.approx(right_scores, rel=2e-3)


@pytest.mark.gpu_code
@pytest.mark.parametrize(
    ("flags", "blend"),
    [
        ("--depth --alpha -o {}", "blend"),
        ("--map --width 64 --depth --rasterizer gsplat -o {}/map.png", "gsplat.rasterize_to_pixels_3dgs_fwd"),
    ],
    ids=["views", "map"],
)
def test_render(command, inputs, tmp_path, flags, blend):
    with gpu() as ledger:
        command(f"render {inputs}/splat.ply {flags.format('gpu')}")
    command(f"render {inputs}/splat.ply {flags.format('cpu')} --device cpu")
    assert ledger.outside_steps.launches[blend] > 1
    pictures = list((tmp_path / "cpu").glob("*.png"))
    assert pictures
    for path in pictures:
        with Image.open(path) as right, Image.open(tmp_path / "gpu" / path.name) as found:
            assert np.abs(np.asarray(found, float) - np.asarray(right, float)).mean() < 1, path.name


@pytest.mark.gpu_code
@pytest.mark.parametrize("blend", ["triton", "gsplat"])
def test_a_splat_that_is_larger_than_the_card(command, tmp_path, monkeypatch, blend):
    values, camera = SyntheticScene(300, 48, 32, pixels=1, opacity=0.6).scene()
    write_splat(Splat(splattrain.Gaussians(values.numpy()), [NamedCamera("a", camera)]), tmp_path / "a.ply")
    monkeypatch.setattr(drawable, "_FEWEST_ON_A_CARD", 150)
    with gpu():
        command(f"render a.ply --rasterizer {blend} -o roomy.png")
        with (
            mock.patch("torch.cuda.mem_get_info", lambda _device: (0, 0)),
            mock.patch.object(drawable.Drawable, "uploaded", wraps=drawable.Drawable.uploaded) as uploaded,
        ):
            command(f"render a.ply --rasterizer {blend} -o short.png")
    counts = [len(call.args[0]) for call in uploaded.call_args_list]
    assert max(counts) <= 150 and sum(counts) >= 300
    assert (tmp_path / "short.png").read_bytes() == (tmp_path / "roomy.png").read_bytes()


@pytest.mark.gpu_code
def test_edit(command, inputs, tmp_path, monkeypatch):
    monkeypatch.setattr("splattrain.editing.influence._FEWEST_RENDERS", 1)
    monkeypatch.setattr("splattrain.editing.cleaning._SURVEY_VIEWS", 2)
    monkeypatch.setattr("splattrain.editing.cleaning._SCORED_VIEWS", 2)
    monkeypatch.setattr("splattrain.editing.cleaning._SIGHTINGS", 0)
    monkeypatch.setattr("splattrain.editing.cleaning._LARGE_AREA", 1)
    monkeypatch.setattr(shrinking, "_FIT", shrinking._FIT._replace(passes=1, fewest_steps=1))
    flags = "--clean --level --max-gaussians 100"
    with gpu() as ledger:
        command(f"edit {inputs}/splat.ply gpu.ply {flags}")
    command(f"edit {inputs}/splat.ply cpu.ply {flags} --device cpu")
    assert ledger.outside_steps.launches["colour_backward"] > 10
    splats = [splattrain.load_splat(tmp_path / name) for name in ("gpu.ply", "cpu.ply")]
    assert len(splats[0]) == len(splats[1]) == 100
    opacities = [np.sort(splat.logit_opacities, axis=None) for splat in splats]
    assert np.abs(opacities[0] - opacities[1]).mean() < 0.1


@pytest.mark.gpu_code
def test_doctor(command):
    with gpu():
        log = command("doctor")
    assert "Strict stand-in" in log and "FAULT" not in log
    assert "matches the reference; a trial step takes" in log


@pytest.mark.gpu_code
def test_a_further_gaussian_takes_under_700_bytes_and_no_more_than_is_planned(tiny):
    found = bytes_per_gaussian(tiny, ["--rasterizer", "triton"])
    model_alone = 4 * 59 + 2 * (59 + 29)
    assert model_alone < found <= min(700, FUSED_KERNELS.per_gaussian(3) + FUSED_KERNELS.per_intersection)

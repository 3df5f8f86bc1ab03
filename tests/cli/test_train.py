"""`splattrain train`, as a program."""

import fcntl
import json
import os
import pty
import random
import re
import resource
import signal
import struct
import subprocess
import sys
import termios
import time

import numpy as np
import pytest

from splattrain import checkpoint_config, load_splat
from splattrain.training.output import checkpoint
from tests.support.runs import (
    NEW_INTERPRETER,
    PROGRAM,
    environment,
    fail,
    read_until,
    run,
    start,
    stopped_at,
    succeed,
    train,
)
from tests.support.scenes import CAMERAS, edit, to_binary

pytestmark = pytest.mark.slow

SIGNALLED_STEPS = 600  # some seconds' worth, so that a signal comes before the end
ENDLESS = ("-n", 1_000_000, "--max-gaussians", 900)


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_pipe_gets_opensplats_lines(tiny, tmp_path):
    before = listing(tiny)
    log = succeed("train", tiny, "-n", 40, "-s", 20, "--eval", cwd=tmp_path)
    forms = [
        "Using CPU",
        r"Reading \d+ points",
        r"Budget: \d+ gaussians.*",
        r"Step 40: 0\.\d+ \(100%\)",
        "Wrote splat.ply",
        "Wrote splat_20.ply",
        r"Time left: about \d\d:\d\d",
    ]
    forms += [
        r"Added \d+ gaussians, new count \d+",
        r"Culled \d+ gaussians, remaining \d+",
        r"Held out: PSNR [\d.]+ dB, SSIM [\d.]+ .*",
    ]
    assert [form for form in forms if not re.search(f"^{form}$", log, re.MULTILINE)] == []
    assert "\r" not in log and "\x1b" not in log and listing(tiny) == before
    camera = json.loads((tmp_path / "cameras.json").read_text())[3]
    assert (camera["id"], camera["img_name"], camera["width"], camera["fx"]) == (3, "0004.png", 48, CAMERAS[3].fx)
    np.testing.assert_allclose(
        [*camera["rotation"], camera["position"]], [*CAMERAS[3].rotation.T, CAMERAS[3].position], atol=1e-9
    )


def test_a_terminal_gets_a_bar(tiny, tmp_path):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 160, 0, 0))
    process = subprocess.Popen(
        [*PROGRAM, "train", tiny, "-n", "40"], cwd=tmp_path, stdout=theirs, stderr=theirs, env=environment()
    )
    os.close(theirs)
    screen = b""
    while b"Finished" not in screen:
        screen += os.read(ours, 4096)
    assert process.wait() == 0 and b"Step 10" not in screen
    assert re.search(rb"40/40 \[\S+<\S+, +[\d.]+step/s, loss 0\.\d+, \d+ gaussians", screen)


def test_other_trainers_flags(tiny, tmp_path):
    flags = [
        "--iterations",
        10,
        "--data_device",
        "cpu",
        "--images",
        "images",
        "-r",
        2,
        "-w",
        "--cpu",
        "--val-image",
        "0003.png",
    ]
    log = succeed(
        "train",
        tiny,
        *flags,
        "--val",
        "--ssim-weight",
        0.5,
        "--set",
        "recipe.coarse_to_fine=[[0.5, 2]]",
        "--config",
        "fast",
        "-o",
        tmp_path / "new/a.spz",
    )
    assert re.search(r"^0003.png validation loss: 0\.\d+$", log, re.MULTILINE)
    config = checkpoint_config(tmp_path / "new/a.ckpt")
    assert (config.num_iters, config.background, config.ssim_weight) == (10, (1, 1, 1), 0.5)
    assert (config.recipe.coarse_to_fine, config.recipe.budget_scale) == (((0.5, 2),), 0.5)
    assert json.loads((tmp_path / "new/cameras.json").read_text())[0]["width"] == 24
    assert len(load_splat(tmp_path / "new/a.spz")) > 100


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["-n", "0"], ["--num-iters is 0"]),
        (["--config", "fastest"], ["fastest", "fast, default"]),
        (["--device", "cuda"], ["needs a GPU", "--device cpu"]),
        (["--data-device", "cuda"], ["needs a GPU", "--data-device cpu"]),
        (["--optimizer", "apex"], ["Apex", "only on a GPU"]),
        (["-o", "file/splat.ply"], ["Cannot write file/splat.ply", "Check its name and its folder"]),
        (["-o", "splat.obj"], ["splat.obj", ".ply"]),
        (["--resume", "file"], ["file is damaged"]),
        (["--init", "none.ply"], ["none.ply", "No such file"]),
        (["--eval-every", "5"], ["--eval-every", "Add --eval"]),
        (["--set", "recipe.sh_rat=1"], ["--set", "Did you mean sh_rate"]),
        (["--set", "recipe.sh_rate"], ["--set", "has no value"]),
    ],
)
def test_refusals_come_before_the_first_step(tiny, tmp_path, arguments, says):
    (tmp_path / "file").write_text("x")
    assert "Step" not in fail("train", tiny, *arguments, says=says, cwd=tmp_path).stdout
    assert os.listdir(tmp_path) == ["file"]


def test_names_are_printed_as_text(scene, tmp_path):
    fail("train", tmp_path / "no\x1b[2J\nscene", says=[r"no\x1b[2J\nscene", "does not exist"])
    edit(scene, "images", lambda text: text.replace("0001.png", "\x1b[31m\udcff写.png"))
    assert r"Skipped \x1b[31m\udcff\u5199.png: missing" in succeed("inspect", scene, env={"PYTHONIOENCODING": "ascii"})


def test_a_vast_count_is_refused_under_a_cap_on_memory_and_time(scene):
    with (to_binary(scene) / "points3D.bin").open("wb") as file:
        file.write((210_000_000).to_bytes(8, "little"))
        file.truncate(2**34)  # sparse

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    fail("train", scene, says=["points3D.bin", "over the limit"], preexec_fn=cap)


@pytest.fixture(scope="module")
def whole_run(tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / "splat.ply"
    train(tiny, path, num_iters=SIGNALLED_STEPS)
    return path


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_resumed_run_is_the_same(tiny, whole_run, tmp_path, number):
    with start("train", tiny, "-n", SIGNALLED_STEPS, "--max-gaussians", 900, cwd=tmp_path) as process:
        read_until(process, "Step 20:")
        process.send_signal(number)
        log = process.communicate()[0]
    assert process.returncode == 128 + number and "Traceback" not in log and "Wrote splat.ply" in log
    assert 20 <= checkpoint.read_header(tmp_path / "splat.ckpt").step < SIGNALLED_STEPS
    succeed("train", tiny, "--resume", "splat.ckpt", cwd=tmp_path)
    assert (tmp_path / "splat.ply").read_bytes() == whole_run.read_bytes()


SLOW_DISK = "import os, time; os.fsync = lambda _: print('Syncing', flush=True) or time.sleep(99)"


def test_a_second_signal_exits_at_once_and_leaves_earlier_files_whole(tiny, tmp_path):
    train(tiny, tmp_path / "splat.ply")
    before = listing(tmp_path)
    with start("train", tiny, *ENDLESS, cwd=tmp_path, prelude=SLOW_DISK) as process:
        for line in ("Step", "Syncing"):
            read_until(process, line)
            process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert listing(tmp_path) == before


SLOW_COMPILER = (
    "import os, time, splattrain.backends.cpu.pool as pool; "  # a signal in the middle of a print would say nothing
    "pool.Pool.run = lambda *_: os.write(1, b'Compiling\\n') and time.sleep(99)"
)


def test_a_signal_before_the_first_step_exits_at_once_and_writes_nothing(tiny, tmp_path):
    train(tiny, tmp_path / "splat.ply")
    before = listing(tmp_path)
    with start("train", tiny, *ENDLESS, cwd=tmp_path, prelude=SLOW_COMPILER) as process:
        read_until(process, "Compiling")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130 and "nothing was written" in process.stdout.read()
    assert listing(tmp_path) == before


def test_a_signal_while_the_program_is_being_imported():
    code = (
        "import signal, sys; "
        "sys.addaudithook(lambda name, args: name == 'import' and args[0] in ('numpy', 'typer', 'psutil') "
        "and signal.raise_signal(signal.SIGINT)); "
        "import splattrain.cli.main as m; m.main()"
    )
    done = run("-c", code, "--help", program=[sys.executable])
    assert (done.returncode, done.stderr) == (130, "")


def test_a_second_live_run_on_one_output_is_refused(tiny, tmp_path):
    with start("train", tiny, *ENDLESS, "-o", "a.ply", cwd=tmp_path) as process:
        try:
            read_until(process, "Step")
            fail("train", tiny, "-n", 5, "-o", "a.spz", says=["Another run", "a.ckpt", "-o"], cwd=tmp_path)
            assert train(tiny, tmp_path / "b.ply", num_iters=5)[0].finished
        finally:
            process.kill()
    assert train(tiny, tmp_path / "a.ply", num_iters=5)[0].finished
    assert not list(tmp_path.glob(".*"))


def test_resume_without_an_output_leaves_another_run_where_it_is(tiny, tmp_path):
    stopped_at(20, tiny, tmp_path / "run2/a.spz")
    train(tiny, tmp_path / "splat.ply", seed=1)
    other = {name: (tmp_path / name).read_bytes() for name in ("splat.ply", "splat.ckpt")}
    assert "writes run2/a.spz" in succeed("train", tiny, "--resume", "run2/a.ckpt", cwd=tmp_path)
    assert checkpoint.read_header(tmp_path / "run2/a.ckpt").step == 60
    assert {name: (tmp_path / name).read_bytes() for name in other} == other


def test_flags_that_have_no_effect_say_so(tiny, tmp_path):
    stopped_at(50, tiny, tmp_path / "splat.ply")
    flags = ["--resume", "splat.ckpt", "--init", "x.ply", "--port", 1, "-d", 0.5, "-r", 99, "--invert-masks"]
    done = run("train", tiny, *flags, "--mask-mode", "empty", cwd=tmp_path)
    assert done.returncode == 0
    for text in (
        "--init x.ply has no",
        "--port have no",
        "-d 0.5 is taken",
        "-r 99 is taken",
        "--invert-masks has no",
        "--mask-mode has no",
    ):
        assert text in done.stderr


def test_kill_9_at_random_moments(tiny, tmp_path):
    train(tiny, tmp_path / "splat.ply", num_iters=20)
    moments, steps = random.Random(0), [20]
    for _ in range(5):  # the process spends most of its time writing
        with start(
            "train", tiny, *ENDLESS, "--resume", "splat.ckpt", "--checkpoint-every", 1e-9, "-s", 1, cwd=tmp_path
        ) as process:
            for _ in range(2):  # the first may come before any new checkpoint
                read_until(process, "Step")
            time.sleep(moments.uniform(0, 0.1))
            process.kill()
        header = checkpoint.read_header(tmp_path / "splat.ckpt")
        assert len(list(checkpoint.read_tables(tmp_path / "splat.ckpt", header))) == 5
        assert all(len(load_splat(path)) for path in tmp_path.glob("*.ply"))
        steps.append(header.step)
    assert steps == sorted(set(steps))


def test_a_real_write_failure_keeps_the_previous_files(tiny, tmp_path):
    train(tiny, tmp_path / "splat.ply")
    before = (tmp_path / "splat.ply").read_bytes(), (tmp_path / "splat.ckpt").read_bytes()
    fail(
        "train",
        tiny,
        "-n",
        10,
        says=["Cannot write splat.ckpt"],
        cwd=tmp_path,
        prelude="import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))",
    )
    assert ((tmp_path / "splat.ply").read_bytes(), (tmp_path / "splat.ckpt").read_bytes()) == before


def test_a_closed_pipe_does_not_end_the_run(tiny, tmp_path):
    with start("train", tiny, "-n", 200, cwd=tmp_path, program=NEW_INTERPRETER) as process:
        read_until(process, "Using CPU")
        process.stdout.close()
        assert process.wait() == 0
    assert checkpoint.read_header(tmp_path / "splat.ckpt").step == 200

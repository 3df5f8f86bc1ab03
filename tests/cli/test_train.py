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
from splattrain.training import checkpoint
from tests.support.runs import PROGRAM, environment, fail, read_until, start, succeed, train
from tests.support.scenes import CAMERAS, edit, to_binary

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
        "--keep-crs",
        "--config",
        "fast",
        "-o",
        tmp_path / "new/a.spz",
    )
    assert re.search(r"^0003.png validation loss: 0\.\d+$", log, re.MULTILINE)
    config = checkpoint_config(tmp_path / "new/a.ckpt")
    assert (config.num_iters, config.background, config.ssim_weight, config.keep_crs) == (10, (1, 1, 1), 0.5, True)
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
        (["-o", "file/splat.ply"], ["Cannot write file/splat.ply", "-o"]),
        (["-o", "splat.obj"], ["splat.obj", ".ply"]),
        (["--resume", "file"], ["file is damaged"]),
        (["--init", "none.ply"], ["none.ply", "No such file"]),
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


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_resumed_run_is_the_same(tiny, tmp_path, number):
    with start("train", tiny, "-n", 1200, "--max-gaussians", 900, cwd=tmp_path) as process:
        read_until(process, "Step 20:")
        process.send_signal(number)
        log = process.communicate()[0]
    assert process.returncode == 128 + number and "Traceback" not in log and "Wrote splat.ply" in log
    assert 20 <= checkpoint.read_header(tmp_path / "splat.ckpt").step < 1200
    succeed("train", tiny, "--resume", "splat.ckpt", cwd=tmp_path)
    train(tiny, tmp_path / "whole.ply", num_iters=1200)
    assert (tmp_path / "splat.ply").read_bytes() == (tmp_path / "whole.ply").read_bytes()


SLOW_DISK = (
    "import os, time; os.fsync = lambda _: print('Syncing', flush=True) or time.sleep(99); "
    "import splattrain.cli.main as m; m.main()"
)


def test_a_second_signal_exits_at_once_and_leaves_earlier_files_whole(tiny, tmp_path):
    train(tiny, tmp_path / "splat.ply")
    before = listing(tmp_path)
    with start("train", tiny, *ENDLESS, cwd=tmp_path, program=[sys.executable, "-c", SLOW_DISK]) as process:
        for line in ("Step", "Syncing"):
            read_until(process, line)
            process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert listing(tmp_path) == before


def test_kill_9_at_random_moments(tiny, tmp_path):
    train(tiny, tmp_path / "splat.ply", num_iters=20)
    moments, steps = random.Random(0), [20]
    for _ in range(5):  # the process spends most of its time writing
        with start(
            "train", tiny, *ENDLESS, "--resume", "splat.ckpt", "--checkpoint-every", 1e-9, "-s", 1, cwd=tmp_path
        ) as process:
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
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    assert ((tmp_path / "splat.ply").read_bytes(), (tmp_path / "splat.ckpt").read_bytes()) == before


def test_a_closed_pipe_does_not_end_the_run(tiny, tmp_path):
    with start("train", tiny, "-n", 200, cwd=tmp_path) as process:
        read_until(process, "Using CPU")
        process.stdout.close()
        assert process.wait() == 0
    assert checkpoint.read_header(tmp_path / "splat.ckpt").step == 200

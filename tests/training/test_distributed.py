"""Real processes under torchrun, on loopback."""

import contextlib
import json
import re
import shutil
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
import torch

from splattrain import SplatTrainError, load_splat
from splattrain.cli.flags import flag_of
from splattrain.training.output import checkpoint
from splattrain.training.output.block_checkpoint import read_any_header
from splattrain.training.parallel import distributed
from tests.support import shaky
from tests.support.runs import PROGRAM, psnr, read_until, start, succeed, train
from tests.support.scenes import save
from tests.support.torchrun import LOOPBACK, free_port, torchrun

pytestmark = pytest.mark.slow

ENDLESS = ("-n", 1_000_000, "--max-gaussians", 900)


@pytest.fixture
def launch():
    """Starts processes, and kills whatever is left of them afterwards."""
    started = []

    def begin(*arguments, program, **variables):
        started.append(start(*arguments, program=program, env=LOOPBACK | variables))
        return started[-1]

    yield begin
    for process in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
        process.kill()
        process.communicate()


def ranks(launch, *commands):
    """One process for each command, without torchrun, which would end the others on its own."""
    common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": str(len(commands))}
    return [
        launch("train", *command, program=PROGRAM, RANK=str(rank), LOCAL_RANK=str(rank), **common)
        for rank, command in enumerate(commands)
    ]


def test_replicas_stay_identical_and_gradients_are_summed(tiny, tmp_path):
    script = Path(__file__).parents[1] / "support" / "replicas.py"
    scenes = (tiny, shaky.write_scene_for_every_term(tmp_path))
    log = succeed(script, *scenes, program=torchrun(2), env=LOOPBACK | {"PYTHONPATH": str(script.parents[2])})
    first, second = json.loads(log.splitlines()[-1])
    assert not set(first["photos"]) & set(second["photos"]) and len(first["photos"]) == len(second["photos"]) == 5
    assert first["digests"] == second["digests"]
    assert {"poses", "exposure", "passers-by", "depth", "sky", "free space"} < set(first["terms"])
    assert first["photos with a fit"] == 10
    assert len(set(first["digests"]["cpu"])) > 3
    assert first["digests"]["cpu"] == first["digests"]["cpu, packed"]
    assert set(first["digests"]["with a loss"]).isdisjoint(first["digests"]["cpu"])  # though only rank 1's gives any
    assert first["sum error"] < 1e-6 and first["packed share"] < 0.7

    assert first["non-finite"] == second["non-finite"]
    for states in first["non-finite"].values():
        step_counts, digests = zip(*states, strict=True)
        assert step_counts == (1, 2, 3, 3)
        assert len(set(digests)) == 3 and digests[2] == digests[3]

    assert first["errors"] == [None, ["a", False], ["rank 1: b", False], ["rank 0: a", True]]
    assert second["errors"] == [None, ["a", False], ["rank 1: b", True], ["rank 1: b", True]]


def test_one_node_trains_as_well_as_one_process(tiny, tmp_path):
    arguments = ("-n", 300, "--max-gaussians", 900, "--eval", "-o", tmp_path / "splat.ply")
    log = succeed("-m", "splattrain", "train", tiny, *arguments, program=torchrun(2), env=LOOPBACK)
    assert log.count("Using CPU") == log.count("Step 300:") == log.count(f"Wrote {tmp_path}/splat.ply\n") == 1
    header = checkpoint.read_header(tmp_path / "splat.ckpt")
    assert (header.step, header.dense_steps) == (300, 150)
    assert float(re.search(r"PSNR (\S+)", log)[1]) > psnr(train(tiny, num_iters=300, eval=True)[0]) - 1.5


def test_two_nodes_stop_on_a_signal_and_resume_under_other_counts(tiny, tmp_path, launch):
    def nodes(*arguments, each=1):
        port = free_port()
        return [
            launch(
                "-m",
                "splattrain",
                "train",
                tiny,
                "-o",
                tmp_path / f"{node}/splat.ply",
                *(str(a).format(node) for a in arguments),
                program=torchrun(each, port, node),
            )
            for node in (0, 1)
        ]

    leader, other = nodes(*ENDLESS)
    read_until(leader, "Step 100")
    other.send_signal(signal.SIGTERM)
    logs = [process.communicate(timeout=120)[0] for process in (leader, other)]
    assert logs[0].count("Wrote") == 4 and "Wrote" not in logs[1] and "Step" not in logs[1]
    assert not (tmp_path / "1").exists()
    step = checkpoint.read_header(tmp_path / "0/splat.ckpt").step
    assert f"Stopped at step {step}" in logs[0]

    train(tiny, tmp_path / "0/splat.ply", resume=tmp_path / "0/splat.ckpt", num_iters=step + 11)
    resumed = nodes("--resume", tmp_path / "{}/splat.ckpt", "-n", step + 50, each=2)
    logs = [process.communicate(timeout=300)[0] for process in resumed]
    assert [process.returncode for process in resumed] == [0, 0], logs
    assert f"at step {step + 11}" in logs[0] and "each of 4 processes" in logs[0]
    assert checkpoint.read_header(tmp_path / "0/splat.ckpt").step == step + 50


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_rank_that_dies_or_hangs_ends_the_job(tiny, tmp_path, launch, how):
    command = (tiny, *ENDLESS, "-o", tmp_path / "splat.ply", "--rank-timeout", 20, "--checkpoint-every", 0.2)
    leader, other = ranks(launch, command, command)
    read_until(leader, "Wrote")
    other.send_signal(how)
    log = leader.communicate(timeout=60)[0]
    assert leader.returncode == 1 and re.search("Error: .*Lost contact", log) and "Traceback" not in log
    header = checkpoint.read_header(tmp_path / "splat.ckpt")
    assert len(list(checkpoint.read_tables(tmp_path / "splat.ckpt", header))) == 5
    assert len(load_splat(tmp_path / "splat.ply")) == header.count


@pytest.mark.parametrize(
    ("fault", "says"), [("photo", "Error: rank 1: .*0002.png is 9x36"), ("missing", "Error: .*Rank 1 has other photos")]
)
def test_bad_input_on_one_rank(tiny, scene, tmp_path, launch, fault, says):
    save(scene / "images/0002.png", np.zeros((36, 9), np.uint8)) if fault == "photo" else shutil.move(
        scene / "images/0002.png", tmp_path
    )
    processes = ranks(launch, *((folder, *ENDLESS, "-o", tmp_path / "splat.ply") for folder in (tiny, scene)))
    logs = [process.communicate(timeout=120)[0] for process in processes]
    assert [process.returncode for process in processes] == [1, 1]
    assert re.search(says, logs[0])
    assert not any("Traceback" in log for log in logs)
    if fault == "photo":  # which only rank 1 can have met
        assert re.search(says, logs[1])


def test_blocks_on_two_disks_survive_a_crash_and_give_the_bytes_of_one_process(tiny, tmp_path, launch):
    """Each process has a folder of its own, as on two machines."""
    settings = {"blocks": 3, "num_iters": 400, "max_gaussians": 400, "sh_degree": 0}
    flags = [word for name, value in settings.items() for word in (flag_of(name), value)]

    def both(*arguments):
        return ranks(launch, *((tiny, *arguments, "-o", tmp_path / f"{rank}/a.ply") for rank in (0, 1)))

    leader, other = both(*flags, "--checkpoint-every", 0.05)
    while not list(tmp_path.glob("1/a.blocks/block-*.ckpt")):
        assert leader.stdout.readline()
    other.kill()
    log = leader.communicate(timeout=60)[0]
    assert leader.returncode == 1 and re.search("Error: .*Lost contact", log) and "Traceback" not in log
    (begun,) = tmp_path.glob("1/a.blocks/block-*.ckpt")
    assert checkpoint.read_header(begun).step < 400

    resumed = both("--resume", tmp_path / "0/a.ckpt")
    logs = [process.communicate(timeout=120)[0] for process in resumed]
    assert [process.returncode for process in resumed] == [0, 0], logs
    assert "Step 1600: " in logs[0] and logs[0].count("Block ") in (2, 3) and not logs[1].strip()
    assert checkpoint.read_header(begun).step == 400 and not (tmp_path / "0/a.blocks" / begun.name).exists()
    train(tiny, tmp_path / "alone.ply", **settings)
    assert (tmp_path / "0/a.ply").read_bytes() == (tmp_path / "alone.ply").read_bytes()


def test_a_signal_to_one_process_stops_all_blocks_and_saves_them(tiny, tmp_path, launch):
    command = (tiny, "--blocks", 2, "-n", 600, "--max-gaussians", 400, "-o", tmp_path / "a.ply")
    leader, other = ranks(launch, (*command, "--view", "--port", 0), command)
    read_until(leader, "Block ")
    read_until(leader, "Block ")
    while int(re.match(r"Step (\d+)", read_until(leader, "Step "))[1]) < 680:
        pass
    other.send_signal(signal.SIGTERM)
    log = leader.communicate(timeout=60)[0]
    assert (leader.returncode, other.wait(60)) == (143, 143), log
    header = read_any_header(tmp_path / "a.ckpt")
    assert f"Stopped at step {header.step}" in log and len(load_splat(tmp_path / "a.ply")) > 200
    steps = [checkpoint.read_header(path).step for path in tmp_path.glob("a.blocks/*.ckpt")]
    assert sum(steps) == header.step < header.total_steps


NCCL_FAULT = """NCCL error in: NCCLUtils.cpp:77, invalid usage (run with NCCL_DEBUG=WARN for details), NCCL version 2
ncclInvalidUsage: This usually reflects invalid usage of NCCL library.
Last error:
Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000
Exception raised from create at NCCLUtils.cpp:77 (most recent call first):
frame #0: c10::Error::Error"""


@pytest.fixture
def mocked_dist(monkeypatch):
    """torch.distributed for a job of one process, whose calls do nothing until a test makes them fail."""
    dist = mock.Mock(**{"is_initialized.return_value": False, "get_rank.return_value": 0})
    dist.get_world_size.return_value = 1
    monkeypatch.setattr(distributed, "dist", dist)
    return dist


def test_processes_that_cannot_connect_give_the_cause_and_the_network_remedy(mocked_dist):
    mocked_dist.init_process_group.side_effect = RuntimeError("Gloo connectFullMesh failed\nConnection refused")
    with pytest.raises(distributed.GroupError, match=r"cannot connect: Gloo.*Connection refused.*GLOO_SOCKET_IFNAME"):
        distributed.DistributedGroup(5)


def test_nccl_fails_at_start_up_with_its_last_line_and_its_own_remedy(mocked_dist, monkeypatch):
    def all_reduce(tensor, group):
        if group is not None:
            raise RuntimeError(NCCL_FAULT)

    plain_zeros = torch.zeros
    monkeypatch.setattr(torch, "zeros", lambda *shape, device=None, **options: plain_zeros(*shape, **options))
    mocked_dist.all_reduce = all_reduce
    with pytest.raises(distributed.GroupError, match=r"Duplicate GPU.*GPU of its own.*--ipc=host") as caught:
        distributed.DistributedGroup(5).use_device(torch.device("cuda", 0))
    assert "frame #0" not in str(caught.value)


def test_lost_contact_gives_the_cause_and_does_not_hide_a_fault_of_its_own(mocked_dist):
    def work():
        raise SplatTrainError("gsplat does not compile")

    group = distributed.DistributedGroup(5)
    mocked_dist.all_reduce.side_effect = RuntimeError("Read error\nConnection reset by peer")
    with pytest.raises(distributed.GroupError, match=r"Lost contact.*reset by peer.*--resume"):
        group.run_on_all_ranks(lambda: None)
    with pytest.raises(SplatTrainError, match="gsplat does not compile"):
        group.run_on_all_ranks(work)

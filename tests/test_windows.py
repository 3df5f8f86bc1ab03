"""What differs on Windows. Elsewhere, these tests pretend to be there."""

import os
import shlex
import signal
import subprocess
import sys
import threading

import pytest

from splattrain import SplatTrainError
from splattrain.backends.gpu import devices
from splattrain.cli import signals
from splattrain.support import files
from splattrain.support.shell import command_line, install_extras
from splattrain.support.transaction import Transaction
from splattrain.training.parallel import distributed

IS_WINDOWS = sys.platform == "win32"
WORDS = [r"C:\scans\garden.ply", r"C:\My scans\it's (1) & 2.ply", "a^b,c;d.ply", ".[sfm,video]"]
SHARING_VIOLATION = 32


def test_a_printed_command_has_the_quotes_of_the_system(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    assert shlex.split(command_line(*WORDS)) == WORDS and install_extras("sfm") == "pip install '.[sfm]'"
    monkeypatch.setattr(sys, "platform", "win32")
    assert command_line(*WORDS[:2]) == f'{WORDS[0]} "{WORDS[1]}"' and install_extras("sfm") == "pip install .[sfm]"


def test_this_systems_shell_reads_a_printed_command_back():
    line = command_line(sys.executable, "-c", "import sys; print(*sys.argv[1:], sep=chr(10))", *WORDS)
    assert subprocess.check_output(line, shell=True, text=True).splitlines() == WORDS


def test_the_remedies_for_a_gpu_are_those_that_work_on_windows(monkeypatch):
    monkeypatch.setattr(
        devices.metadata, "requires", lambda _: ["filelock", 'triton==3.6.0; platform_system == "Linux"']
    )
    monkeypatch.setattr(devices, "gsplat_fault", lambda: "gsplat is not installed")
    monkeypatch.setattr(sys, "platform", "win32")
    assert devices.triton_remedy().endswith('pip install "triton-windows==3.6.*"')
    with pytest.raises(SplatTrainError, match="--rasterizer triton") as caught:
        devices.require_gsplat()
    assert "[cuda]" not in str(caught.value)
    assert ".sh" not in devices.rebuild_remedy(devices.Gpu("Card", "sm_89", 32, 2**33))


@pytest.fixture
def held(tmp_path, monkeypatch):
    """An open file, which only Windows would by itself refuse to replace or move."""
    path = tmp_path / "splat.ply"
    path.write_bytes(b"old")
    plain_replace = os.replace

    def replace(source, target):
        if path in (source, target) and not file.closed:
            error = PermissionError(13, "Access is denied")
            error.winerror = SHARING_VIOLATION
            raise error
        plain_replace(source, target)

    if not IS_WINDOWS:
        monkeypatch.setattr(os, "replace", replace)
    with path.open("rb") as file:
        yield path, file


def write(path, moves=None):
    with Transaction() as transaction:
        with transaction.create(path) as file:
            file.write(b"new")
        transaction.commit(moves or {}, [])


def test_a_file_that_is_open_for_a_moment_is_replaced(held):
    path, file = held
    threading.Timer(0.1, file.close).start()
    write(path)
    assert path.read_bytes() == b"new"


@pytest.mark.parametrize("is_set_aside", [False, True])
def test_a_file_that_stays_open_is_named_and_left_as_it_is(held, monkeypatch, is_set_aside):
    monkeypatch.setattr(files, "_PAUSES", [0])
    path, _ = held
    with pytest.raises(SplatTrainError, match=r"splat\.ply: another program has it open.*Close that program"):
        write(path, {path: path.with_name("earlier.ply")} if is_set_aside else None)
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]


def test_ctrl_break_is_handled_like_ctrl_c(monkeypatch):
    handlers = {}
    monkeypatch.setattr(signal, "SIGBREAK", 21, raising=False)
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    signals.exit_on_signals()
    assert handlers[signal.SIGBREAK] is handlers[signal.SIGINT]


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "nccl"), (False, "gloo")])
def test_gpus_exchange_through_gloo_where_there_is_no_nccl(monkeypatch, has_nccl, backend):
    monkeypatch.setattr(distributed.dist, "is_nccl_available", lambda: has_nccl)
    assert distributed._gpu_backend() == backend

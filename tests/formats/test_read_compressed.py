"""What is checked before a compressed splat is expanded, and what its reader leaves alone."""

import gzip
import json
import os
import resource
import shutil
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from splattrain import Gaussians, SplatTrainError, limits, load_splat, save_splat
from tests.support.runs import fail, run

COUNT = 100
SPZ_COUNT_OFFSET = 8


def write(path):
    save_splat(Gaussians(np.random.default_rng(0).normal(size=(COUNT, 59)).astype(np.float32)), path)
    return path


def with_count(spz, count):
    changed = bytearray(spz)
    struct.pack_into("<I", changed, SPZ_COUNT_OFFSET, count)
    return bytes(changed)


def refused_unexpanded(path, says, monkeypatch):
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: pytest.fail("the file was expanded"))
    with pytest.raises(SplatTrainError, match=f"{path.name}.*{says}"):
        load_splat(path)


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda plain: with_count(plain, limits.GAUSSIANS + 1), "over the limit"),
        (lambda plain: with_count(plain, COUNT + 1), "more than it holds"),
        (lambda plain: plain + bytes(2**25), "expands far past"),
        (lambda plain: plain[:9], "damaged"),
        (lambda plain: plain[1:], "not an SPZ file"),
    ],
)
def test_a_gzip_spz_must_match_its_header(tmp_path, monkeypatch, damage, says):
    path = write(tmp_path / "a.spz")
    path.write_bytes(gzip.compress(damage(gzip.decompress(path.read_bytes()))))
    refused_unexpanded(path, says, monkeypatch)


@pytest.mark.parametrize(
    ("count", "stream_bytes", "says"),
    [
        (limits.GAUSSIANS + 1, 20, "over the limit"),
        (2, 20, "more than it holds"),
        (10**8, 20 * 10**8, "more than it holds"),
    ],
)
def test_an_spz_of_version_4_must_match_its_header(tmp_path, monkeypatch, count, stream_bytes, says):
    header = struct.pack("<4sIIBBBBI12x", b"NGSP", 4, count, 0, 12, 0, 1, 32)
    (path := tmp_path / "a.spz").write_bytes(header + struct.pack("<QQ", 8, stream_bytes) + bytes(8))
    refused_unexpanded(path, says, monkeypatch)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"version": 3}, "version 3.*--sog-version 2"),
        ({"count": limits.GAUSSIANS + 1}, "over the limit"),
        ({"count": 20_000_000}, "more than it holds"),
        ({"count": -1}, "damaged"),
        ({"means": None}, "damaged"),
        ({"padding": " " * 2**25}, "expands far past"),
    ],
)
def test_a_sog_must_match_its_meta_json(tmp_path, monkeypatch, change, says):
    with zipfile.ZipFile(write(path := tmp_path / "a.sog")) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts["meta.json"] = json.dumps(json.loads(parts["meta.json"]) | change)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    refused_unexpanded(path, says, monkeypatch)


@pytest.mark.skipif(not shutil.which("splat-transform"), reason="needs npm install -g @playcanvas/splat-transform")
@pytest.mark.parametrize(("ending", "version"), [("spz", 3), ("spz", 4), ("sog", 2)])
def test_playcanvas_files_pass_the_checks(tmp_path, ending, version):
    source, path = write(tmp_path / "a.ply"), tmp_path / f"a.{ending}"
    command = ["splat-transform", "-g", "cpu", f"--{ending}-version", str(version), source, path]
    subprocess.run(command, check=True, capture_output=True)
    assert len(load_splat(path)) == COUNT


@pytest.mark.parametrize("entry", [None, "", "."])
def test_the_reader_imports_nothing_from_the_working_folder(tmp_path, monkeypatch, entry):
    write(tmp_path / "a.spz")
    for module in ("gaussforge", "splattrain", "sitecustomize"):
        (tmp_path / f"{module}.py").write_text("open('imported', 'w')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    if entry is not None:
        monkeypatch.setenv("PYTHONPATH", entry + os.pathsep + sys.prefix)
    assert len(load_splat("a.spz")) == COUNT
    assert not Path("imported").exists()


def test_a_full_temporary_folder_is_not_blamed_on_the_file(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    (scratch := tmp_path / "scratch").mkdir()
    command = ("export", write(tmp_path / "a.spz"), tmp_path / "a.ply")
    says = [f"temporary folder {scratch}", "Free some space"]
    fail(*command, env={"TMPDIR": str(scratch)}, preexec_fn=limit_files, says=says)


def test_a_killed_reader_leaves_no_expanded_file(tmp_path):
    killed_once_expanded = """
import os, signal, sys, plyfile, splattrain
plyfile.PlyData.read = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
splattrain.load_splat(sys.argv[1])
"""
    (scratch := tmp_path / "scratch").mkdir()
    program = [sys.executable, "-c", killed_once_expanded]
    assert run(write(tmp_path / "a.spz"), program=program, env={"TMPDIR": str(scratch)}).returncode == -9
    assert not os.listdir(scratch)

"""A GPU's back end is opened beside the rest of set-up. The CPU's stands for it here."""

import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from splattrain import Config, SplatTrainError
from splattrain.backends.cpu.backend import cpu_backend
from splattrain.backends.memory_use import FUSED_KERNELS
from splattrain.backends.select import Outline
from splattrain.training.parallel.process_group import ProcessGroup
from splattrain.training.start import opening
from tests.support.runs import TIMEOUT, messages_in, warnings_in


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    monkeypatch.setattr(opening, "parse_device", lambda *_: torch.device("cuda", 0))
    monkeypatch.setattr(opening, "gpu_outline", lambda *_: Outline("CUDA", "Card", 16, FUSED_KERNELS))


def triton_backend(*_):
    return dataclasses.replace(cpu_backend(), path="Triton", path_reason="as asked")


class Pair(ProcessGroup):
    """The other process differs only in its path."""

    world_size = 2

    def __init__(self, other_path):
        self._other_path = other_path

    def gather(self, value):
        return [value, [self._other_path, "since it is ready"] if value[0] == "Triton" else value]


def opened(opener, config, group):
    events = []
    under_way = opening.Opening(opener, config, group, events.append)
    with ThreadPoolExecutor(1) as pool:
        under_way.begin(pool)
        under_way.finish()
    return events


def test_set_up_goes_on_while_the_kernels_compile_and_only_the_main_thread_emits():
    may_finish = threading.Event()
    events = []
    emitting_threads = set()

    def slow(_device, _options, warn):
        warn("slower than it might be")
        assert may_finish.wait(TIMEOUT)
        return triton_backend()

    def emit(event):
        events.append(event)
        emitting_threads.add(threading.current_thread())

    under_way = opening.Opening(slow, Config(), ProcessGroup(), emit)
    with ThreadPoolExecutor(1) as pool:
        under_way.begin(pool)
        under_way.raise_if_failed()
        said_meanwhile = messages_in(events)
        may_finish.set()
        assert under_way.finish().path == "Triton"
    assert "Using CUDA" in said_meanwhile and "compiles" in said_meanwhile and "Rasterizer" not in said_meanwhile
    assert "Rasterizer: Triton, as asked" in messages_in(events) and "slower" in warnings_in(events)
    assert emitting_threads == {threading.current_thread()}


def test_a_gpu_that_fails_its_check_is_known_before_the_photos_have_loaded():
    def broken(*_):
        raise SplatTrainError("Cannot use Card")

    under_way = opening.Opening(broken, Config(), ProcessGroup(), lambda _event: None)
    with ThreadPoolExecutor(1) as pool:
        under_way.begin(pool)
    with pytest.raises(SplatTrainError, match="Cannot use Card"):
        under_way.raise_if_failed()


def test_the_check_is_told_what_the_run_uses():
    asked = []

    def noting(_device, options, _warn):
        asked.append((options.with_exposure, options.in_halves, options.hidden_transmittance))
        return triton_backend()

    opened(noting, Config(), ProcessGroup())
    opened(noting, Config().replace(exposure=False, recipe={"hidden_transmittance": 0.3}), Pair("Triton"))
    assert asked == [(True, False, Config().recipe.hidden_transmittance), (False, True, 0.3)]


def test_processes_that_take_different_paths_are_pointed_out():
    assert not warnings_in(opened(triton_backend, Config(), Pair("Triton")))
    warning = warnings_in(opened(triton_backend, Config(), Pair("gsplat's blend")))
    assert "Rank 1 trains with gsplat's blend" in warning and "--rasterizer" in warning

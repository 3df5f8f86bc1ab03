"""The pretend CUDA device refuses what CUDA refuses, allows what it allows, and sees where the host waits."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.support.gpu_paths import NEEDS_PTX

pytest.importorskip("triton")
pytest.importorskip("gsplat")
from splattrain.backends.gpu.triton.loss import triton_loss
from splattrain.backends.photometric import LossWeights
from splattrain.photo import Photo
from tests.support.strict_device import GPU, BrokenRule, WaitKind, installed

pytestmark = NEEDS_PTX


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def loss_of_a_photo_on_the_host(values):
    photo = Photo(torch.zeros(3, 1, 1, dtype=torch.uint8))
    triton_loss(values.view(3, 1, 1), photo, (0, 0, 0), LossWeights(0.2))


def fused_adam_with_a_moment_on_the_host(values):
    values.grad = torch.ones_like(values)
    optimizer = torch.optim.Adam([values], fused=True)
    optimizer.state[values]["exp_avg"] = torch.zeros(3)
    optimizer.step()


MISTAKES = {
    "mixed operands": (lambda values: values + torch.ones(3), "same device"),
    "a view of a result": (lambda values: (2 * values)[1:] + torch.ones(2), "same device"),
    "in another thread": (lambda values: in_another_thread(lambda: values + torch.ones(3)), "same device"),
    "a host scalar in a stack": (lambda values: torch.stack([values.sum(), torch.ones(())]), "same device"),
    "a host scalar changed in place": (lambda values: torch.ones(()).add_(values.sum()), "same device"),
    "host values by an index": (lambda values: values.__setitem__([0, 1], torch.ones(2)), "same device"),
    "a device index into the host": (lambda values: torch.ones(3)[values > 0], "indices should be"),
    "NumPy": (np.asarray, "to numpy"),
    "a host generator": (lambda _: torch.rand(3, device=GPU, generator=torch.Generator()), "generator"),
    "pinning": (lambda values: values.pin_memory(), "can be pinned"),
    "a product of integers": (lambda values: values.long() @ values.long(), "not implemented"),
    "smooth resizing of bytes": (
        lambda values: torch.nn.functional.interpolate(values.byte().view(1, 1, 1, 3), (2, 6), mode="bilinear"),
        "not implemented",
    ),
    "a Triton kernel": (loss_of_a_photo_on_the_host, "loss_forward was given a tensor that is on the host"),
    "a fused Adam": (fused_adam_with_a_moment_on_the_host, "fused Adam was given"),
}


@pytest.mark.parametrize(("mistake", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_broken_rule_raises_and_is_reported_even_if_it_is_caught(mistake, words):
    with (
        pytest.raises(BrokenRule, match=words),
        installed(),
        pytest.raises((RuntimeError, TypeError, ValueError), match=words),
    ):
        mistake(torch.ones(3, device=GPU))


def test_what_cuda_allows_is_allowed():
    on_host = torch.arange(3.0)
    with installed():
        values = on_host.to(GPU)
        values += torch.tensor(1.0)
        picked = values[torch.tensor([2, 0])]
        assert picked.device == GPU and picked.is_cuda
        assert picked.cpu().numpy().tolist() == [3, 1]
    assert on_host.tolist() == [0, 1, 2]


def test_memory_holds_junk_until_it_is_written_and_waited_for():
    with installed():
        assert torch.empty(3, device=GPU).isnan().all()
        on_host = torch.ones(3, device=GPU).to("cpu", non_blocking=True)
        copied = torch.cuda.Event()
        copied.record()
        assert on_host.isnan().all()
        copied.synchronize()
        assert on_host.tolist() == [1, 1, 1]


DRAINING = {
    "item": lambda values: values.sum().item(),
    "tolist": lambda values: values.tolist(),
    "a mask": lambda values: values[values > 0],
    "nonzero": lambda values: values.nonzero(),
    "inverse": lambda values: values.inverse(),
    "a download": lambda values: values.cpu(),
    "an upload": lambda _: torch.ones(3).to(GPU),
    "a tensor from a list": lambda _: torch.tensor([1, 2], device=GPU),
}


@pytest.mark.parametrize("operation", DRAINING.values(), ids=DRAINING)
def test_the_ledger_sees_the_host_wait(operation):
    with installed() as ledger:
        values = torch.eye(3, device=GPU)
        with ledger.counting_a_step():
            operation(values)
    assert {wait.kind for wait in ledger.steps[0].waits} == {WaitKind.QUEUE}


def test_the_ledger_counts_launches_but_not_views_or_the_hosts_work():
    with installed() as ledger, ledger.counting_a_step():
        values = torch.arange(4.0).exp().pin_memory().to(GPU, non_blocking=True)
        values.view(2, 2).T.sin().sin()
    (step,) = ledger.steps
    assert step.launches == {"upload": 1, "sin": 2}
    assert step.pinned_allocations == 1 and not step.waits


def test_the_peak_counts_each_storage_on_the_device_once_and_until_it_is_freed():
    with installed() as ledger:
        kept = torch.zeros(100, device=GPU)
        views = [kept[:10], kept.view(10, 10).add_(1), torch.ones(5000).sum()]
        for _ in range(3):
            torch.ones(1000, dtype=torch.int16).to(GPU)
    assert ledger.memory.peak == 400 + 2000 and views[0].any()

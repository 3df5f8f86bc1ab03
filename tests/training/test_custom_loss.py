"""A user's loss gets the gradients of float64 autograd on every back end, and a run keeps to it."""

from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

import splattrain
from splattrain import Config, SplatTrainError
from splattrain.backends import reference, selfcheck
from splattrain.backends.photometric import LossWeights, loss_terms
from splattrain.backends.rasterizer import BLUR, RasterSettings
from splattrain.backends.selfcheck.rasterizer import GROUPS
from splattrain.geometry.gaussians import column_count
from splattrain.geometry.splat import RenderMode
from splattrain.storage.record import read_record
from splattrain.training.custom_loss import loss_of
from splattrain.training.parallel.process_group import ProcessGroup
from splattrain.training.step import StepSettings, training_step
from splattrain.training.terms.custom_loss import CustomLossTerm
from splattrain.training.terms.term import Context, Sample
from tests.support import in_process
from tests.support.runs import stopped_at, succeed, train, warnings_in
from tests.support.steps import ADAM, random_photo

BACKGROUND = (0.2, 0.5, 0.8)
SHORT = {"num_iters": 30, "max_gaussians": 300}


def of_everything(step):
    on_render = (step.mask * (step.image - step.photo) ** 2).mean() + (step.alpha * step.depth.sin()).mean()
    on_shapes = (step.log_scales.exp().amin(1) * step.logit_opacities.sigmoid()).mean()
    on_the_rest = (step.means * step.quaternions[:, 1:]).mean() + step.sh[..., 1].square().mean()
    return on_render + on_shapes + 0.1 * on_the_rest


def exact_gradients(values, camera, photo, sh_degree):
    values = values.double().requires_grad_()
    frame = reference.render(values, RasterSettings(camera, sh_degree), BACKGROUND)
    step = SimpleNamespace(
        image=frame.colour,
        alpha=frame.alpha,
        depth=frame.depth / frame.alpha.clamp(min=1e-9),
        photo=photo.over(BACKGROUND, torch.float64),
        mask=photo.keep > 0,
        means=values[:, :3],
        log_scales=values[:, 3:6],
        quaternions=values[:, 6:10],
        logit_opacities=values[:, 10],
        sh=values[:, 11:].reshape(-1, 16, 3),
    )
    (loss_terms(frame.colour, photo, BACKGROUND).reported(LossWeights(0.2)) + of_everything(step)).backward()
    values.grad[:, column_count(sh_degree) :] = 0
    return values.grad


def test_the_gradients_are_those_of_float64_autograd(new_backend):
    values, camera = selfcheck.fixed_scene(40)
    camera = replace(camera, cx=camera.cx + 25)  # so that it misses some
    backend = new_backend("dense")
    backend.model.load(values, 3)
    group = ProcessGroup()
    context = Context(
        Config(), None, None, backend.device, group, print, pytest.fail, custom_loss=loss_of(of_everything)
    )
    sample = Sample(0, 0.0, None, camera, random_photo(camera, True, True, backend.device), BACKGROUND)
    settings = StepSettings(2, RenderMode(), None, 0.0, BLUR, True, LossWeights(0.2), ADAM)
    with mock.patch.object(backend.model, "step") as adams_step:
        training_step(backend, CustomLossTerm.create(context), group, sample, settings)

    gradients = adams_step.call_args.args[0]
    found = backend.model.gradient_rows(gradients).cpu()
    assert (gradients.seen.flatten()[:40] > 0).all()
    exact = exact_gradients(values, camera, random_photo(camera, True, True), sh_degree=2)
    for name, columns in GROUPS.items():
        assert (found[:, columns] - exact[:, columns]).norm() < 1e-3 * exact[:, columns].norm(), name


def flatten(step):
    return step.log_scales.exp().amin(1)[step.in_view].mean()


def thickness(result):
    return np.median(np.exp(result.gaussians.log_scales.min(1)))


@pytest.fixture(scope="module")
def plain(tiny):
    return train(tiny, **SHORT)[0]


@pytest.mark.parametrize("loss", [lambda _step: None, lambda step: 0 * of_everything(step)], ids=["none", "zero"])
def test_a_loss_of_nothing_gives_the_plain_run(tiny, plain, loss):
    """So a baseline and a variant differ by the loss alone."""
    np.testing.assert_array_equal(train(tiny, loss=loss, **SHORT)[0].gaussians.table, plain.gaussians.table)


def test_a_run_follows_its_loss_and_resumes_exactly_but_only_with_it(tiny, plain, tmp_path):
    whole, _ = train(tiny, loss=flatten, **SHORT)
    assert thickness(whole) < 0.8 * thickness(plain)

    stopped_at(20, tiny, tmp_path / "a.ply", loss=flatten, **SHORT)
    with pytest.raises(SplatTrainError, match="trained with the added loss flatten"):
        train(tiny, resume=tmp_path / "a.ckpt")
    assert "goes on with of_everything" in warnings_in(train(tiny, resume=tmp_path / "a.ckpt", loss=of_everything)[1])
    resumed, _ = train(tiny, tmp_path / "a.ply", resume=tmp_path / "a.ckpt", loss=flatten)
    np.testing.assert_array_equal(resumed.gaussians.table, whole.gaussians.table)

    train(tiny, tmp_path / "b.ply", resume=tmp_path / "a.ckpt")  # no step is left
    assert read_record(tmp_path / "b.ply.json").run.custom_loss == "flatten"


@pytest.mark.parametrize(
    ("loss", "words"),
    [
        (lambda step: step.alpha, r"a tensor of shape \(36, 48\)"),
        (lambda _step: 0.5, "returned 0.5"),
        (lambda step: step.image.detach().mean(), "has no gradient"),
        (lambda step: (0 * step.alpha).sqrt().mean(), "not finite in 10 of 10 steps"),
        ("flatten", "Give a function"),
    ],
)
def test_a_loss_that_cannot_train_is_refused(tiny, loss, words):
    with pytest.raises(SplatTrainError, match=words):
        train(tiny, loss=loss, num_iters=10, max_gaussians=100)


def test_a_step_whose_loss_is_not_finite_trains_without_it(tiny, plain):
    def broken_twice(step):
        return (step.image.mean() + step.means.mean()) * (torch.nan if step.number in (3, 17) else 0)

    result, events = train(tiny, loss=broken_twice, **SHORT)
    assert "not finite in 2 of 30 steps" in warnings_in(events)
    np.testing.assert_array_equal(result.gaussians.table, plain.gaussians.table)


def test_the_error_of_a_loss_reaches_its_author_and_loses_nothing(tiny, tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(tiny, tmp_path / "a.ply", loss=lambda step: flatten(step) * (1 / (step.number - 5)), **SHORT)
    assert read_record(tmp_path / "a.ply.json").run.step == 5


def test_the_command_takes_a_loss_from_a_file(tiny, tmp_path):
    (tmp_path / "idea.py").write_text("def flatten(step):\n    return step.log_scales.exp().amin(1).mean()\n")
    in_process.fail("train", tiny, "--loss", "idea.py", says=["my_loss.py:flatten"], cwd=tmp_path)
    in_process.fail("train", tiny, "--loss", "idea.py:flat", says=["no function flat"], cwd=tmp_path)
    succeed("train", tiny, "-n", 10, "--max-gaussians", 300, "--loss", "idea.py:flatten", cwd=tmp_path)
    same, _ = train(tiny, loss=lambda step: step.log_scales.exp().amin(1).mean(), num_iters=10, max_gaussians=300)
    np.testing.assert_array_equal(splattrain.load_splat(tmp_path / "splat.ply").table, same.gaussians.table)
    assert read_record(tmp_path / "splat.ply.json").run.custom_loss.startswith("idea.py:flatten (")

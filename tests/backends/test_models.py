"""Every model against torch's Adam and plain indexing."""

import dataclasses

import pytest
import torch
from scipy.spatial.transform import Rotation

from splattrain.backends import selfcheck
from splattrain.backends.model import ADAM_EPSILON, TABLES, DensifyUpdate
from splattrain.geometry.gaussians import SH
from tests.support.steps import ADAM, gradients_of, step, table

EACH_RATE = torch.tensor(ADAM.learning_rates).repeat_interleave(torch.tensor([3, 3, 4, 1, 3, 45]))
RULES = pytest.mark.parametrize("rule", ["dense", "visible"])
HALVES = pytest.mark.parametrize("in_halves", [False, True])


@HALVES
@RULES
def test_adam_rules_against_torch(new_backend, rule, in_halves):
    """A row under the visible rule is a plain Adam that steps only when the row is seen."""
    values, camera = selfcheck.fixed_scene(40)
    backend, probe = new_backend(rule), new_backend(rule)
    backend.model.load(values, 3)
    moved = [torch.zeros(59, dtype=torch.float64, requires_grad=True) for _ in values]
    adam = torch.optim.Adam(moved, lr=1, betas=ADAM.betas, eps=ADAM_EPSILON)
    sightings = torch.zeros(40)
    for index in range(5):
        shifted = dataclasses.replace(camera, cx=camera.cx + 35 * (index % 3 - 1))
        probe.model.load(table(backend, "values"), 3)
        gradients = gradients_of(probe, shifted)
        seen = gradients.seen.cpu().flatten()[:40] > 0
        sightings += seen
        rows = probe.model.gradient_rows(gradients).cpu().double()
        for row, gradient, is_seen in zip(moved, rows, seen, strict=True):
            row.grad = gradient if is_seen or rule == "dense" else None
        adam.step()
        step(backend, shifted, in_halves=in_halves)
    assert 0 < (sightings < 5).sum() < 40
    error = (table(backend, "values") - values) / EACH_RATE - torch.stack(moved).detach()
    assert error.abs().quantile(0.99) < 2e-3
    assert torch.equal(table(backend, "steps")[:, 0], sightings if rule == "visible" else torch.full((40,), 5.0))


@pytest.mark.parametrize(("rule", "columns"), [("dense", SH), ("visible", 23)])
def test_added_gradients_reach_the_rows_that_step(new_backend, rule, columns):
    values, camera = selfcheck.fixed_scene(40)
    backend = new_backend(rule)
    backend.model.load(values, 3)
    gradients = gradients_of(backend, dataclasses.replace(camera, cx=camera.cx + 35), sh_degree=1)
    expected = backend.model.gradient_rows(gradients).cpu().clone()
    seen = gradients.seen.cpu().flatten()[:40] > 0
    assert 3 < seen.sum() < 37
    added = torch.randn(40, columns, generator=torch.Generator().manual_seed(0))
    broken, untouched = seen.nonzero()[0], (~seen).nonzero()[0]
    added[broken, 4] = torch.nan
    added[untouched] = 0

    backend.model.add_gradients(gradients, added.to(backend.device))
    stepping = seen.clone() if rule == "visible" else torch.arange(40) != untouched
    added[broken] = 0
    expected[stepping, :columns] += added[stepping]
    assert torch.equal(backend.model.gradient_rows(gradients).cpu(), expected)
    assert torch.equal(gradients.seen.cpu().flatten()[:40] > 0, stepping)


@RULES
def test_a_means_learning_rate_follows_its_size(new_backend, rule):
    values, camera = selfcheck.fixed_scene()
    backend, moves = new_backend(rule), []
    for power in (0, 3):
        backend.model.load(values, 3)
        step(backend, camera, dataclasses.replace(ADAM, size_power=power, size=0.23))
        moves.append(table(backend, "values") - values)
    factors = (values[:, 3:6].exp().amax(1, keepdim=True) / 0.23) ** 3
    assert factors.max() > 8 and factors.min() < 1 / 8 and moves[0][:, :3].any()
    moves[0][:, :3] *= factors.clamp(1 / 8, 8)
    assert (moves[1] - moves[0]).abs().quantile(0.999) < 1e-5


@HALVES
@RULES
def test_a_mean_steps_along_its_own_axes_and_less_along_the_short_ones(new_backend, rule, in_halves):
    """Adam's first step is the learning rate, against the sign of the gradient."""
    values, camera = selfcheck.fixed_scene()
    values[0, 3] -= 5
    backend = new_backend(rule)
    backend.model.load(values, 3)
    gradients = backend.model.gradient_rows(gradients_of(backend, camera)).cpu()
    step(backend, camera, dataclasses.replace(ADAM, axis_power=0.5), in_halves=in_halves)

    rotations = Rotation.from_quat(values[:, [7, 8, 9, 6]].numpy())
    own_gradients = torch.from_numpy(rotations.apply(gradients[:, :3].numpy(), inverse=True))
    thinness = (values[:, 3:6] - values[:, 3:6].amax(1, keepdim=True)).clamp(min=-3).exp()
    own_moves = -ADAM.learning_rates.mean * own_gradients.sign() * thinness.sqrt()
    right = torch.from_numpy(rotations.apply(own_moves.numpy())).float()
    assert right[0].any()
    torch.testing.assert_close(table(backend, "values")[:, :3] - values[:, :3], right, atol=2e-6, rtol=0)


@HALVES
@RULES
def test_only_the_view_dependent_colours_of_seen_rows_decay(new_backend, rule, in_halves):
    values, camera = selfcheck.fixed_scene(40)
    camera = dataclasses.replace(camera, cx=camera.cx + 35)
    backend, results = new_backend(rule), []
    for decay in (0, 0.25):
        backend.model.load(values, 3)
        step(backend, camera, dataclasses.replace(ADAM, sh_decay=decay), in_halves=in_halves)
        results.append(table(backend, "values"))
    is_seen = table(backend, "statistics")[:, 0] > 0
    assert 0 < is_seen.sum() < 40
    results[0][is_seen, SH + 3 :] -= 0.25 * values[is_seen, SH + 3 :]
    assert (results[1] - results[0]).abs().quantile(0.999) < 1e-5


@HALVES
@pytest.mark.parametrize("optimizer", ["dense", "visible"])
def test_a_step_whose_loss_is_not_finite_is_as_good_as_left_out(new_backend, optimizer, in_halves):
    values, camera = selfcheck.fixed_scene()
    adam, states = dataclasses.replace(ADAM, size_power=0.7, axis_power=0.5, sh_decay=0.1), []
    for reds in ([0, float("nan"), 0], [0, 0]):
        backend = new_backend(optimizer)
        backend.model.load(values, 3)
        for red in reds:
            step(backend, camera, adam, (red, 0, 0), in_halves)
        assert backend.model.dense_steps == 2
        states.append(torch.cat([table(backend, name) for name in TABLES], 1))
    limit = 1e-3 if backend.device.type == "cuda" else 0  # atomic sums have no fixed order
    assert (states[0] - states[1]).abs().quantile(0.99) <= limit and states[0].isfinite().all()


def test_a_view_that_sees_nothing_changes_nothing(new_backend):
    values, camera = selfcheck.fixed_scene()
    values[:, 2] -= 50
    backend = new_backend("visible")
    backend.model.load(values, 3)
    step(backend, camera)
    assert torch.equal(table(backend, "values"), values)


def fill_at_random(backend, count, random):
    backend.model.allocate(count, 2)
    tables = {name: torch.rand(table(backend, name).shape, generator=random) for name in TABLES}
    for name, rows in tables.items():
        backend.model.write(name, 0, rows[:20])
        backend.model.write(name, 20, rows[20:])
    return tables


@pytest.mark.parametrize("count", [5, 33, 200])
def test_an_update_moves_whole_rows(new_backend, count):
    backend, random = new_backend(), torch.Generator().manual_seed(count)
    before = fill_at_random(backend, 33, random)
    source = torch.randint(0, 33, (count,), generator=random)
    geometry = torch.rand(count, SH, generator=random)
    reset = torch.rand(count, generator=random) < 0.3
    backend.model.apply_update(DensifyUpdate(*(part.to(backend.device) for part in (source, geometry, reset))))
    assert torch.equal(table(backend, "values"), torch.cat([geometry, before["values"][source, SH:]], 1))
    assert torch.equal(backend.model.geometry().cpu(), geometry)
    for name in ("first_moments", "second_moments", "steps"):
        assert torch.equal(table(backend, name), before[name][source] * ~reset[:, None])
    assert not table(backend, "statistics").any()


def test_keep_rows(new_backend):
    backend, random = new_backend(), torch.Generator().manual_seed(0)
    before = fill_at_random(backend, 70_000, random)
    backend.model.dense_steps = 7
    keep = torch.rand(70_000, generator=random) < 0.8
    backend.model.keep_rows(keep)
    assert backend.model.dense_steps == 7 and not table(backend, "statistics").any()
    for name in TABLES[:4]:
        assert torch.equal(table(backend, name), before[name][keep])

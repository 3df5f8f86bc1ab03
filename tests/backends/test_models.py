"""Every model against torch's Adam and plain indexing."""

import dataclasses

import pytest
import torch
from scipy.spatial.transform import Rotation

from splattrain.backends import selfcheck
from splattrain.backends.compact import VIEW_DEPENDENT
from splattrain.backends.cpu.backend import cpu_backend
from splattrain.backends.model import ADAM_EPSILON, MOMENTS, TABLES, DensifyUpdate, Gradients
from splattrain.geometry.gaussians import SH
from tests.support.steps import ADAM, gradients_of, step, table, up_to_the_projector

EACH_RATE = torch.tensor(ADAM.learning_rates).repeat_interleave(torch.tensor([3, 3, 4, 1, 3, 45]))
RULES = pytest.mark.parametrize("rule", ["dense", "visible"])
HALVES = pytest.mark.parametrize("in_halves", [False, True])


def mean_over_channels(columns):
    return (sum(columns[..., channel::3] for channel in range(3)) / 3).repeat_interleave(3, dim=-1)


def as_stored(model, name, rows):
    """What a model makes of these moments."""
    if not model.has_compact_moments or name not in MOMENTS:
        return rows
    rows = rows.double()
    if name == "second_moments":
        rows[:, VIEW_DEPENDENT:] = mean_over_channels(rows[:, VIEW_DEPENDENT:])
    return rows.float().bfloat16().float()


def torch_adams_step(first_moments, second_moments, steps_before, gradient, shares_second_moment):
    """For one row, with a learning rate of 1. Gives the move and the new moments."""
    moved = torch.zeros_like(gradient, requires_grad=True)
    moved.grad = gradient
    second_moments = second_moments.clone()
    if shares_second_moment:  # so that torch's update leaves the mean in each of these columns
        squares = gradient[VIEW_DEPENDENT:] ** 2
        second_moments[VIEW_DEPENDENT:] += (mean_over_channels(squares) - squares) * (1 - ADAM.betas[1]) / ADAM.betas[1]
    adam = torch.optim.Adam([moved], lr=1, betas=ADAM.betas, eps=ADAM_EPSILON)
    state = {"step": steps_before.clone(), "exp_avg": first_moments.clone(), "exp_avg_sq": second_moments}
    adam.state[moved] = state
    adam.step()
    return moved.detach(), state["exp_avg"], state["exp_avg_sq"]


def dithered(moments, steps):
    """To eight significant bits, upward if the part that is lost and the step's fraction add up to 1."""
    mantissas, exponents = torch.frexp(moments)
    fraction = steps * 40_503 / 65_536 % 1
    return moments.sign() * torch.ldexp((256 * mantissas.abs() + fraction).floor() / 256, exponents)


@HALVES
@RULES
def test_adam_rules_against_torch(new_backend, rule, in_halves):
    """A row under the visible rule is a plain Adam that steps only when the row is seen."""
    values, camera = selfcheck.fixed_scene(40)
    backend, probe = new_backend(rule), new_backend(rule)
    backend.model.load(values, 3)
    is_compact = backend.model.has_compact_moments
    sightings = torch.zeros(40)
    for index in range(5):
        shifted = dataclasses.replace(camera, cx=camera.cx + 35 * (index % 3 - 1))
        before, first, second, steps = (table(backend, name).double() for name in TABLES[:4])
        probe.model.load(before.float(), 3)
        gradients = gradients_of(probe, shifted)
        seen = gradients.seen.cpu().flatten()[:40] > 0
        sightings += seen
        rows = probe.model.gradient_rows(gradients).cpu().double()
        moves = torch.zeros_like(before)
        for row in range(40):
            if seen[row] or rule == "dense":
                stepped = torch_adams_step(first[row], second[row], steps[row, 0], rows[row], is_compact)
                moves[row] = stepped[0]
                first[row], second[row] = (dithered(m, steps[row] + 1) if is_compact else m for m in stepped[1:])
        step(backend, shifted, in_halves=in_halves)
        assert ((table(backend, "values") - before) / EACH_RATE - moves).abs().quantile(0.99) < 1e-3
        for name, right in zip(MOMENTS, (first, second), strict=True):  # the last bit of a bfloat16 is at least 4e-3
            assert ((table(backend, name) - right) / right).nan_to_num().abs().quantile(0.95) < 1e-3
    assert 0 < (sightings < 5).sum() < 40
    assert torch.equal(table(backend, "steps")[:, 0], sightings if rule == "visible" else torch.full((40,), 5.0))


@HALVES
def test_harmonics_that_are_not_drawn_yet_take_no_step(new_backend, in_halves):
    values, camera = selfcheck.fixed_scene(40)
    backend = new_backend("visible")
    model, projector = backend.model, backend.rasterizer.projector
    model.load(values, 3)
    projected, gradients, _ = up_to_the_projector(backend, camera, sh_degree=1)
    if in_halves:
        model.step(projector.backward(model, projected, gradients)[0], ADAM)
    else:
        projector.backward_and_step(model, projected, gradients, ADAM)
    moves = ((table(backend, "values") - values) / EACH_RATE)[table(backend, "steps")[:, 0] > 0]
    first_degree, others = moves[:, VIEW_DEPENDENT:].split([9, 36], dim=1)
    assert (mean_over_channels(first_degree**2) - 1).abs().median() < 1e-3 and not others.any()


def test_compact_moments_decay_with_a_beta_near_one():
    """Each step takes less from them than half their last bit."""
    model = cpu_backend("dense").model
    model.allocate(16, 3)
    start = torch.linspace(1, 2, 16)[:, None].bfloat16().float().expand(16, 59)
    for name in MOMENTS:
        model.write(name, 0, start)
    zeros = Gradients([torch.zeros(1, 59, 16)], seen=torch.ones(1, 16))
    for _ in range(1000):
        model.step(zeros, dataclasses.replace(ADAM, betas=(0.999, 0.999)))
    for name in MOMENTS:
        torch.testing.assert_close(model.read(name, 0, 16), start * 0.999**1000, rtol=0.05, atol=0)


@pytest.mark.parametrize(("sh_degree", "columns"), [(0, 14), (3, 59)])
def test_moments_are_read_as_they_were_written_and_survive_a_second_writing(new_backend, sh_degree, columns):
    backend, random = new_backend(), torch.Generator().manual_seed(0)
    backend.model.allocate(500, sh_degree)
    rows = (60 * torch.rand(500, columns, generator=random) - 40).exp()
    for name in MOMENTS:
        backend.model.write(name, 0, rows)
        stored = table(backend, name)
        assert torch.equal(stored, as_stored(backend.model, name, rows))
        backend.model.write(name, 0, stored)
        assert torch.equal(table(backend, name), stored)


def test_the_largest_moments_that_a_checkpoint_can_hold_stay_finite():
    model = cpu_backend().model
    model.allocate(1, 3)
    for name in MOMENTS:
        model.write(name, 0, torch.full((1, 59), torch.finfo(torch.float32).max))
        assert model.read(name, 0, 1).isfinite().all()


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


def fill_at_random(backend, count, random, capacity=0):
    backend.model.allocate(count, 2, capacity)
    tables = {name: torch.rand(table(backend, name).shape, generator=random) for name in TABLES}
    for name, rows in tables.items():
        backend.model.write(name, 0, rows[:20])
        backend.model.write(name, 20, rows[20:])
    return {name: as_stored(backend.model, name, rows) for name, rows in tables.items()}


@pytest.mark.parametrize(("count", "capacity"), [(5, 0), (33, 0), (200, 0), (200, 200)])
def test_an_update_moves_whole_rows(new_backend, count, capacity):
    backend, random = new_backend(), torch.Generator().manual_seed(count)
    before = fill_at_random(backend, 33, random, capacity)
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
    fill_at_random(backend, 70_000, random)
    before = {name: table(backend, name) for name in TABLES}
    backend.model.dense_steps = 7
    keep = torch.rand(70_000, generator=random) < 0.8
    backend.model.keep_rows(keep)
    assert backend.model.dense_steps == 7 and not table(backend, "statistics").any()
    for name in TABLES[:4]:
        assert torch.equal(table(backend, name), before[name][keep])

"""Every back end against float64 autograd, and against torch's Adam."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from scipy.special import sph_harm_y

from splattrain.backends import base, reference, selfcheck
from splattrain.backends.base import TABLES, Edit, Rates
from splattrain.backends.photometric import photometric_loss, ssim_map
from splattrain.gaussians import OPACITY, SH, sh_basis
from splattrain.photo import Photo
from tests.support import standins

RATES = Rates(mean=1e-3, scale=2e-3, rotation=3e-3, opacity=4e-3, colour=5e-3, sh=6e-4, betas=(0.85, 0.99))
EACH_RATE = torch.tensor([1e-3] * 3 + [2e-3] * 3 + [3e-3] * 4 + [4e-3] + [5e-3] * 3 + [6e-4] * 45)


def random_photo(camera, alpha=False, mask=False, device="cpu"):
    random = torch.Generator().manual_seed(1)
    planes = torch.randint(0, 256, (5, camera.height, camera.width), generator=random, dtype=torch.uint8).to(device)
    keep = (planes[4] > 60).byte() if mask else None
    return Photo(planes[:3], planes[3] if alpha else None, keep, int(keep.sum()) if mask else None)


def table(backend, name):
    return backend.read(name, 0, backend.count).cpu()


def test_reference_harmonics_are_scipys():
    directions = np.random.default_rng(0).normal(size=(20, 3))
    x, y, z = (directions / np.linalg.norm(directions, axis=1, keepdims=True)).T
    right = []
    for degree in range(4):
        for order in range(-degree, degree + 1):
            value = sph_harm_y(degree, abs(order), np.arccos(z), np.arctan2(y, x))
            right.append(value.real if order == 0 else 2**0.5 * (value.imag if order < 0 else value.real))
    np.testing.assert_allclose(sh_basis(torch.from_numpy(directions)), np.stack(right, 1), atol=1e-12)


def test_ssim_is_the_textbook_formula():
    p, q = np.random.default_rng(0).random((2, 20, 31))

    def blur(image):
        return gaussian_filter(image, 1.5, mode="constant", radius=5)

    mp, mq = blur(p), blur(q)
    right = (2 * mp * mq + 1e-4) * (2 * (blur(p * q) - mp * mq) + 9e-4)
    right /= (mp**2 + mq**2 + 1e-4) * (blur(p * p) - mp**2 + blur(q * q) - mq**2 + 9e-4)
    np.testing.assert_allclose(ssim_map(torch.from_numpy(p)[None], torch.from_numpy(q)[None])[0], right, atol=1e-12)


@pytest.mark.parametrize(("seed", "degree"), [(0, 3), (1, 2), (2, 1), (3, 0)])
def test_image_and_gradients(new_backend, seed, degree):
    backend = new_backend()
    errors = selfcheck.measure(backend, selfcheck.fixed_scene(seed=seed), degree)
    assert len(errors) == 7 + (degree > 0)
    assert max(errors.values()) < (selfcheck.TOLERANCE if backend.device.type == "cuda" else 2e-4), errors


@pytest.mark.parametrize("case", ["opaque", "clamped jacobian", "needles"])
def test_gradients_at_the_rasterizers_limits(new_backend, case):
    values, camera = selfcheck.fixed_scene(60)
    if case == "opaque":  # alpha is capped, and pixels end early
        values[:, OPACITY] += 7
        values[:, 3:6] += 0.7
    elif case == "clamped jacobian":
        sideways = torch.from_numpy(camera.rotation[0] + camera.rotation[1]).float()
        values[:, :3] = 0.2 * values[:, :3] + 2.6 * sideways * torch.tensor([1, -1]).repeat(30)[:, None]
        values[:, 3:6] = 0.1 * values[:, 3:6] + 0.2
    else:
        values[:, 3:6] += torch.tensor([1.5, -4, -4])
    errors = selfcheck.measure(new_backend(), (values, camera))
    assert max(errors.values()) < selfcheck.TOLERANCE, errors


@pytest.mark.parametrize(("alpha", "mask"), [(False, False), (True, False), (False, True), (True, True)])
def test_loss_and_slope(new_backend, alpha, mask):
    (values, camera), backend, background = selfcheck.fixed_scene(), new_backend(), (0.9, 0.1, 0.5)
    backend.load(values, 3)
    image = backend.render(camera, 3, background, train=True).colour.cpu().double().requires_grad_()
    slope = backend.compare(random_photo(camera, alpha, mask, backend.device), 0.3, 0.7).cpu()
    photo = random_photo(camera, alpha, mask)
    target = photo.pixels.double() / 255
    if alpha:
        target += (1 - photo.alpha.double() / 255) * torch.tensor(background)[:, None, None]
    loss = photometric_loss(image, target, photo.keep, photo.counted, 0.3)
    rms = (image - target)[:, photo.keep > 0 if mask else ...].square().mean().sqrt()
    (right,) = torch.autograd.grad(loss + 0.7 * rms, image)
    assert (slope - right).norm() < 1e-4 * right.norm()
    assert backend.take_losses() == (pytest.approx(loss.item(), rel=1e-5), 1, 0)
    assert not mask or not slope[:, photo.keep == 0].any()


@pytest.mark.parametrize("halves", [False, True])
@pytest.mark.parametrize("rule", ["dense", "visible"])
def test_adam_rules_against_torch(new_backend, rule, halves):
    """A row under the visible rule is a plain Adam that steps only when the row is seen."""
    (values, camera), backend, probe = selfcheck.fixed_scene(40), new_backend(rule), new_backend(rule)
    backend.load(values, 3)
    moved = [torch.zeros(59, dtype=torch.float64, requires_grad=True) for _ in values]
    adam, sightings = torch.optim.Adam(moved, lr=1, betas=RATES.betas, eps=base.ADAM_EPSILON), torch.zeros(40)
    for step in range(5):
        shifted = camera.__class__(**vars(camera) | {"cx": camera.cx + 35 * (step % 3 - 1)})
        photo = random_photo(camera, device=backend.device)
        probe.load(table(backend, "values"), 3)
        probe.render(shifted, 3, (0, 0, 0), train=True)
        gradients = probe.gradients(probe.compare(photo, 0.2))
        seen = gradients.seen.cpu().flatten()[:40] > 0
        sightings += seen
        for row, gradient, is_seen in zip(moved, probe.gradient_rows(gradients).cpu().double(), seen, strict=True):
            row.grad = gradient if is_seen or rule == "dense" else None
        adam.step()
        backend.render(shifted, 3, (0, 0, 0), train=True)
        slope = backend.compare(photo, 0.2)
        backend.apply(backend.gradients(slope), RATES) if halves else backend.update(slope, RATES)
    assert 0 < (sightings < 5).sum() < 40
    error = (table(backend, "values") - values) / EACH_RATE - torch.stack(moved).detach()
    assert error.abs().quantile(0.99) < 2e-3
    assert torch.equal(table(backend, "steps")[:, 0], sightings if rule == "visible" else torch.full((40,), 5.0))


def test_a_perfect_match_has_no_slope(new_backend):
    (values, camera), backend = selfcheck.fixed_scene(), new_backend()
    values[:, OPACITY] = -30
    backend.load(values, 3)
    backend.render(camera, 3, (0, 0, 0), train=True)
    assert not backend.compare(Photo(random_photo(camera, device=backend.device).pixels * 0), 0.2, 1).any()


@pytest.mark.parametrize("rule", ["dense", "visible"])
def test_a_mean_moves_at_a_pace_set_by_its_size(new_backend, rule):
    (values, camera), backend, moves = selfcheck.fixed_scene(), new_backend(rule), []
    for power in (0, 3):
        backend.load(values, 3)
        backend.render(camera, 3, (0, 0, 0), train=True)
        slope = backend.compare(random_photo(camera, device=backend.device), 0.2)
        backend.update(slope, dataclasses.replace(RATES, size_power=power, size=0.23))
        moves.append(table(backend, "values") - values)
    pace = (values[:, 3:6].exp().amax(1, keepdim=True) / 0.23) ** 3
    assert pace.max() > 8 and pace.min() < 1 / 8 and moves[0][:, :3].any()
    moves[0][:, :3] *= pace.clamp(1 / 8, 8)
    assert (moves[1] - moves[0]).abs().quantile(0.999) < 1e-5


def test_statistics(new_backend):
    (values, camera), backend = selfcheck.fixed_scene(), new_backend()
    values = values[reference.project(values, camera)[2].argsort()]
    backend.load(values, 3)
    image = backend.render(camera, 0, (0, 0, 0), train=True).colour.cpu().clone()
    slope = backend.compare(random_photo(camera, device=backend.device), 0.2)
    backend.gradients(slope)

    exact, half = values.double(), torch.tensor([camera.width, camera.height]) / 2
    centres, covariances, _ = reference.project(exact, camera)
    offsets = (
        reference.pixel_centres(camera.width, camera.height, torch.float64) - centres[:, None, None]
    ).requires_grad_()
    weights = reference.blend_weights(offsets, covariances.inverse(), exact[:, OPACITY].sigmoid())
    colours = (0.5 + 0.28209479 * exact[:, SH : SH + 3]).clamp(min=0)
    (by_pixel,) = torch.autograd.grad(torch.einsum("nhw,nc,chw->", weights, colours, slope.cpu().double()), offsets)
    error = (image - random_photo(camera).pixels / 255).abs().sum(0)
    right = {
        base.VIEWS: weights.sum((1, 2)).sign(),
        base.ABSOLUTE_GRADIENT: (by_pixel.abs().sum((1, 2)) * half).norm(dim=1),
        base.SIGNED_GRADIENT: (by_pixel.sum((1, 2)) * half).norm(dim=1),
        base.ERROR: (weights * error).mean((1, 2)),
    }
    for column, expected in right.items():
        assert (table(backend, "statistics")[:, column] - expected).norm() < 2e-3 * expected.norm(), column


@pytest.mark.parametrize("count", [5, 33, 200])
def test_edit_moves_whole_rows(new_backend, count):
    backend, random = new_backend(), torch.Generator().manual_seed(count)
    backend.allocate(33, 2)
    before = {name: torch.rand(table(backend, name).shape, generator=random) for name in TABLES}
    for name, rows in before.items():
        backend.write(name, 0, rows[:20])
        backend.write(name, 20, rows[20:])
    source, geometry = torch.randint(0, 33, (count,), generator=random), torch.rand(count, SH, generator=random)
    forget = torch.rand(count, generator=random) < 0.3
    backend.edit(Edit(*(part.to(backend.device) for part in (source, geometry, forget))))
    assert torch.equal(table(backend, "values"), torch.cat([geometry, before["values"][source, SH:]], 1))
    assert torch.equal(backend.geometry().cpu(), geometry)
    for name in ("first", "second", "steps"):
        assert torch.equal(table(backend, name), before[name][source] * ~forget[:, None])
    assert not table(backend, "statistics").any()


def check_that_a_non_finite_loss_is_skipped(backend):
    """A good step comes first, so that Adam has momentum to run on. One comes last, to test the step count."""
    values, camera = selfcheck.fixed_scene()
    good, bad = (0, 0, 0), (float("nan"), 0, 0)
    states = []

    def state_after(*backgrounds):
        backend.load(values, 3)
        for background in backgrounds:
            backend.render(camera, 3, background, train=True)
            slope = backend.compare(random_photo(camera, device=backend.device), 0.2)
            backend.update(slope, dataclasses.replace(RATES, size_power=0.7))
            states.append(torch.cat([table(backend, name) for name in TABLES], 1))
        return states[-1]

    state_after(good, bad)
    assert torch.equal(states[0], states[1])
    assert backend.take_losses()[1:] == (1, 1)
    assert backend.dense_steps == 1

    interrupted = state_after(good, bad, bad, good)
    assert backend.dense_steps == 2
    difference = (interrupted - state_after(good, good))[:, : backend.columns] / EACH_RATE
    assert difference.abs().quantile(0.99) < 2e-3  # a GPU's atomic adds rule out equality


@pytest.mark.parametrize("optimizer", ["dense", "torch", "visible"])
def test_a_non_finite_loss_never_reaches_the_state(new_backend, optimizer):
    check_that_a_non_finite_loss_is_skipped(new_backend(optimizer))


def test_a_non_finite_loss_never_reaches_apex(gsplat_on_cpu):
    check_that_a_non_finite_loss_is_skipped(standins.backend("apex"))


def test_a_view_that_sees_nothing_changes_nothing(new_backend):
    (values, camera), backend = selfcheck.fixed_scene(), new_backend("visible")
    values[:, 2] -= 50
    backend.load(values, 3)
    assert not backend.render(camera, 3, (0, 0, 0), train=True).alpha.any()
    backend.update(backend.compare(random_photo(camera, device=backend.device), 0.2), RATES)
    assert torch.equal(table(backend, "values"), values)


def test_noise_shifts_the_opacities_for_one_render(new_backend):
    (values, camera), backend = selfcheck.fixed_scene(90), new_backend()
    random = torch.Generator().manual_seed(0)
    noise, slope = torch.randn(90, generator=random), torch.rand(3, camera.height, camera.width, generator=random)
    exact = values.double().requires_grad_()
    opacity, shifted = exact[:, OPACITY].sigmoid(), exact.clone()
    shifted[:, OPACITY] = (opacity * ((exact[:, OPACITY] + noise).sigmoid() / opacity).detach()).logit()
    image = reference.render(shifted, camera, 3, (0, 0, 0))[0]
    (right,) = torch.autograd.grad(image, exact, slope.double())

    backend.load(values, 3)
    plain = backend.render(camera, 3, (0, 0, 0)).colour.clone()
    found = backend.render(camera, 3, (0, 0, 0), train=True, noise=noise.to(backend.device)).colour.cpu()
    assert (found - image).norm() < selfcheck.TOLERANCE * image.norm() < (plain.cpu() - image).norm()
    gradients = backend.gradient_rows(backend.gradients(slope.to(backend.device))).cpu()
    for columns in selfcheck.GROUPS.values():
        assert (gradients - right)[:, columns].norm() < selfcheck.TOLERANCE * right[:, columns].norm()
    assert torch.equal(backend.render(camera, 3, (0, 0, 0)).colour, plain)

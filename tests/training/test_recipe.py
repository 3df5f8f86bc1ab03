"""Schedules and densifying."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from splattrain import Config
from splattrain.backends import selfcheck
from splattrain.backends.cpu.backend import cpu_backend
from splattrain.backends.model import ABSOLUTE_GRADIENT, ERROR, SIGNED_GRADIENT, STATISTICS, VIEWS
from splattrain.geometry.clearance import Clearance
from splattrain.geometry.gaussians import OPACITY, ROTATION, SCALE, SH, logit
from splattrain.geometry.morton import morton_order
from splattrain.scene.synthetic import ring_of_cameras, surface_points
from splattrain.training.densify import plan_densification
from splattrain.training.order import ViewOrder
from splattrain.training.overfitting import OpacityNoise, shorten_shards
from splattrain.training.schedule import Schedule
from tests.support.scenes import CAMERAS

CPU = torch.device("cpu")


def schedule(steps=1000, batch=1, preset="default"):
    return Schedule(Config.load(preset).replace(num_iters=steps), extent=2.0, short_side=800, views=100, batch=batch)


@pytest.mark.parametrize("steps", [100, 3000, 30_000])
def test_a_short_run_is_a_whole_run(steps):
    plan, last = schedule(steps), steps - 1
    assert (plan.sh_degree(0), plan.sh_degree(last)) == (0, 3)
    assert plan.reduction(0) > 1 == plan.reduction(last)
    assert plan.learning_rates(last).mean < plan.learning_rates(0).mean / 10
    rounds = [step for step in range(1, steps + 1) if plan.densifies_at(step)]
    assert len(rounds) >= 4 and 0.6 * steps < rounds[-1] < 0.9 * steps


@pytest.mark.parametrize(("steps", "reduced_steps"), [(1000, 300), (3000, 900), (12_000, 1800)])
def test_a_long_run_spends_a_smaller_share_on_reduced_photos(steps, reduced_steps):
    plan = schedule(steps)
    assert sum(plan.reduction(step) > 1 for step in range(steps)) == reduced_steps
    assert plan.stride(reduced_steps) == 2


@pytest.mark.parametrize(
    ("background", "until", "late_share"), [("white", 0.7, 0.85), ("white", 1, 0), ("black", 0.7, 0)]
)
def test_only_a_chosen_background_takes_most_of_the_last_steps_under_alpha(background, until, late_share):
    config = Config(num_iters=1000, background=background, recipe={"random_background_until": until})
    plan = dataclasses.replace(schedule(), config=config)
    is_chosen = np.array([plan.background_under_alpha(step) == config.background for step in range(1000)])
    assert not is_chosen[:700].any() and is_chosen[700:].mean() == pytest.approx(late_share, abs=0.05)


@pytest.mark.parametrize("preset", ["default", "classic"])
@pytest.mark.parametrize("cameras", [ring_of_cameras(7, 8, 8), [CAMERAS[0]] * 21], ids=["ring", "tripod"])
def test_every_view_once_in_an_epoch(preset, cameras):
    order, count = ViewOrder(cameras, schedule(batch=3, preset=preset)), len(cameras)
    epochs = np.reshape([order.index(step) for step in range(0, 6 * count, 3)], (2, count))
    assert (np.sort(epochs) == np.arange(count)).all() and (epochs[0] != epochs[1]).any()


def test_a_few_steps_in_a_row_cover_the_scene_more_evenly_than_a_shuffle():
    cameras = ring_of_cameras(101, 8, 8)
    positions = np.array([camera.position for camera in cameras])

    def lean(preset):
        order = ViewOrder(cameras, schedule(preset=preset))
        visited = positions[[order.index(step) for step in range(800)]] - positions.mean(0)
        return np.linalg.norm(visited.reshape(-1, 8, 3).mean(1), axis=1).mean()

    assert lean("default") < 0.6 * lean("classic")


def model_with(steps_taken):
    model = cpu_backend(threads=1).model
    model.allocate(len(steps_taken), sh_degree=0)
    model.write("steps", 0, torch.as_tensor(steps_taken).float()[:, None])
    return model


def untrained(count):
    return model_with(torch.zeros(count))


def test_opacity_noise_falls_with_the_views_and_is_gone_at_the_end():
    def spread(views, step, preset="default"):
        noise = OpacityNoise(dataclasses.replace(schedule(preset=preset), views=views), CPU).at(step, untrained(20_000))
        return 0 if noise is None else noise.std().item()

    assert [spread(views, 500) for views in (4, 20, 80)] == pytest.approx([1.5, 1.5, 1.5 / 8], rel=0.03)
    assert [spread(16, step) for step in (0, 950, 1000)] == pytest.approx([1.5, 0.75, 0], rel=0.03)
    assert spread(16, 500, "classic") == 0


def test_opacity_noise_is_new_each_step_and_the_same_after_a_resume():
    running, resumed = OpacityNoise(schedule(), CPU), OpacityNoise(schedule(), CPU)
    running.at(0, untrained(3000))
    assert torch.equal(running.at(7, untrained(5000)), resumed.at(7, untrained(5000)))
    assert abs(np.corrcoef(running.at(7, untrained(20_000)), running.at(8, untrained(20_000)))[0, 1]) < 0.03


def noise_where_views_show(shown_in, plan, steps=2400):
    """Of a scene with 500 views, which are drawn at random."""
    random = np.random.default_rng(0)
    batches = random.integers(500, size=(steps // plan.batch, plan.batch))
    steps_taken = (batches < shown_in).any(1).sum()
    without_dropout = plan.config.replace(recipe={"long_run_dropout": 0})
    noise = OpacityNoise(dataclasses.replace(plan, config=without_dropout, views=500), CPU)
    return noise.at(steps, model_with(np.full(20_000, steps_taken))).std().item()


NOISE_OF_500_VIEWS = 1.5 / 125


@pytest.mark.parametrize("batch", [1, 8])
def test_a_long_run_has_more_noise_where_few_of_the_views_show(batch):
    spreads = [noise_where_views_show(views, schedule(30_000, batch), steps=24_000) for views in (0, 10, 80, 500)]
    assert spreads == pytest.approx([1.5, 1.5, 1.5 / 8, NOISE_OF_500_VIEWS], rel=0.1)


def test_the_longer_the_run_the_more_views_count_as_few():
    spreads = [noise_where_views_show(160, schedule(steps)) for steps in (3000, 30_000, 300_000)]
    assert spreads == pytest.approx([NOISE_OF_500_VIEWS, 1.5 / 8**1.5, 1.5 / 8], rel=0.1)


def test_noise_is_even_while_adams_steps_do_not_tell_the_views():
    plan = schedule(30_000)
    with_cloning = dataclasses.replace(plan, config=plan.config.replace(recipe={"strategy": "classic"}))
    assert noise_where_views_show(10, plan, steps=400) == pytest.approx(NOISE_OF_500_VIEWS, rel=0.03)
    assert noise_where_views_show(10, with_cloning) == pytest.approx(NOISE_OF_500_VIEWS, rel=0.03)


def test_a_long_run_leaves_out_some_of_the_gaussians_that_few_views_show():
    def dropped(steps, progress, views_showing):
        step = int(progress * steps)
        model = model_with(np.full(20_000, step * views_showing / 500))
        noise = OpacityNoise(dataclasses.replace(schedule(steps), views=500), CPU).at(step, model)
        return (noise < -20).float().mean().item()

    assert [dropped(30_000, 0.5, views) for views in (10, 80)] == pytest.approx([0.15, 0.15 / 8], rel=0.15)
    assert dropped(30_000, 0.95, 10) == pytest.approx(0.075, rel=0.15)
    assert dropped(3000, 0.5, 10) == 0


@pytest.mark.parametrize(("steps", "lengths"), [(3000, [100, 100, 100]), (30_000, [6, 48, 100])])
def test_a_long_run_shortens_the_shards_that_few_views_show(steps, lengths):
    geometry = torch.zeros(3, 11)
    geometry[:, SCALE:ROTATION] = torch.tensor([1, 100, 0.01]).log()
    shorten_shards(geometry, dataclasses.replace(schedule(steps), views=500), 1000, model_with([20, 160, 1000]))
    np.testing.assert_allclose(geometry[:, SCALE:ROTATION].exp(), [[1, each, 0.01] for each in lengths], rtol=1e-4)


def test_view_dependent_colour_decays_faster_where_fewer_views_overlap():
    def decay(overlapping_views, preset="default"):
        adam = dataclasses.replace(schedule(preset=preset), overlapping_views=overlapping_views).adam(0)
        return adam.sh_decay / adam.learning_rates.sh

    assert [decay(views) for views in (1, 12.5, 25, 50)] == pytest.approx([5.2, 5.2, 1.3, 0.325])
    assert decay(10, "classic") == 0


def test_view_dependent_colour_learns_more_slowly_with_fewer_photos_than_sh_views():
    config = Config().replace(recipe={"sh_views": 400, "sh_rate": 0.01, "colour_rate": 0.01})

    def relative_rate(views):
        rates = dataclasses.replace(schedule(), config=config, views=views).learning_rates(0)
        return rates.sh / rates.colour

    assert [relative_rate(views) for views in (4, 100, 400, 1600)] == pytest.approx([0.1, 0.5, 1, 1])


def test_a_batch_densifies_as_often_and_steps_further():
    alone, batched = schedule(900), schedule(900, batch=4)
    assert sum(map(batched.densifies_at, range(4, 901, 4))) == sum(map(alone.densifies_at, range(1, 901)))
    assert batched.learning_rates(0).mean == pytest.approx(2 * alone.learning_rates(0).mean)


def test_the_classic_preset_has_the_papers_numbers():
    plan = schedule(30_000, preset="classic")
    first, last = plan.learning_rates(0), plan.learning_rates(30_000)
    assert (first.mean, last.mean) == pytest.approx((2 * 1.6e-4, 2 * 1.6e-6))
    assert (last.scale, last.rotation, last.opacity, last.colour, last.sh) == (5e-3, 1e-3, 0.05, 2.5e-3, 1.25e-4)
    assert (plan.densify_every, plan.reduction(0), plan.sh_degree(999), plan.sh_degree(1001)) == (100, 1, 0, 1)
    assert (plan.adam(0).size_power, plan.config.recipe.rms_weight) == (0, 0)
    assert plan.densifies_at(14_900) and not plan.densifies_at(15_000)


def model(count=200):
    geometry = selfcheck.fixed_scene(count)[0][:, :SH].clone()
    geometry[:, OPACITY] = 1
    statistics = torch.zeros(count, STATISTICS)
    statistics[:, VIEWS] = 1
    return geometry, statistics


def test_a_split_follows_the_longest_axis_of_the_gaussian_with_a_gradient():
    geometry, statistics = model()
    statistics[7], geometry[9, OPACITY], geometry[11, 0] = 1, -9, np.nan
    plan = plan_densification(geometry.clone(), statistics, schedule(), 500, 200, 400)
    assert (plan.added, plan.culled) == (1, 2)
    assert sorted(plan.update.source.tolist()) == [*range(8), 7, 8, 10, *range(12, 200)]
    parent, (one, other) = geometry[7].numpy(), plan.update.geometry[plan.update.source == 7].numpy()
    longest = parent[3:6].argmax()
    axis = Rotation.from_quat(parent[[7, 8, 9, 6]]).as_matrix()[:, longest]
    np.testing.assert_allclose((one[:3] + other[:3]) / 2, parent[:3], atol=1e-6)
    assert abs(axis @ (one[:3] - other[:3])) == pytest.approx(np.linalg.norm(one[:3] - other[:3]), rel=1e-5)
    assert (one[3:6] - parent[3:6]).argmin() == longest


def test_the_chance_of_a_split_is_the_gradient_times_the_error_and_falls_with_the_views():
    many_views = 3 ** (1 / 0.3)  # which leave a third of the chance
    kinds = [  # the gradient, the error, the views, and how many of the splits should fall to this kind
        (1, 1, many_views, 400),
        (3, 1, many_views, 1200),
        (1, 3, many_views, 1200),
        (1, 1, 1, 1200),
        (9, 0, 1, 0),
        (0, 9, 1, 0),
    ]
    each = 20_000
    count = each * len(kinds)
    kinds = torch.tensor(kinds)
    geometry, statistics = (table.repeat(count // 200, 1) for table in model(200))
    statistics[:, [ABSOLUTE_GRADIENT, ERROR, VIEWS]] = kinds[:, :3].repeat_interleave(each, 0)
    plan = plan_densification(geometry, statistics, schedule(), step=790, start=count, budget=count + 4000)
    splits = (plan.update.source // each).bincount() - each
    assert splits.tolist() == pytest.approx(kinds[:, 3].tolist(), rel=0.15)


@pytest.mark.parametrize("preset", ["default", "classic"])
def test_growth_stops_at_the_budget_and_culling_at_a_minimum(preset):
    geometry, statistics = model()
    geometry[:, 3:6] -= 3
    assert (
        len(plan_densification(geometry.clone(), statistics + 1, schedule(preset=preset), 790, 200, 230).update.source)
        == 230
    )
    geometry[:, OPACITY] = -20
    assert len(plan_densification(geometry, statistics, schedule(preset=preset), 450, 200, 230).update.source) == 16


@pytest.mark.parametrize("preset", ["default", "classic"])
@pytest.mark.parametrize(("count", "expected"), [(90, 100), (100, 100), (120, 120)])
def test_growth_keeps_to_a_budget_below_the_starting_count(preset, count, expected):
    geometry, statistics = model(count)
    geometry[:, 3:6] -= 3
    plan = plan_densification(geometry, statistics + 1, schedule(preset=preset), step=100, start=200, budget=100)
    assert len(plan.update.source) == expected


def test_a_final_position_rate_of_zero_is_approached_gradually():
    usual = schedule()
    recipe = dataclasses.replace(usual.config.recipe, mean_rate_end=0.0)
    plan = dataclasses.replace(usual, config=usual.config.replace(recipe=recipe))
    first, second, middle, last = (plan.learning_rates(step).mean for step in (0, 1, 500, 1000))
    assert second == pytest.approx(first, rel=0.01)
    assert first > middle > first / 10
    assert last == pytest.approx(first / 1000)


def test_classic_clones_the_small_splits_the_large_and_resets_opacity():
    geometry, statistics = model()
    geometry[:, 3:6], geometry[1, 3:6], statistics[:2, SIGNED_GRADIENT] = -5, -2, 3e-4
    for step, opacity in ((2900, 1), (3000, logit(0.01))):
        update = plan_densification(
            geometry.clone(), statistics, schedule(30_000, preset="classic"), step, 200, 999
        ).update
        assert len(update.source) == 202 and update.geometry[:, OPACITY].max() == pytest.approx(opacity)
        assert (update.geometry[update.source == 0, :OPACITY] == geometry[0, :OPACITY]).all()
        np.testing.assert_allclose(update.geometry[update.source == 1, 3:6], -2 - np.log(1.6), rtol=1e-6)


@pytest.mark.parametrize("preset", ["default", "classic"])
def test_every_fourth_round_puts_the_rows_in_spatial_order(preset):
    geometry = torch.rand(2000, 11, generator=torch.Generator().manual_seed(0))
    geometry[:, 3:6] -= 9
    timing = schedule(preset=preset)
    gaps = []
    for step in (3 * timing.densify_every, 4 * timing.densify_every):
        update = plan_densification(geometry, torch.ones(2000, 4), timing, step, 2000, 2200).update
        assert len(update.source) > 2000 and (update.geometry - geometry[update.source])[:, :3].abs().max() < 0.01
        gaps.append(update.geometry[:, :3].diff(dim=0).norm(dim=1).median())
    assert gaps[1] < 0.25 * gaps[0]


def test_morton_order_keeps_neighbours_together_despite_strays():
    points = torch.rand(5000, 3, generator=torch.Generator().manual_seed(0))
    points[0] = 1e9
    order = morton_order(points)
    assert sorted(order.tolist()) == list(range(5000))
    assert points[order].diff(dim=0).norm(dim=1).median() < 0.1  # 0.66 in a random order


def test_clearance_is_scipys_ball_query_and_spares_real_surfaces():
    points = surface_points(CAMERAS, 200)[0]
    clearance = Clearance.around(CAMERAS, np.vstack([points, CAMERAS[0].position]), 0.6)  # with one stray
    positions = np.array([camera.position for camera in CAMERAS])
    np.testing.assert_allclose(clearance.centres[: len(CAMERAS)], positions, atol=1e-5)
    assert clearance.radii.min() > 1
    assert not clearance.contains(torch.from_numpy(points).float()).any()
    means = torch.randn(3001, 3, generator=torch.Generator().manual_seed(0)) * 3
    means = means[morton_order(means)]
    right = set().union(*KDTree(means).query_ball_point(clearance.centres, clearance.radii))
    assert set(clearance.contains(means).nonzero()[:, 0].tolist()) == right != set()

    geometry, statistics = model()
    geometry[:, :3] *= 0.2
    geometry[5, :3] = clearance.centres[2] + 0.1
    plan = plan_densification(geometry, statistics, schedule(), 500, 200, 200, clearance.contains(geometry[:, :3]))
    assert plan.culled == 1 and 5 not in plan.update.source

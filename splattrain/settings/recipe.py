"""The settings that decide quality. Points in time are fractions of the run."""

from dataclasses import dataclass
from typing import Annotated, Literal

from splattrain.settings.declarations import between, setting, validate
from splattrain.support.errors import SplatTrainError

Fraction = Annotated[float, between(0, 1)]
LearningRate = Annotated[float, between(0, 1)]
ViewCount = Annotated[int, between(1, 10**6)]
Beta = Annotated[float, between(0.01, 0.99999)]
StageNumber = Annotated[float, between(0, 64)]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    strategy: Literal["budget", "classic"] = setting(
        "budget",
        "How to densify. budget grows along a curve to the budget; classic clones and splits past a threshold.",
    )
    view_order: Literal["spread", "shuffled"] = setting(
        "spread", "With spread, consecutive steps use cameras that are far apart."
    )
    rms_weight: Annotated[float, between(0, 100)] = setting(
        1.0, "The weight of the root mean square error, which is added to the loss so that large errors count for more."
    )
    opacity_noise: Annotated[float, between(0, 10)] = setting(
        1.5, "The standard deviation of the noise that is added to the opacities' logits, against overfitting."
    )
    opacity_noise_views: ViewCount = setting(
        20, "With more views than this, the noise falls as their number to the power 1.5."
    )
    long_run_noise_views: Annotated[int, between(0, 10**6)] = setting(
        20,
        "Like opacity_noise_views, but counting only the views that show a Gaussian. "
        "It holds for 30,000 steps, and grows with their logarithm from 0 at 3,000.",
    )

    start_opacity: Annotated[float, between(0.01, 0.99)] = setting(0.3, "The opacity of the first Gaussians.")
    start_scale: Annotated[float, between(0.001, 100)] = setting(
        0.45, "The size of the first Gaussians, over the distance to the nearest points."
    )
    seed_share: Annotated[float, between(0, 0.9)] = setting(
        0.1, "The share of the budget that is seeded where the photos have few points."
    )
    stereo_share: Annotated[float, between(0, 0.9)] = setting(
        0.35, "The share of the budget that is seeded by stereo matching between neighbouring photos."
    )

    mean_rate: LearningRate = setting(1.1e-3, "The positions' first learning rate, over the scene's extent.")
    mean_rate_end: LearningRate = setting(
        2.2e-5, "Their last learning rate. The decay is exponential, so 0 stands for a thousandth of the first."
    )
    mean_rate_delay: Annotated[float, between(0.1, 100)] = setting(
        2.0, "The decay follows the time raised to this power, so a larger value starts it later."
    )
    mean_rate_by_size: Annotated[float, between(0, 2)] = setting(
        0.7, "A position's learning rate grows with the Gaussian's length to this power."
    )
    mean_rate_by_axis: Annotated[float, between(0, 2)] = setting(
        0.6, "Along each of its own axes, a Gaussian moves in proportion to that axis's length to this power."
    )
    scale_rate: LearningRate = setting(0.06, "The learning rate of the scales' logarithms.")
    rotation_rate: LearningRate = setting(0.008, "The learning rate of the quaternions.")
    opacity_rate: LearningRate = setting(0.12, "The learning rate of the opacities' logits.")
    colour_rate: LearningRate = setting(0.008, "The learning rate of the base colours.")
    sh_rate: LearningRate = setting(0.006, "The learning rate of the view-dependent spherical harmonics.")
    sh_views: ViewCount = setting(
        250, "With fewer views than this, sh_rate falls as their square root, since few views would overfit."
    )
    sh_decay: Annotated[float, between(0, 100)] = setting(
        1.3,
        "Weight decay on the view-dependent colours, against overfitting. "
        "It is stronger where few photos overlap, and weaker where many do.",
    )
    long_run_damping: Fraction = setting(
        0.15, "The learning rates suit 3,000 steps, and are multiplied by (3000 / steps) to this power."
    )
    cooldown: Fraction = setting(
        0.3, "Over this last part of the run, all learning rates but the positions' fall to 2%."
    )
    betas: tuple[Beta, Beta] = setting((0.8, 0.95), "Adam's betas.")
    hidden_transmittance: Annotated[float, between(0, 0.5)] = setting(
        0.1, "To save time, a Gaussian gets no gradient where the transmittance is this or less. gsplat ignores this."
    )

    coarse_to_fine: tuple[tuple[StageNumber, StageNumber], ...] = setting(
        ((0.08, 4), (0.3, 2)),
        "Pairs of a time and a factor. Until that time, photos are reduced by that factor.",
    )
    strided_until: Fraction = setting(
        0.7, "After those stages, if there are any, and until this time, a step takes one pixel of each 2x2 block."
    )
    reduced_blur_power: Annotated[float, between(0, 2)] = setting(
        1.0, "On a reduced photo, the blur of projection is divided by the factor to this power."
    )
    sh_interval: Fraction = setting(0.03, "The time between two degrees of spherical harmonics.")

    refine_spacing: Annotated[float, between(0.01, 1000)] = setting(
        1.5, "Densifying and culling happen every so many times the square root of num_iters steps."
    )
    budget_scale: Annotated[float, between(0.001, 1000)] = setting(
        1.0, "Multiplies the budget that is chosen when max_gaussians is not set."
    )
    grow_until: Fraction = setting(0.55, "When the count of Gaussians reaches the budget.")
    refine_until: Fraction = setting(0.8, "When densifying and culling end.")
    cull_opacity: Annotated[float, between(0, 0.5)] = setting(0.05, "Gaussians fainter than this are culled.")
    clearance: Fraction = setting(
        0.2, "Gaussians nearer to the cameras' path than this share of the way to its nearest points are culled."
    )
    floater_views: Annotated[int, between(0, 10**6)] = setting(
        5,
        "A Gaussian well before a camera's nearest points is culled if fewer cameras than this have it in view. "
        "0 also keeps those that lie where photos with alpha are empty.",
    )
    smallest_width: Annotated[float, between(0, 10)] = setting(
        0.15, "Against needles: the least standard deviation across a Gaussian, in pixels of the nearest photo."
    )
    largest_size: Annotated[float, between(0, 10)] = setting(
        0.1,
        "Against haze, from step 5,000: a Gaussian's largest standard deviation, over the scene's extent, "
        "or over its distance from the cameras if that is more. 0 is no limit.",
    )
    free_space_weight: Annotated[float, between(0, 10)] = setting(
        0.05, "The weight of the loss on what is drawn nearer than the scene's points, against haze and floaters."
    )
    depth_weight: Annotated[float, between(0, 100)] = setting(
        0.3, "The weight of the loss on the relative error of depth, where there are depth maps. It falls to a fifth."
    )

    def __post_init__(self) -> None:
        validate(self)
        if any(factor < 1 or until > 1 for until, factor in self.coarse_to_fine):
            raise SplatTrainError(
                "coarse_to_fine holds a time above 1 or a factor below 1. Give pairs such as [0.25, 4]."
            )

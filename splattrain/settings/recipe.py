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

FINE_TUNING = "Fine tuning"  # the keys that the settings page lists apart


@dataclass(frozen=True, kw_only=True)
class Recipe:
    strategy: Literal["budget", "classic"] = setting(
        "budget",
        "How Gaussians are added. budget splits those with the most error, on a schedule that ends at the budget. "
        "classic clones and splits those whose gradient is over a threshold, as in the original paper.",
    )
    view_order: Literal["spread", "shuffled"] = setting(
        "spread",
        "The order of the photos. spread puts cameras that are far apart next to each other, and shuffled is random.",
    )
    rms_weight: Annotated[float, between(0, 100)] = setting(
        1.0, "The weight of a root mean square term in the loss, which makes large errors count for more."
    )
    random_background_until: Fraction = setting(
        0.7,
        "Photos with alpha are trained over random colours. From this fraction of the run on, most steps use the "
        "background setting instead, unless that is black. 1 makes the outline equally good over every colour.",
    )
    opacity_noise: Annotated[float, between(0, 10)] = setting(
        1.5,
        "Reduces overfitting with random noise on the opacities during training. "
        "This is the noise's standard deviation, in logits. 0 turns it off.",
    )
    opacity_noise_views: ViewCount = setting(
        20,
        "A scene with up to this many photos gets the full opacity noise. "
        "With more, the noise is multiplied by (this / photos) to the power 1.5.",
        group=FINE_TUNING,
    )
    long_run_noise_views: Annotated[int, between(0, 10**6)] = setting(
        20,
        "In runs of over 3,000 steps, a Gaussian seen in few photos gets the full opacity noise. "
        "Few is this value times log10(steps / 3,000). It needs the budget strategy. "
        "With dense Adam, every Gaussian counts as seen in all photos.",
        group=FINE_TUNING,
    )
    long_run_dropout: Annotated[float, between(0, 0.9)] = setting(
        0.15,
        "In long runs, the chance that a Gaussian with the full opacity noise is left out of a step. "
        "It rises from nothing at 3,000 steps to this at 30,000, and falls with the noise.",
        group=FINE_TUNING,
    )
    long_run_aspect: Annotated[float, between(0, 10**6)] = setting(
        6.0,
        "Prevents shards in long runs: the largest ratio of length to width of a Gaussian with the full opacity "
        "noise, at 30,000 steps or more. It is looser with more photos or fewer steps. 0 is no limit.",
        group=FINE_TUNING,
    )

    start_opacity: Annotated[float, between(0.01, 0.99)] = setting(0.3, "The initial opacity of the Gaussians.")
    start_scale: Annotated[float, between(0.001, 100)] = setting(
        0.45, "The initial size of a Gaussian, as a multiple of the distance to its nearest neighbours."
    )
    seed_share: Annotated[float, between(0, 0.9)] = setting(
        0.1, "The share of the budget that is initialised in parts of the photos where the scene has few points."
    )
    stereo_share: Annotated[float, between(0, 0.9)] = setting(
        0.35, "The share of the budget that is initialised by stereo matching between neighbouring photos."
    )

    mean_rate: LearningRate = setting(
        1.1e-3, "The initial learning rate of the positions, as a fraction of the scene's extent."
    )
    mean_rate_end: LearningRate = setting(
        2.2e-5,
        "The final learning rate of the positions, reached by exponential decay. 0 means a thousandth of mean_rate.",
    )
    mean_rate_delay: Annotated[float, between(0.1, 100)] = setting(
        2.0,
        "Delays the decay of the positions' learning rate: it follows the run's progress to this power. "
        "1 is plain exponential decay.",
        group=FINE_TUNING,
    )
    mean_rate_by_size: Annotated[float, between(0, 2)] = setting(
        0.7,
        "Lets large Gaussians move faster: a position's learning rate grows with the Gaussian's largest scale to "
        "this power. 0 turns it off.",
        group=FINE_TUNING,
    )
    mean_rate_by_axis: Annotated[float, between(0, 2)] = setting(
        0.6,
        "Lets a Gaussian move faster along its long axes than its short ones, in the ratio of their scales to this "
        "power. 0 turns it off.",
        group=FINE_TUNING,
    )
    scale_rate: LearningRate = setting(0.06, "The learning rate of the log scales.")
    rotation_rate: LearningRate = setting(0.008, "The learning rate of the rotation quaternions.")
    opacity_rate: LearningRate = setting(0.12, "The learning rate of the opacity logits.")
    colour_rate: LearningRate = setting(
        0.008, "The learning rate of the base colours (spherical harmonics of degree 0)."
    )
    sh_rate: LearningRate = setting(
        0.006, "The learning rate of the view-dependent colours (spherical harmonics of degree 1 and up)."
    )
    sh_views: ViewCount = setting(
        250,
        "Reduces overfitting in a scene with fewer photos than this: sh_rate is multiplied by the square root of "
        "(photos / this).",
        group=FINE_TUNING,
    )
    sh_decay: Annotated[float, between(0, 100)] = setting(
        1.3,
        "Reduces overfitting with weight decay on the view-dependent colours. "
        "It is scaled up if few photos overlap, and down if many do.",
    )
    long_run_damping: Fraction = setting(
        0.15,
        "Lowers the learning rates of long runs: all are multiplied by (3,000 / steps) to this power, and by 1.25 at "
        "most.",
        group=FINE_TUNING,
    )
    cooldown: Fraction = setting(
        0.3, "The final fraction of the run, over which all learning rates but the positions' fall to 2%."
    )
    betas: tuple[Beta, Beta] = setting((0.8, 0.95), "Adam's two betas.", group=FINE_TUNING)
    hidden_transmittance: Annotated[float, between(0, 0.5)] = setting(
        0.1,
        "Saves time by giving no gradient to Gaussians that are mostly hidden: the backward pass stops once the "
        "transmittance has fallen to this, and the blend at its square. 0 is exact. "
        "Only the CPU does this: a GPU is always exact.",
    )

    coarse_to_fine: tuple[tuple[StageNumber, StageNumber], ...] = setting(
        ((0.08, 4), (0.3, 2)),
        "Saves time by starting on smaller photos. "
        "Each pair is a fraction of the run, and the factor that the photos are shrunk by until then. "
        "An empty list also turns off strided_until.",
    )
    long_run_coarse_power: Fraction = setting(
        0.5,
        "Leaves a long run more steps for fine detail: in a run of over 3,000 steps, the fractions of coarse_to_fine "
        "are multiplied by (3,000 / steps) to this power.",
        group=FINE_TUNING,
    )
    strided_until: Fraction = setting(
        0.7,
        "Saves time by training on one pixel of each 2x2 block, from the end of coarse_to_fine until this fraction "
        "of the run. It has no effect if coarse_to_fine is empty.",
    )
    reduced_blur_power: Annotated[float, between(0, 2)] = setting(
        1.0,
        "Keeps Gaussians from shrinking during coarse_to_fine: the rasterizer's low-pass blur is divided by the "
        "photos' reduction to this power. 0 keeps the full blur.",
        group=FINE_TUNING,
    )
    sh_interval: Fraction = setting(
        0.03,
        "The fraction of the run after which the next degree of spherical harmonics is switched on.",
        group=FINE_TUNING,
    )

    refine_spacing: Annotated[float, between(0.01, 1000)] = setting(
        1.5,
        "The steps between two rounds of densifying and culling, as a multiple of the square root of num_iters.",
        group=FINE_TUNING,
    )
    budget_scale: Annotated[float, between(0.001, 1000)] = setting(
        1.0, "Multiplies the automatic budget. It has no effect if max_gaussians is set."
    )
    grow_until: Fraction = setting(
        0.55,
        "The fraction of the run at which the number of Gaussians reaches the budget. The classic strategy ignores it.",
    )
    refine_until: Fraction = setting(0.8, "The fraction of the run at which densifying and culling end.")
    cull_opacity: Annotated[float, between(0, 0.5)] = setting(0.05, "Gaussians with an opacity below this are culled.")
    clearance: Fraction = setting(
        0.2,
        "Culls floaters close to the cameras' path. "
        "The cleared radius is this fraction of the distance from a camera to the nearest of the scene's points. "
        "0 turns it off.",
    )
    floater_views: Annotated[int, between(0, 10**6)] = setting(
        5,
        "Culls floaters between a camera and the scene's points, if fewer cameras than this have them in view. "
        "0 turns that off, and also the culling of Gaussians outside the silhouettes of photos with alpha.",
    )
    smallest_width: Annotated[float, between(0, 10)] = setting(
        0.15,
        "Prevents needles: the smallest standard deviation across a Gaussian, in pixels of the nearest photo. "
        "0 is no limit.",
    )
    largest_size: Annotated[float, between(0, 10)] = setting(
        0.1,
        "Prevents haze: the largest standard deviation of a Gaussian, as a fraction of the scene's extent, or of its "
        "distance from the cameras if that is larger. 0 is no limit.",
    )
    largest_size_from: Annotated[int, between(0, 10**9)] = setting(
        5000,
        "The step from which largest_size applies, or the middle of a longer run if that comes first. "
        "Until then, large Gaussians stand in for what is not yet densified.",
    )
    largest_survey_size: Annotated[float, between(0, 10)] = setting(
        0.04,
        "Prevents haze where all the cameras look down, as in a drone's survey: the largest standard deviation "
        "of a Gaussian near the scene's points, as a fraction of its distance from the cameras. 0 is no limit.",
    )
    free_space_weight: Annotated[float, between(0, 10)] = setting(
        0.05,
        "Removes haze and floaters: the weight of a loss on anything rendered in front of the scene's points. "
        "0 turns it off.",
    )
    normal_weight: Annotated[float, between(0, 10)] = setting(
        0.05, "With --smooth-surfaces, the weight of the loss between the Gaussians' normals and the rendered depth's."
    )
    correct_drift: bool = setting(
        False,
        "Lets pose refinement also correct the drift that neighbouring cameras share. "
        "The splat is then sharper, but can be a few pixels out of line with the poses as they were given.",
    )
    depth_weight: Annotated[float, between(0, 100)] = setting(
        0.3,
        "The weight of the depth loss, in a scene with depth maps. It decays to a fifth over the run. "
        "With 0, the maps are not used.",
    )

    def __post_init__(self) -> None:
        validate(self)
        if 0 < self.long_run_aspect < 1:
            raise SplatTrainError("long_run_aspect is below 1. Give 1 or more, or 0 for no limit.")
        if any(factor < 1 or until > 1 for until, factor in self.coarse_to_fine):
            raise SplatTrainError(
                "coarse_to_fine holds a time above 1 or a factor below 1. Give pairs such as [0.25, 4]."
            )

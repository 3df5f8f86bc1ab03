"""What happens when. Everything is a function of the step, so a checkpoint need not hold it.

A step is one view. With several processes, each pass of the loop takes `batch` steps at once.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from splattrain.backends.model import AdamSettings, LearningRates
from splattrain.backends.rasterizer import BLUR
from splattrain.photo import Colour
from splattrain.scene.photos.strides import STRIDE
from splattrain.settings.config import Config

_TUNED_STEPS = 3000  # the length of run that the recipe's learning rates suit
_LARGEST_SHORT_RUN_FACTOR = 1.25  # on the learning rates
_COOLED_SHARE = 0.02  # of a learning rate, at the end of the cooldown
_SMALLEST_BATCH_BETA = 0.5
_FEWEST_STEPS_BETWEEN_ROUNDS = 5  # of densifying
_HIGHEST_SH_DEGREE = 3
_GROWTH_POWER = 0.8  # below 1, the count of Gaussians grows fastest at the start
_PLAIN_SIZE = 0.007  # of the extent: a Gaussian this long has the means' learning rate itself
_SMALLEST_SIDE = 64  # coarse-to-fine never takes a typical photo's shorter side below this
SMALLEST_REDUCTION = 1.5  # a copy any larger would cost more than it saves
_NOISE_FADES = 0.1  # over this last part of the run, so that the splat is right without it
_CHOSEN_BACKGROUND_SHARE = 0.85  # of the last steps. The others keep the outline nearly right over any colour
_PLAIN_OVERLAP = 25  # overlapping views. With so many, the recipe's `sh_decay` holds as it is
_LARGEST_DECAY_FACTOR = 4
# An exponential decay cannot reach zero, so `mean_rate_end = 0` stands for this fraction of `mean_rate`.
_END_RATE_FOR_ZERO = 1e-3
# Independent streams of random numbers.
ORDER, _BACKGROUND, DENSIFICATION, SEEDING, NOISE, DEPTH_SEEDING, _STRIDES, _BACKGROUND_TURNS = range(8)
_STEPS_PER_DRAW = 256


@lru_cache(maxsize=8)
def _uniform_block(seed: int, stream: int, block: int) -> list[list[float]]:
    numbers: list[list[float]] = np.random.default_rng([seed, stream, block]).random((_STEPS_PER_DRAW, 3)).tolist()
    return numbers


@dataclass(frozen=True)
class Schedule:
    config: Config
    extent: float
    short_side: int  # of a typical photo
    views: int  # for training, over all processes
    overlapping_views: float = _PLAIN_OVERLAP
    batch: int = 1
    first_sh_degree: int = 0

    def progress(self, step: int) -> float:
        return min(1.0, step / self.config.num_iters)

    def random(self, stream: int, *place: int) -> np.random.Generator:
        """Random numbers that depend only on the seed, the stream and a place in it, such as the step."""
        return np.random.default_rng([self.config.seed, stream, *place])

    def uniform(self, stream: int, step: int) -> list[float]:
        """A step's three numbers from 0 up to 1. They are drawn in blocks, as a generator starts slowly."""
        block, place = divmod(step, _STEPS_PER_DRAW)
        return _uniform_block(self.config.seed, stream, block)[place]

    def background_under_alpha(self, step: int) -> Colour:
        """Against a changing colour, the only way to match an empty pixel is to be transparent.

        A background that the user has chosen takes most of the last steps, so that the outline suits it best.
        """
        config = self.config
        is_late = self.progress(step) >= config.recipe.random_background_until
        is_its_turn = self.uniform(_BACKGROUND_TURNS, step)[0] < _CHOSEN_BACKGROUND_SHARE
        if config.background != Config.background and is_late and is_its_turn:
            return config.background
        red, green, blue = self.uniform(_BACKGROUND, step)
        return red, green, blue

    def reduction(self, step: int) -> float:
        recipe = self.config.recipe
        for_length = min(1, _TUNED_STEPS / self.config.num_iters) ** recipe.long_run_coarse_power
        stages = sorted(recipe.coarse_to_fine)
        factor = next((factor for until, factor in stages if self.progress(step) < until * for_length), 1.0)
        factor = min(factor, self.short_side / _SMALLEST_SIDE)
        return factor if factor >= SMALLEST_REDUCTION else 1.0

    def stride(self, step: int) -> int:
        """Between the pixels that a step trains on."""
        recipe = self.config.recipe
        if not recipe.coarse_to_fine or self.short_side < STRIDE * _SMALLEST_SIDE:
            return 1
        return STRIDE if self.reduction(step) == 1 and self.progress(step) < recipe.strided_until else 1

    def first_pixel(self, step: int) -> tuple[int, int]:
        """The column and the row at which a strided step starts."""
        across, down, _ = self.uniform(_STRIDES, step)
        return int(STRIDE * across), int(STRIDE * down)

    def blur(self, step: int, stride: int) -> float:
        """In a step's own pixels. With all of it, a reduced stage would shrink the Gaussians to make up for it."""
        return BLUR / (self.reduction(step) ** self.config.recipe.reduced_blur_power * stride**2)

    def sh_degree(self, step: int) -> int:
        interval = self.config.recipe.sh_interval
        reached = int(min(_HIGHEST_SH_DEGREE, self.progress(step) / interval)) if interval else _HIGHEST_SH_DEGREE
        return min(self.config.sh_degree, max(reached, self.first_sh_degree))

    def _noise_left(self, step: int) -> float:
        return min(1, (1 - self.progress(step)) / _NOISE_FADES)

    def opacity_noise(self, step: int) -> float:
        """The standard deviation of the noise on the opacities' logits, where there are few views."""
        return self.config.recipe.opacity_noise * self._noise_left(step)

    def dropout(self, step: int) -> float:
        """The chance that a Gaussian which few views show is left out of this step."""
        return self.config.recipe.long_run_dropout * self.longness * self._noise_left(step)

    @property
    def _tenfolds(self) -> float:
        """By which the run is longer than those that the recipe suits. Longer runs overfit more."""
        return max(0, math.log10(self.config.num_iters / _TUNED_STEPS))

    @property
    def longness(self) -> float:
        """From 0, for a run of up to 3,000 steps, to 1 for one of 30,000 or more."""
        return min(1, self._tenfolds)

    @property
    def few_views(self) -> float:
        """A Gaussian that no more views than this show gets all of the noise."""
        return self.config.recipe.long_run_noise_views * self._tenfolds

    def _cooling(self, step: int) -> float:
        cooldown = self.config.recipe.cooldown
        if not cooldown:
            return 1.0
        return min(1, _COOLED_SHARE + (1 - _COOLED_SHARE) * (1 - self.progress(step)) / cooldown)

    def learning_rates(self, step: int) -> LearningRates:
        recipe = self.config.recipe
        for_length = min(_LARGEST_SHORT_RUN_FACTOR, (_TUNED_STEPS / self.config.num_iters) ** recipe.long_run_damping)
        factor = for_length * math.sqrt(self.batch)  # a batch averages out noise, so it can take larger steps
        cooled = factor * self._cooling(step)
        decayed = self.progress(step) ** recipe.mean_rate_delay
        mean_rate_end = recipe.mean_rate_end or _END_RATE_FOR_ZERO * recipe.mean_rate
        sh_rate = recipe.sh_rate * math.sqrt(min(1, self.views / recipe.sh_views))
        return LearningRates(
            mean=factor * self.extent * recipe.mean_rate ** (1 - decayed) * mean_rate_end**decayed,
            scale=cooled * recipe.scale_rate,
            rotation=cooled * recipe.rotation_rate,
            opacity=cooled * recipe.opacity_rate,
            colour=cooled * recipe.colour_rate,
            sh=cooled * sh_rate,
        )

    def adam(self, step: int) -> AdamSettings:
        recipe = self.config.recipe
        # With a batch, the moments age as fast by the view as without.
        first_beta, second_beta = (max(beta**self.batch, min(beta, _SMALLEST_BATCH_BETA)) for beta in recipe.betas)
        learning_rates = self.learning_rates(step)
        for_overlap = min(_LARGEST_DECAY_FACTOR, (_PLAIN_OVERLAP / self.overlapping_views) ** 2)
        return AdamSettings(
            learning_rates=learning_rates,
            betas=(first_beta, second_beta),
            size_power=recipe.mean_rate_by_size,
            size=_PLAIN_SIZE * self.extent,
            axis_power=recipe.mean_rate_by_axis,
            sh_decay=min(1.0, recipe.sh_decay * for_overlap * learning_rates.sh),
        )

    def planned_count(self, step: int, start: int, budget: int) -> int:
        """How many Gaussians the budget strategy aims at. The budget may be less than the starting count."""
        grown = min(1, self.progress(step) / max(self.config.recipe.grow_until, 1e-9)) ** _GROWTH_POWER
        return min(budget, int(start + (budget - start) * grown))

    @property
    def densify_every(self) -> int:
        spacing = round(self.config.recipe.refine_spacing * math.sqrt(self.config.num_iters))
        return max(self.batch, _FEWEST_STEPS_BETWEEN_ROUNDS, spacing)

    def passed(self, step: int, interval: int) -> bool:
        """Whether the pass of the loop that ended at `step` crossed a multiple of `interval`."""
        return interval > 0 and step // interval > (step - self.batch) // interval

    def is_refining(self, step: int) -> bool:
        return self.progress(step) < self.config.recipe.refine_until

    def densifies_at(self, step: int) -> bool:
        return self.passed(step, self.densify_every) and self.is_refining(step)

    def constrains_at(self, step: int) -> bool:
        """After densifying has ended, the terms' limits on a Gaussian's shape are still applied at its interval."""
        is_due = self.passed(step, self.densify_every) and step < self.config.num_iters
        return is_due and not self.densifies_at(step)

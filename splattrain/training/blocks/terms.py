"""The terms whose state the coarse run settles, in the form that they have there and in a block."""

from functools import partial

import torch
from torch import Tensor

from splattrain.geometry.gaussians import Gaussians
from splattrain.training.blocks.confinement import Confinement, Territory
from splattrain.training.blocks.pieces import Pieces
from splattrain.training.terms.exposure import Exposure
from splattrain.training.terms.motion.term import CameraMotion
from splattrain.training.terms.registry import TermMaker, Terms
from splattrain.training.terms.sky.candidates import Surroundings
from splattrain.training.terms.sky.detection import survey_sky
from splattrain.training.terms.sky.dome import Dome
from splattrain.training.terms.sky.term import Sky
from splattrain.training.terms.term import Context, Sample, Term


class CoarseSky(Sky):
    """Its dome is the whole splat's, so it may take more of the coarse run's small budget."""

    largest_dome_share = 0.3


def coarse_terms(context: Context) -> Terms:
    return Terms.create(context, {Sky: CoarseSky.create})


def _take_over(settled: dict[str, list[float]], state: dict[str, Tensor]) -> None:
    for name, tensor in state.items():
        if len(settled.get(name, ())) == tensor.numel():  # or the coarse run did without that term
            tensor.copy_(torch.tensor(settled[name]).view_as(tensor))


def _continued_motion(settled: dict[str, list[float]], context: Context) -> CameraMotion | None:
    """A block goes on fitting it, since its photos are larger than the coarse run's and show slighter motion."""
    term = CameraMotion.create(context)
    if term is not None:
        _take_over(settled, term.state())
    return term


class FrozenExposure(Exposure):
    """Applies the coarse run's gains and vignetting. Blocks that fitted their own would differ in brightness."""

    @classmethod
    def of(cls, settled: dict[str, list[float]], context: Context) -> "FrozenExposure | None":
        if not context.config.exposure:
            return None
        term = cls(context)
        _take_over(settled, Exposure.state(term))
        return term

    def state(self) -> dict[str, Tensor]:
        return {}

    def correct(self, image: Tensor, sample: Sample) -> Tensor:
        return self._model.correct(image, self._shot(sample), None)

    def between_steps(self, step: int) -> None:
        pass


class FrozenSky(Sky):
    """Keeps the block's own Gaussians out of the photos' sky. The dome is the coarse run's."""

    @classmethod
    def under(cls, pieces: Pieces, context: Context) -> "FrozenSky | None":
        dome = pieces.coarse.world.dome
        if dome is None:
            return None
        surroundings = Surroundings.of(context.scene)
        found = survey_sky(context, surroundings)
        if found is None:
            return None
        return cls(Dome(dome.centre - pieces.offset, dome.radius, surroundings.axes), found, context)

    def adjust_start(self, start: Gaussians, budget: int) -> Gaussians:
        self._has_dome.fill(1)
        return start

    def constrain(self, geometry: Tensor, step: int) -> None:
        pass


def block_terms(territory: Territory, context: Context) -> Terms:
    from_coarse: dict[type[Term], TermMaker] = {
        Exposure: partial(FrozenExposure.of, territory.pieces.coarse.exposure),
        CameraMotion: partial(_continued_motion, territory.pieces.coarse.motion),
        Sky: partial(FrozenSky.under, territory.pieces),
    }
    return Terms.create(context, from_coarse, [Confinement(territory, context)])

"""The terms that there are, and those of one run acting as one."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from splattrain.backends import channels
from splattrain.backends.backend import Backend
from splattrain.backends.rasterizer import CameraGradient, Frame, FrameGradients, Projected, ScreenGradients
from splattrain.geometry.camera import Camera
from splattrain.geometry.gaussians import Gaussians
from splattrain.geometry.world import World
from splattrain.scene.model import View
from splattrain.settings.config import Config
from splattrain.training.terms.clearance import CameraClearance
from splattrain.training.terms.custom_loss import CustomLossTerm
from splattrain.training.terms.depth.term import DepthPrior
from splattrain.training.terms.exposure import Exposure
from splattrain.training.terms.free_space import FreeSpace
from splattrain.training.terms.max_scale import MaxScale
from splattrain.training.terms.min_scale import MinScale
from splattrain.training.terms.motion.term import CameraMotion
from splattrain.training.terms.normals import Normals
from splattrain.training.terms.poses import PoseRefinement
from splattrain.training.terms.silhouettes import Silhouettes
from splattrain.training.terms.sky.term import Sky
from splattrain.training.terms.survey_scale import SurveyScale
from splattrain.training.terms.term import Context, Sample, Term
from splattrain.training.terms.transient_mask import TransientMask

TERMS: list[type[Term]] = [
    PoseRefinement,
    Exposure,
    CameraMotion,
    TransientMask,
    DepthPrior,
    Sky,
    FreeSpace,
    Normals,
    CameraClearance,
    Silhouettes,
    MaxScale,
    SurveyScale,
    MinScale,
]
TermMaker = Callable[[Context], Term | None]


class Terms(Term):
    def __init__(self, terms: Sequence[Term] = ()) -> None:
        self._terms = terms
        self.needs_camera_gradient = any(term.needs_camera_gradient for term in terms)
        self.frozen_rows = next((term.frozen_rows for term in terms if term.frozen_rows is not None), None)

    @classmethod
    def create(
        cls, context: Context, instead: Mapping[type[Term], TermMaker] | None = None, further: Sequence[Term] = ()
    ) -> "Terms":
        """`instead` has other ways to make some of the terms."""
        kinds: list[type[Term]] = [*TERMS, CustomLossTerm]
        created = [(instead or {}).get(kind, kind.create)(context) for kind in kinds]
        return Terms([term for term in (*created, *further) if term is not None])

    @classmethod
    def constrains(cls, config: Config) -> bool:
        return any(kind.constrains(config) for kind in TERMS)

    @classmethod
    def adds_gaussian_gradients(cls, config: Config) -> bool:
        return any(kind.adds_gaussian_gradients(config) for kind in TERMS)

    def state(self) -> dict[str, Tensor]:
        return {f"{term.name}/{key}": tensor for term in self._terms for key, tensor in term.state().items()}

    def adjust_start(self, start: Gaussians, budget: int) -> Gaussians:
        for term in self._terms:
            start = term.adjust_start(start, budget)
        return start

    def needs_every_pixel(self, view: View, progress: float) -> bool:
        return any(term.needs_every_pixel(view, progress) for term in self._terms)

    def adjust_camera(self, view: View, camera: Camera) -> Camera:
        for term in self._terms:
            camera = term.adjust_camera(view, camera)
        return camera

    def readout(self, sample: Sample) -> np.ndarray | None:
        answers = (term.readout(sample) for term in self._terms)
        return next((readout for readout in answers if readout is not None), None)

    def screen_gradients(self, backend: Backend, projected: Projected, sample: Sample) -> ScreenGradients | None:
        answers = (term.screen_gradients(backend, projected, sample) for term in self._terms)
        given = [gradients for gradients in answers if gradients is not None]
        return reduce(channels.summed, given) if given else None

    def needs_depth(self, sample: Sample) -> bool:
        return any(term.needs_depth(sample) for term in self._terms)

    def correct(self, image: Tensor, sample: Sample) -> Tensor:
        for term in self._terms:
            image = term.correct(image, sample)
        return image

    def pixel_weights(self, image: Tensor, sample: Sample) -> Tensor | None:
        product = None
        for term in self._terms:
            weights = term.pixel_weights(image, sample)
            if weights is not None:
                product = weights if product is None else product * weights
        return product

    def gaussian_gradients(self, backend: Backend, projected: Projected, frame: Frame, sample: Sample) -> Tensor | None:
        answers = [term.gaussian_gradients(backend, projected, frame, sample) for term in self._terms]
        tables = [rows for rows in answers if rows is not None]
        if len(tables) < 2:
            return tables[0] if tables else None
        total = tables[0].new_zeros(len(tables[0]), max(rows.shape[1] for rows in tables))
        for rows in tables:
            total[:, : rows.shape[1]] += rows
        return total

    def backward(self, gradients: FrameGradients, frame: Frame, sample: Sample) -> FrameGradients:
        for term in reversed(self._terms):
            gradients = term.backward(gradients, frame, sample)
        return gradients

    def step(self, sample: Sample, camera_gradient: CameraGradient | None) -> None:
        for term in self._terms:
            term.step(sample, camera_gradient)

    def between_steps(self, step: int) -> None:
        for term in self._terms:
            term.between_steps(step)

    def constrain(self, geometry: Tensor, step: int) -> None:
        for term in self._terms:
            term.constrain(geometry, step)

    def to_cull(self, geometry: Tensor, step: int) -> Tensor:
        union = torch.zeros(len(geometry), dtype=torch.bool, device=geometry.device)
        for term in self._terms:
            chosen = term.to_cull(geometry, step)
            if chosen is not None:
                union |= chosen
        return union

    def limit_growth(self, geometry: Tensor, statistics: Tensor, budget: int) -> int:
        for term in self._terms:
            budget = term.limit_growth(geometry, statistics, budget)
        return budget

    def adjust_world(self, world: World) -> World:
        for term in self._terms:
            world = term.adjust_world(world)
        return world

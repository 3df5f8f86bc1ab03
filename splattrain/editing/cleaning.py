"""Removing floaters. Guesses name the suspects, and whichever of them the pictures need stay.

A trial draws each view with the suspects and without. The change in each pixel's squared error is shared among the
suspects by their blend weights there, so a clump is judged as a whole although none of its Gaussians matters alone.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.backend import Backend
from splattrain.backends.model import ERROR, STATISTICS, VIEWS, Parameters
from splattrain.backends.rasterizer import SMALLEST_ALPHA, Frame, FrameGradients, Projected
from splattrain.editing.evidence import TrainingPhotos, Witness, photo_witnesses, render_witnesses, with_photo_cameras
from splattrain.editing.suspects import is_out_of_place
from splattrain.events import ShowProgress
from splattrain.geometry.bounds import is_background
from splattrain.geometry.gaussians import OPACITY, Gaussians
from splattrain.geometry.splat import Splat
from splattrain.rendering.scores import colour_fitted
from splattrain.support.sampling import spaced
from splattrain.support.text import counted

_SURVEY_VIEWS = 32  # that look for suspects
_SUSPICIOUS_ERROR = 4  # times a view's mean squared error
_LARGEST_ERROR = 20  # in the same unit, so that one view's passer-by does not outweigh all other views
_CUTS = 4  # of the errors to that limit, each of which lowers their mean

_SCORED_VIEWS = 20  # that every trial draws
_SIGHTINGS = 4  # of a suspect, after which a further view is drawn for its sake only if it is large there
_HIDDEN_SIGHTING = 0.2  # what a view counts for if the suspect is in its field but behind something
_LARGE_AREA = 0.03  # of a picture
_MOST_TRIALS = 6
_GLARING_VOTES = 0.25  # the share of its most votes by which the views must find a suspect harmful
_BORROWED_GAIN = 0.05  # the smallest gains, up to this share of all, may be owed to a floater nearby
_INVISIBLE_LOGIT = -30.0
_AREA_IN_RADII = 0.6  # a Gaussian's integral, over the product of the radii at which it is cut off

_TOLERATED_SHARE = 0.003  # of the squared error, which is 0.013 dB
_SAFETY_MARGIN = 0.2  # of that, to aim at, since each suspect's harm is an estimate
_ASSUMED_ERROR = 7e-4  # of a splat without photos, which is 31.5 dB

_UNCHANGED = 0.02  # the most by which a pixel may change and count fully in the fit of exposure
_CHANGED_WEIGHT = 0.1  # of the other pixels in that fit
_LEAST_EXPLAINED = 0.25  # of a photo's variance. One that the render explains less of is not of this view
_SMALLEST_ERROR = 1e-10


class Cleaning(NamedTuple):
    is_floater: np.ndarray
    has_photos: bool  # whether they were checked against photos
    verdict: str  # what their removal does to the pictures, for the user


class _Survey(NamedTuple):
    views: np.ndarray  # that show each Gaussian
    is_contradicted: np.ndarray  # it lies where the renders differ most from the photos
    photos_fit: bool


class _Trial:
    """Sums over the views, with an entry for each suspect. Errors are the mean squared errors of views."""

    def __init__(self, count: int) -> None:
        self.scores: list[tuple[float, float]] = []  # the error of each scored view, with the suspects and without
        self.usual_error = 0.0  # what the suspects do not cause
        self.harm = np.zeros(count)  # the error that its removal adds
        self._most_votes = np.zeros(count)  # the usual error in the area that it covers
        self._votes = np.zeros(count)  # the harm, with each view's held to that much either way
        self._views_in_field = np.zeros(count)
        self._needs_sighting = np.ones(count, bool)

    def add_view(self, statistics: np.ndarray, areas: np.ndarray, usual_error: float) -> None:
        """`statistics` are the model's, which have summed this view and those before it."""
        harm = statistics[:, ERROR] - self.harm
        limit = usual_error * areas
        self.usual_error += usual_error
        self.harm += harm
        self._most_votes += limit
        self._votes += harm.clip(-limit, limit)
        self._views_in_field += areas > 0
        self._needs_sighting = np.maximum(statistics[:, VIEWS], _HIDDEN_SIGHTING * self._views_in_field) < _SIGHTINGS

    def needs_view(self, areas: np.ndarray) -> bool:
        """`areas` are the suspects' in that view. One that is about to go is checked wherever it is large."""
        may_go = self.harm <= _TOLERATED_SHARE * self.usual_error
        return bool((self._needs_sighting & (areas > 0)).any() or (may_go & (areas > _LARGE_AREA)).any())

    def is_plainly_needed(self) -> np.ndarray:
        return self.harm > self._most_votes

    def is_glaring(self) -> np.ndarray:
        """By the views' votes, since a real thing shares a floater's gain in the few views where it is behind it."""
        gains = np.where(self._votes < -_GLARING_VOTES * self._most_votes, -self.harm, 0).clip(min=0)
        return ~_is_affordable(gains, _BORROWED_GAIN * gains.sum())


def _decibels(error: float) -> float:
    return -10 * math.log10(max(error, _SMALLEST_ERROR))


def _squared_errors(render: Tensor, truth: Tensor, weights: Tensor, witness: Witness) -> Tensor:
    """`[H, W]`, once the render has the photo's exposure. `weights` are the pixels' in that fit; zero ignores one."""
    fitted = colour_fitted(render, truth * weights, weights, witness.settings.camera)
    exposed = (fitted / weights.clamp(min=_CHANGED_WEIGHT)).clamp(0, 1)
    return (exposed - truth).square().mean(0) * (weights > 0)


class _Judge:
    def __init__(
        self, gaussians: Gaussians, witnesses: list[Witness], backend: Backend, progress: ShowProgress, has_photos: bool
    ) -> None:
        self.has_photos = has_photos
        self.is_removed = np.zeros(len(gaussians), bool)
        self._gaussians = gaussians
        self._witnesses = witnesses
        self._model = backend.model
        self._rasterizer = backend.rasterizer
        self._device = backend.device
        self._progress = progress
        self._model.load(torch.from_numpy(gaussians.table), gaussians.sh_degree)

    def remove(self, rows: np.ndarray) -> None:
        """From all later trials. The rows keep their places."""
        if len(rows):
            self.is_removed[rows] = True
            table = self._gaussians.table.copy()
            table[self.is_removed, OPACITY] = _INVISIBLE_LOGIT
            self._model.write("values", 0, torch.from_numpy(table))

    def _sample(self, count: int) -> list[Witness]:
        return [self._witnesses[index] for index in spaced(len(self._witnesses), count)]

    def _upload(self, rows: np.ndarray) -> Parameters:
        table = torch.from_numpy(self._gaussians.table[rows])
        return self._rasterizer.projector.upload(table, self._gaussians.sh_degree)

    def _draw_whole(self, witness: Witness) -> tuple[Projected, Frame]:
        projected = self._rasterizer.projector.forward(self._model, replace(witness.settings, for_training=True))
        return projected, self._rasterizer.blender.forward(projected, witness.background)

    def _share_out(self, projected: Projected, frame: Frame, amounts: Tensor) -> None:
        """Adds the pixels' amounts to the statistics of their Gaussians, by blend weight."""
        gradients = self._rasterizer.blender.backward(frame, FrameGradients(torch.ones_like(frame.colour)), amounts)
        self._rasterizer.projector.backward(self._model, projected, gradients)

    def _clear_statistics(self) -> None:
        self._model.write("statistics", 0, torch.zeros(self._model.count, STATISTICS))

    def _statistics(self) -> np.ndarray:
        return self._model.read("statistics", 0, self._model.count).cpu().numpy()

    def _truth(self, witness: Witness) -> tuple[Tensor, Tensor] | None:
        """The photo, and which of its pixels count."""
        photo = witness.photo()
        if photo is None or photo.kept == 0:
            return None
        truth = photo.over(witness.background).to(self._device)
        return truth, torch.ones_like(truth[0]) if photo.keep is None else photo.keep.to(truth)

    def _counting(self, job: str, witnesses: list[Witness]) -> Iterator[Witness]:
        for done, witness in enumerate(witnesses, 1):
            yield witness
            self._progress(job, done, len(witnesses), "view")

    def survey(self) -> _Survey:
        self._clear_statistics()
        sample = self._sample(_SURVEY_VIEWS)
        fitting = 0
        for witness in self._counting("Looking for floaters", sample):
            projected, frame = self._draw_whole(witness)
            excess = torch.zeros_like(frame.alpha)
            if found := self._truth(witness):
                truth, keep = found
                errors = _squared_errors(frame.colour.clamp(0, 1), truth, keep, witness)
                if _is_of_this_view(truth, keep, errors):
                    fitting += 1
                    excess = (_relative(errors, keep) - _SUSPICIOUS_ERROR) * keep
            self._share_out(projected, frame, excess)
        statistics = self._statistics()
        return _Survey(statistics[:, VIEWS], statistics[:, ERROR] > 0, photos_fit=2 * fitting > len(sample))

    def _errors(self, witness: Witness, before: Tensor, after: Tensor) -> tuple[Tensor, Tensor] | None:
        """Each pixel's, with the suspects and without. None if the view's photo is of no use."""
        if not self.has_photos:
            return torch.zeros_like(before[0]), (after - before).square().mean(0)
        if not (found := self._truth(witness)):
            return None
        truth, keep = found
        weights = keep * torch.where((after - before).abs().amax(0) > _UNCHANGED, _CHANGED_WEIGHT, 1)
        old = _squared_errors(before, truth, weights, witness)
        new = _squared_errors(after, truth, weights, witness)
        return (old, new) if _is_of_this_view(truth, keep, torch.minimum(old, new)) else None

    def trial(self, is_suspect: np.ndarray, is_thorough: bool) -> _Trial:
        """A thorough one goes on through the other views, until each suspect has been sighted often enough."""
        self._clear_statistics()
        suspects = self._upload(is_suspect)
        others = self._upload(~is_suspect & ~self.is_removed)
        scored = self._sample(_SCORED_VIEWS)
        spare = [self._witnesses[index] for index in np.random.default_rng(0).permutation(len(self._witnesses))]
        order = list(dict.fromkeys(scored + spare)) if is_thorough else scored
        rows = np.flatnonzero(is_suspect)
        trial = _Trial(len(rows))
        for witness in self._counting("Checking removals", order):
            alone = self._rasterizer.projector.forward(suspects, witness.settings)
            areas = _areas(alone)
            if witness not in scored and not trial.needs_view(areas):
                continue
            cover = self._rasterizer.blender.forward(alone, witness.background).alpha.clamp(min=SMALLEST_ALPHA)
            after = self._rasterizer.draw(others, witness.settings, witness.background).colour.clamp(0, 1)
            projected, frame = self._draw_whole(witness)
            if not (errors := self._errors(witness, frame.colour.clamp(0, 1), after)):
                continue
            old, new = errors
            self._share_out(projected, frame, (new - old) / cover)
            usual_error = float(torch.minimum(old, new).mean()) if self.has_photos else _ASSUMED_ERROR
            trial.add_view(self._statistics()[rows], areas, usual_error)
            if witness in scored:
                trial.scores.append((float(old.mean()), float(new.mean())))
        return trial


def _areas(projected: Projected) -> np.ndarray:
    """About the share of the picture that each Gaussian would cover if nothing hid it."""
    gaussians = projected.plain()
    camera = projected.settings.camera
    boxes = _AREA_IN_RADII * gaussians.radii.float().prod(1) / (camera.width * camera.height)
    return (gaussians.opacities * boxes.clamp(max=1)).cpu().numpy()


def _relative(errors: Tensor, keep: Tensor) -> Tensor:
    """In units of their mean. The largest are cut down, so that a glaring floater does not hide a faint one."""
    for _ in range(_CUTS):
        mean = (errors.sum() / keep.sum()).clamp(min=_SMALLEST_ERROR)
        errors = (errors / mean).clamp(max=_LARGEST_ERROR)
    return errors


def _is_of_this_view(truth: Tensor, keep: Tensor, errors: Tensor) -> bool:
    """False for a blank photo, or one of something else."""
    mean = (truth * keep).sum((1, 2), keepdim=True) / keep.sum()
    spread = ((truth - mean).square().mean(0) * keep).sum()
    return bool(errors.sum() < (1 - _LEAST_EXPLAINED) * spread)


def _is_affordable(harm: np.ndarray, tolerated: float) -> np.ndarray:
    """The most harmless removals, as far as they add up to `tolerated`. No gain pays for another's harm."""
    order = np.argsort(harm)
    is_affordable = np.empty(len(harm), bool)
    is_affordable[order] = np.cumsum(harm[order].clip(min=0)) <= tolerated
    return is_affordable


def _verdict(first: _Trial, last: _Trial, has_photos: bool) -> str:
    if not has_photos:
        agreement = _decibels(float(np.mean([error for _, error in last.scores])))
        return (
            f"With no photos, only what hardly shows was removed. The renders match the old ones to {agreement:.0f} dB"
        )
    before = np.mean([_decibels(error) for error, _ in first.scores])
    after = np.mean([_decibels(error) for _, error in last.scores])
    photos = counted(len(last.scores), "training photo")
    return f"Against {photos}, with exposure fitted, PSNR changed by {after - before:+.2f} dB, to {after:.2f} dB"


def _convicted(judge: _Judge, is_suspect: np.ndarray) -> Cleaning:
    """Suspects that overlap share their harm and gain. So the plain cases go first, and the rest are tried again."""
    if is_suspect.any() and not is_suspect.all():
        first = judge.trial(is_suspect, is_thorough=False)
        is_suspect[is_suspect] = ~first.is_plainly_needed()
        for number in range(_MOST_TRIALS):
            if not first.scores or not (is_suspect.any() or judge.is_removed.any()):
                break
            trial = judge.trial(is_suspect, is_thorough=number == 0)
            tolerated = _TOLERATED_SHARE * trial.usual_error
            is_glaring = trial.is_glaring()
            is_settled = -trial.harm[is_glaring].sum() <= tolerated or number >= _MOST_TRIALS // 2
            if is_settled and _is_affordable(trial.harm, tolerated).all():
                verdict = _verdict(first, trial, judge.has_photos)
                return Cleaning(is_suspect | judge.is_removed, judge.has_photos, verdict)
            judge.remove(np.flatnonzero(is_suspect)[is_glaring])
            is_suspect[is_suspect] = _is_affordable(trial.harm, _SAFETY_MARGIN * tolerated) & ~is_glaring
    return Cleaning(np.zeros_like(is_suspect), judge.has_photos, "The pictures are as they were")


def find_floaters(splat: Splat, photos: TrainingPhotos | None, backend: Backend, progress: ShowProgress) -> Cleaning:
    """The far background is never among them. Photos that do not look like the splat are not used."""
    survey = None
    if photos is not None:
        splat = with_photo_cameras(splat, photos.scene)
        judge = _Judge(splat.gaussians, photo_witnesses(splat, photos), backend, progress, has_photos=True)
        survey = judge.survey()
    if survey is None or not survey.photos_fit:
        judge = _Judge(splat.gaussians, render_witnesses(splat), backend, progress, has_photos=False)
        survey = judge.survey()
    return _convicted(judge, (survey.is_contradicted | is_out_of_place(splat, survey.views)) & ~is_background(splat))

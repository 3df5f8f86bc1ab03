"""Culls the Gaussians that lie where photos with alpha show nothing."""

import torch
from scipy import ndimage
from torch import Tensor

from splattrain.geometry.gaussians import MEAN, SCALE
from splattrain.support.sampling import spaced
from splattrain.training.terms.term import Context, Term
from splattrain.training.terms.visibility import MaskedView, mask_counts, some_of, view_counts
from splattrain.training.thumbnails import thumbnail

_MOST_VIEWS = 200
_SIDE = 96  # a mask's shorter side
_MARGIN = 3  # of its pixels, around all that is not empty
_CULLING_VIEWS = 16  # that are asked in one round
_LEAST_VOTES = 2
_VIEWS_PER_VOTE = 4  # a cut-out may miss a thin part in some photos


class Silhouettes(Term):
    name = "silhouettes"

    def __init__(self, views: list[MaskedView], seed: int) -> None:
        self._views = views
        self._seed = seed

    @classmethod
    def create(cls, context: Context) -> "Silhouettes | None":
        store = context.store
        if not (context.config.recipe.floater_views and context.group.any([store.has_alpha])[0]):
            return None
        views = []
        for index in spaced(len(store.views), _MOST_VIEWS):
            small = thumbnail(store, index, _SIDE)
            empty = ndimage.binary_erosion(small.empty, iterations=_MARGIN, border_value=1)
            views.append(MaskedView(small.camera, torch.from_numpy(empty).to(context.device)))
        return cls(views, context.config.seed)

    def to_cull(self, geometry: Tensor, step: int) -> Tensor:
        means = geometry[:, MEAN:SCALE]
        views = some_of(self._views, _CULLING_VIEWS, self._seed, step)
        empty_counts = mask_counts(means, views)
        suspects = (empty_counts >= _LEAST_VOTES).nonzero()[:, 0]
        to_cull = torch.zeros(len(means), dtype=torch.bool, device=means.device)
        in_view = view_counts(means[suspects], [view.camera for view in views])
        to_cull[suspects] = _VIEWS_PER_VOTE * empty_counts[suspects] >= in_view
        return to_cull

"""Ignores what only one photo shows: people, cars and their shadows.

Such a thing makes a whole patch of the photo differ in colour from the render. Detail that the splat has not yet
learned differs too, but both ways, so it cancels in the patch's mean and goes on training.
"""

from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d

from splattrain.training.terms.term import Context, Sample, Term

_PATCHES = 48  # along the picture's shorter side
_WARM_UP = 0.02  # of the run
_OVER_MEDIAN = 4.0  # a patch is an outlier if its error is so many times the picture's median
_SMALLEST_OUTLIER = 0.08  # of a colour, from 0 to 1
_NEIGHBOURHOOD = 5  # patches a side
_OUTLIER_SHARE = 0.5  # of a neighbourhood, for its middle to be ignored
_LEAST_WEIGHT = 0.02
_MARGIN = 1  # patches


class TransientMask(Term):
    name = "passers-by"

    @classmethod
    def create(cls, context: Context) -> "TransientMask | None":
        return cls() if context.config.ignore_passers_by else None

    def pixel_weights(self, image: Tensor, sample: Sample) -> Tensor | None:
        if sample.progress < _WARM_UP:
            return None
        differences = sample.photo.over(sample.background).sub_(image)
        if sample.photo.keep is not None:
            differences *= sample.photo.keep
        size = image.shape[1:]
        patch = max(1, min(size) // _PATCHES)
        errors = avg_pool2d(differences, patch, ceil_mode=True).abs().amax(0, keepdim=True)
        threshold = (_OVER_MEDIAN * errors.median()).clamp(min=_SMALLEST_OUTLIER)
        outliers = (errors > threshold).float()
        share = avg_pool2d(outliers, _NEIGHBOURHOOD, 1, _NEIGHBOURHOOD // 2, count_include_pad=False)
        ignored = max_pool2d((share > _OUTLIER_SHARE).float(), 2 * _MARGIN + 1, 1, _MARGIN)
        return interpolate(1 - (1 - _LEAST_WEIGHT) * ignored[None], scale_factor=patch)[0, 0, : size[0], : size[1]]

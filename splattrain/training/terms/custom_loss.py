"""A user's own loss, in plain torch. Autograd takes it as far as the render and the Gaussians' values."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from splattrain.backends.backend import Backend
from splattrain.backends.model import Model
from splattrain.backends.rasterizer import SMALLEST_ALPHA, Frame, FrameGradients, Projected
from splattrain.geometry.gaussians import MEAN, OPACITY, ROTATION, SCALE, SH, column_count
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import excerpt
from splattrain.training.custom_loss import CustomLoss
from splattrain.training.parallel.process_group import SharedError
from splattrain.training.terms.term import Context, Sample, Term, add_gradient

_REVIEW_EVERY = 100  # steps of one process. A review makes a GPU's host wait
_FEWEST_BROKEN = 10  # steps in one review that end a run, if they are also most of its steps


class Step:
    """What a loss is given. Its tensors are on the training device, and it is valid only until the loss returns."""

    def __init__(self, sample: Sample, image: Tensor, frame: Frame, projected: Projected, model: Model) -> None:
        self.number = sample.step
        self.progress = sample.progress
        """Through the run, from 0 to 1."""
        self.view = sample.view
        self.camera = projected.settings.camera
        """The one that drew `image`, at its size and with its refined pose."""
        self.background = sample.background
        self._sample = sample
        self._image = image
        self._frame = frame
        self._projected = projected
        self._model = model
        self._leaves: dict[str, Tensor] = {}

    def _leaf(self, name: str, copy: Callable[[], Tensor]) -> Tensor:
        """Only what the loss asks for is copied, and gets a gradient."""
        if name not in self._leaves:
            self._leaves[name] = copy().requires_grad_()
        return self._leaves[name]

    @property
    def image(self) -> Tensor:
        """`[3, H, W]`: the render over `background`, with the photo's exposure, and not clamped."""
        return self._leaf("colour", self._image.clone)

    @property
    def alpha(self) -> Tensor:
        """`[H, W]`."""
        return self._leaf("alpha", self._frame.alpha.clone)

    @property
    def depth(self) -> Tensor:
        """`[H, W]`: the mean depth along the camera's axis, and 0 where nothing is drawn."""
        assert self._frame.depth is not None
        return self._leaf("depth", self._frame.depth.clone) / self.alpha.clamp(min=SMALLEST_ALPHA / 2)

    @cached_property
    def photo(self) -> Tensor:
        """`[3, H, W]`, from 0 to 1, over `background`."""
        return self._sample.photo.over(self.background)

    @cached_property
    def mask(self) -> Tensor:
        """bool `[H, W]`: the pixels of the photo that count."""
        keep = self._sample.photo.keep
        return torch.ones_like(self._frame.alpha, dtype=torch.bool) if keep is None else keep > 0

    @cached_property
    def in_view(self) -> Tensor:
        """bool `[N]`: the Gaussians that reach into the picture, hidden or not."""
        return (self._projected.plain().radii > 0).all(1)

    @property
    def _geometry(self) -> Tensor:
        return self._leaf("geometry", self._model.geometry)

    @property
    def means(self) -> Tensor:
        """`[N, 3]`."""
        return self._geometry[:, MEAN:SCALE]

    @property
    def log_scales(self) -> Tensor:
        """`[N, 3]`."""
        return self._geometry[:, SCALE:ROTATION]

    @property
    def quaternions(self) -> Tensor:
        """`[N, 4]` as wxyz, of any length."""
        return self._geometry[:, ROTATION:OPACITY]

    @property
    def logit_opacities(self) -> Tensor:
        """`[N]`."""
        return self._geometry[:, OPACITY]

    @property
    def sh(self) -> Tensor:
        """`[N, (sh_degree + 1)², 3]`. The degrees that training has not yet reached stay as they are."""
        model = self._model
        return self._leaf("sh", lambda: model.read("values", 0, model.count)[:, SH:].clone()).unflatten(1, (-1, 3))


def _gradients_of(step: Step) -> dict[str, Tensor]:
    return {name: leaf.grad for name, leaf in step._leaves.items() if leaf.grad is not None}  # noqa: SLF001


def _as_rows(gradients: dict[str, Tensor], sh_degree: int) -> Tensor | None:
    geometry = gradients.get("geometry")
    sh = gradients.get("sh")
    if sh is None:
        return geometry
    if geometry is None:
        geometry = sh.new_zeros(len(sh), SH)
    return torch.cat([geometry, sh[:, : column_count(sh_degree) - SH]], 1)


class CustomLossTerm(Term):
    """It comes after every other term, so that it sees the image that is compared with the photo."""

    name = "custom loss"

    def __init__(self, loss: CustomLoss, context: Context) -> None:
        self._loss = loss
        self._context = context
        self._image = torch.empty(0)  # this step's
        self._gradients: dict[str, Tensor] = {}  # this step's
        self._are_finite: list[Tensor] = []  # since the last review
        self._has_warned = False

    @classmethod
    def create(cls, context: Context) -> "CustomLossTerm | None":
        return None if context.custom_loss is None else cls(context.custom_loss, context)

    def needs_depth(self, sample: Sample) -> bool:
        return True

    def correct(self, image: Tensor, sample: Sample) -> Tensor:
        self._image = image
        return image

    def _check(self, loss: object) -> None:
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            found = f"a tensor of shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else excerpt(loss)
            raise SplatTrainError(
                f"The loss {self._loss.name} returned {found}. Return a tensor of one number, or None to skip a step."
            )
        if not loss.requires_grad:
            raise SplatTrainError(
                f"The loss {self._loss.name} has no gradient. Compute it from the step's tensors, with torch alone "
                "and without detaching them, or return None to skip a step."
            )

    def _differentiate(self, step: Step) -> dict[str, Tensor]:
        """The gradients by the name of their leaf. If any is not finite, all are zeros."""
        with torch.enable_grad():
            loss = self._loss.function(step)
            if loss is None:
                return {}
            self._check(loss)
            loss.backward()  # type: ignore[no-untyped-call]
        gradients = _gradients_of(step)
        is_finite = torch.stack([each.detach().sum().isfinite() for each in (loss, *gradients.values())]).all()
        self._are_finite.append(is_finite)
        return {name: torch.where(is_finite, gradient, 0) for name, gradient in gradients.items()}

    def gaussian_gradients(self, backend: Backend, projected: Projected, frame: Frame, sample: Sample) -> Tensor | None:
        self._gradients = self._differentiate(Step(sample, self._image, frame, projected, backend.model))
        return _as_rows(self._gradients, projected.settings.sh_degree)

    def backward(self, gradients: FrameGradients, frame: Frame, sample: Sample) -> FrameGradients:
        own = self._gradients
        self._gradients = {}
        sums = {name: add_gradient(getattr(gradients, name), own[name]) for name in gradients._fields if name in own}
        return gradients._replace(**sums)

    def _review(self, step: int) -> None:
        are_finite = torch.stack(self._are_finite).tolist() if self._are_finite else []
        self._are_finite.clear()
        everyones = [each for theirs in self._context.group.gather(are_finite) for each in theirs]
        broken = everyones.count(False)
        fault = (
            f"The loss {self._loss.name} or its gradient was not finite in {broken} of {len(everyones)} steps "
            f"before step {step}"
        )
        if broken >= _FEWEST_BROKEN and 2 * broken > len(everyones):
            raise SharedError(f"{fault}. Look for a root, a logarithm or a division at zero, or a mean of nothing.")
        if broken and not self._has_warned:
            self._has_warned = True
            self._context.warn(f"{fault}. Such steps train without it")

    def between_steps(self, step: int) -> None:
        context = self._context
        if step // context.group.world_size % _REVIEW_EVERY == 0 or step >= context.config.num_iters:
            self._review(step)

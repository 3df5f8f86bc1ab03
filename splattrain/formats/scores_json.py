"""`scores.json`, which `splattrain eval` writes."""

import dataclasses
import json
from pathlib import Path

import msgspec

from splattrain.events import LPIPS_CONVENTION, Score, mean_score
from splattrain.support.documents import DocumentFormat
from splattrain.support.errors import SplatTrainError

FILE_NAME = "scores.json"
_VERSION_WITHOUT_LPIPS = 1


class _View(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    name: str
    psnr: float
    ssim: float
    fitted_psnr: float | None = None
    aligned_psnr: float | None = None
    lpips: float | None = None
    picture: str


class Scores(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    version: int
    psnr: float
    ssim: float
    fitted_psnr: float | None = None
    aligned_psnr: float | None = None
    lpips: float | None = None
    lpips_convention: str | None = None
    gaussians: int
    views: list[_View]


_FORMAT = DocumentFormat(
    name="splattrain scores", version=2, struct=Scores, remedy="Run splattrain eval again.", has_format_key=False
)


def encode_scores(scores: dict[str, Score], gaussians: int) -> bytes:
    """`scores` has each view's under the name of its picture."""
    views = [_View(**dataclasses.asdict(score), picture=picture) for picture, score in scores.items()]
    mean = mean_score(list(scores.values()))
    document = Scores(
        version=_VERSION_WITHOUT_LPIPS if mean.lpips is None else _FORMAT.version,
        psnr=mean.psnr,
        ssim=mean.ssim,
        fitted_psnr=mean.fitted_psnr,
        aligned_psnr=mean.aligned_psnr,
        lpips=mean.lpips,
        lpips_convention=None if mean.lpips is None else LPIPS_CONVENTION,
        gaussians=gaussians,
        views=views,
    )
    return json.dumps(msgspec.to_builtins(document), indent=1).encode()


def read_scores(path: Path) -> Scores:
    return _FORMAT.read(path)


def pictures_listed_in(path: Path) -> list[Path] | None:
    """None if the file is not one that `eval` wrote."""
    try:
        return [path.parent / Path(view.picture).name for view in read_scores(path).views]
    except SplatTrainError:
        return None

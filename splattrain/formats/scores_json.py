"""`scores.json`, which `splattrain eval` writes."""

import dataclasses
import json
from pathlib import Path

import msgspec

from splattrain.events import Score, mean_score
from splattrain.support.documents import DocumentFormat
from splattrain.support.errors import SplatTrainError

FILE_NAME = "scores.json"


class _View(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    name: str
    psnr: float
    ssim: float
    fitted_psnr: float | None = None
    aligned_psnr: float | None = None
    picture: str


class _Scores(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    version: int
    psnr: float
    ssim: float
    fitted_psnr: float | None = None
    aligned_psnr: float | None = None
    gaussians: int
    views: list[_View]


_FORMAT = DocumentFormat(name="splattrain scores", version=1, struct=_Scores, remedy="", has_format_key=False)


def encode_scores(scores: dict[str, Score], gaussians: int) -> bytes:
    """`scores` has each view's under the name of its picture."""
    views = [_View(**dataclasses.asdict(score), picture=picture) for picture, score in scores.items()]
    mean = mean_score(list(scores.values()))
    document = _Scores(
        version=_FORMAT.version,
        psnr=mean.psnr,
        ssim=mean.ssim,
        fitted_psnr=mean.fitted_psnr,
        aligned_psnr=mean.aligned_psnr,
        gaussians=gaussians,
        views=views,
    )
    return json.dumps(msgspec.to_builtins(document), indent=1).encode()


def pictures_listed_in(path: Path) -> list[Path] | None:
    """None if the file is not one that `eval` wrote."""
    try:
        return [path.parent / Path(view.picture).name for view in _FORMAT.read(path).views]
    except SplatTrainError:
        return None

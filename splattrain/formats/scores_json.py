"""`scores.json`, which `splattrain eval` writes."""

import json
from pathlib import Path

from splattrain.events import Score, mean_score
from splattrain.support.files import atomic_write

FILE_NAME = "scores.json"
VERSION = 1


def _figures(score: Score) -> dict[str, float | None]:
    return {"psnr": score.psnr, "ssim": score.ssim, "fitted_psnr": score.fitted_psnr}


def write_scores(path: Path, scores: dict[str, Score], gaussians: int) -> None:
    """`scores` has each view's under the name of its picture."""
    mean = mean_score(list(scores.values()))
    views = [{"name": score.name, **_figures(score), "picture": picture} for picture, score in scores.items()]
    document = {"version": VERSION, **_figures(mean), "gaussians": gaussians, "views": views}
    with atomic_write(path) as file:
        file.write(json.dumps(document, indent=1).encode())

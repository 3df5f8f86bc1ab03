"""`scores.json`, which `splattrain eval` writes."""

import json
from pathlib import Path

from splattrain.events import Score, mean_score
from splattrain.files import atomic_write

FILE_NAME = "scores.json"
VERSION = 1


def write_scores(path: Path, scores: dict[str, Score], gaussians: int) -> None:
    """`scores` has each view's under the name of its picture."""
    mean = mean_score(list(scores.values()))
    views = [
        {"name": score.name, "psnr": score.psnr, "ssim": score.ssim, "picture": picture}
        for picture, score in scores.items()
    ]
    document = {"version": VERSION, "psnr": mean.psnr, "ssim": mean.ssim, "gaussians": gaussians, "views": views}
    with atomic_write(path) as file:
        file.write(json.dumps(document, indent=1).encode())

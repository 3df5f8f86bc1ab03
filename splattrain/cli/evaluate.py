"""`splattrain eval`."""

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from splattrain.cli import console, options
from splattrain.cli.flags import Given, takes_settings
from splattrain.events import Score, mean_score
from splattrain.settings.config import PHOTO_SIZE, SCENE_FILES, SIZE_SETTINGS, Config, names_in, values_of
from splattrain.support.errors import SplatTrainError
from splattrain.support.files import check_writable

if TYPE_CHECKING:
    from splattrain.scene.scene import Scene
    from splattrain.storage.open import SplatFile, Training


def _as_trained(opened: "SplatFile", scene: Path, given: set[str]) -> Config:
    """The size and background of training, as far as the command line gives none."""
    if opened.training is None:
        return Config()
    trained = opened.training.config
    taken = {}
    if not given & {*SIZE_SETTINGS, "images"}:
        taken["size"] = values_of(trained, SIZE_SETTINGS)
        if trained.images is not None and os.path.isdir(scene / trained.images):
            taken["size"]["images"] = trained.images  # its size is relative to that folder
        elif trained.images is not None and opened.run is not None:
            taken["size"] = {"max_size": max(opened.run.sizes.width, opened.run.sizes.height)}
    if "background" not in given:
        taken["background"] = {"background": trained.background}
    if taken:
        console.say(f"Taking the run's {' and '.join(taken)} from {opened.training.source}")
    return Config().replace(**taken.get("size", {}), **taken.get("background", {}))


def _warn_of_seen_photos(file: Path, training: "Training", scene: "Scene") -> None:
    from splattrain.storage.record import name_digests

    scored = name_digests(view.name for view in scene.held_out_views)
    if seen := set(scored) & set(training.trained_on):
        console.warn(
            f"{file} was trained on {len(seen)} of the {len(scored)} photos that are scored, so the scores flatter it. "
            "Train with --eval to hold them out"
        )


def _say_score(score: Score, name_width: int) -> None:
    console.say(f"{score.name:<{name_width}}  {score.psnr:5.2f}  {score.ssim:.4f}")


@takes_settings([*names_in(PHOTO_SIZE, SCENE_FILES), "background", "device", "rasterizer"])
def evaluate(
    settings: Given,
    scene: options.Scene,
    file: options.Splat,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FOLDER", help="Where scores.json and the pictures go.")
    ] = Path("eval"),
) -> None:
    """Score any tool's splat on the held-out photos: every 8th, or the data set's own test split."""
    settings.over(Config())  # a bad flag is refused before anything is read
    from splattrain.editing.aligning import in_scene
    from splattrain.formats import scores_json
    from splattrain.formats.pictures import file_name, save_picture, with_error
    from splattrain.rendering.renderer import Renderer
    from splattrain.rendering.scores import to_bytes
    from splattrain.scene.load import read_scene
    from splattrain.storage.open import open_splat

    opened = open_splat(file, console.warn, needs_cameras=False)
    config = settings.over(_as_trained(opened, scene, settings.names())).replace(eval=True)
    loaded = read_scene(scene, config)
    for warning in loaded.warnings:
        console.warn(warning)
    if opened.training is not None:
        _warn_of_seen_photos(file, opened.training, loaded)
    scores_path = output / scores_json.FILE_NAME
    check_writable(scores_path)
    gaussians = in_scene(opened.splat, loaded).gaussians
    renderer = Renderer(gaussians, config.device, console.warn, config.rasterizer)

    camera = loaded.held_out_views[0].camera
    full_size = "; -d 1 scores at full size" if loaded.capped else ""
    console.say(f"Scoring at {camera.width}x{camera.height}{full_size}")
    name_width = max(len(view.label) for view in loaded.held_out_views)
    console.say(f"{'photo':<{name_width}}   PSNR    SSIM")
    scores: dict[str, Score] = {}  # by the name of the picture
    # The pictures wait in a hidden folder, so that an interruption leaves an earlier result as it was.
    with tempfile.TemporaryDirectory(prefix=".scoring-", dir=output) as waiting:
        for index, comparison in enumerate(renderer.compare(loaded)):
            picture = file_name(index, comparison.score.name)
            save_picture(Path(waiting, picture), with_error(to_bytes(comparison.photo), to_bytes(comparison.render)))
            scores[picture] = comparison.score
            _say_score(comparison.score, name_width)
        if not scores:
            raise SplatTrainError(f"None of the held-out photos of {scene} can be read. Replace them.")
        mean = mean_score(list(scores.values()))
        _say_score(mean, name_width)
        console.say(console.fitted_line(mean))
        scores_json.write_scores(Path(waiting, scores_path.name), scores, len(gaussians))
        scores_path.unlink(missing_ok=True)
        for name in (*scores, scores_path.name):
            Path(waiting, name).replace(output / name)
    console.say(f"Wrote {scores_path}, and beside it pictures of photo, render and error")

"""`splattrain eval`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from splattrain.cli import console, options
from splattrain.cli.flags import Given, takes_settings
from splattrain.events import Score, mean_score
from splattrain.settings.config import PHOTO_SIZE, SCENE_FILES, SIZE_SETTINGS, Config, names_in, values_of
from splattrain.support.errors import SplatTrainError
from splattrain.support.files import is_same_file

if TYPE_CHECKING:
    from splattrain.scene.scene import Scene
    from splattrain.storage.run import Run
    from splattrain.storage.splat_file import SplatFile


def _has_folder(scene: Path, images: Path, run: "Run") -> bool:
    """A folder that was named by its absolute path belongs only to the very scene that the run had."""
    if images.is_absolute() and not (run.scene and is_same_file(scene, Path(run.scene))):
        return False
    return os.path.isdir(scene / images)


def _as_trained(opened: "SplatFile", scene: Path, given: set[str]) -> Config:
    """The size and background of training, as far as the command line gives none."""
    trained = opened.config
    if trained is None or opened.run is None:
        return Config()
    taken = {}
    if not given & {*SIZE_SETTINGS, "images"}:
        taken["size"] = values_of(trained, SIZE_SETTINGS)
        if trained.images is not None and _has_folder(scene, trained.images, opened.run):
            taken["size"]["images"] = trained.images  # its size is relative to that folder
        elif trained.images is not None:
            taken["size"] = opened.run.sizes.as_settings()
    if "background" not in given:
        taken["background"] = {"background": trained.background}
    if taken:
        console.say(f"Taking the run's {' and '.join(taken)} from its record")
    return Config().replace(**taken.get("size", {}), **taken.get("background", {}))


def _warn_of_seen_photos(file: Path, run: "Run", scene: "Scene") -> None:
    scored = {view.name for view in scene.held_out_views}
    if seen := run.seen_among(scored):
        console.warn(
            f"{file} was trained on {len(seen)} of the {len(scored)} photos that are scored, so the scores flatter it. "
            "Train with --eval to hold them out"
        )


def _say_score(score: Score, name_width: int) -> None:
    lpips = "" if score.lpips is None else f"  {score.lpips:.4f}"
    console.say(f"{score.name:<{name_width}}  {score.psnr:5.2f}  {score.ssim:.4f}{lpips}")


@takes_settings([*names_in(PHOTO_SIZE, SCENE_FILES), "background", "lpips", "lpips_weights", "device", "rasterizer"])
def evaluate(
    settings: Given,
    scene: options.Scene,
    file: options.Splat,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FOLDER", help="Where scores.json and the pictures go.")
    ] = Path("eval"),
    align: Annotated[
        bool,
        typer.Option(
            "--align",
            help="Also score with each camera aligned to its photo. That is done anyway for rough or refined poses.",
        ),
    ] = False,
) -> None:
    """Score any tool's splat on the held-out photos: every 8th, or the data set's own test split."""
    settings.over(Config())  # a bad flag is refused before anything is read
    from splattrain.editing.aligning import in_scene
    from splattrain.formats import scores_json
    from splattrain.formats.pictures import file_name, with_error
    from splattrain.formats.rows import any_size
    from splattrain.rendering.lpips.metric import open_lpips
    from splattrain.rendering.renderer import Renderer
    from splattrain.rendering.scores import to_bytes
    from splattrain.scene.load import read_scene
    from splattrain.storage.open import open_splat
    from splattrain.storage.overwrite import OverwritePolicy
    from splattrain.storage.pictures import remove_if_own, save_picture

    opened = open_splat(file, console.warn, needs_cameras=False, accept=any_size)
    config = settings.over(_as_trained(opened, scene, settings.names())).replace(eval=True)
    loaded = read_scene(scene, config)
    for warning in loaded.warnings:
        console.warn(warning)
    gaussians = in_scene(opened.splat, loaded, file).gaussians
    if opened.run is not None:
        _warn_of_seen_photos(file, opened.run, loaded)
    scores_path = output / scores_json.FILE_NAME
    policy = OverwritePolicy(scores_path, console.say, inputs=[*opened.sources, *loaded.input_files()])
    policy.check(scores_path)
    lpips = open_lpips(loaded, config, console.say)
    renderer = Renderer(gaussians, config.device, console.warn, config.rasterizer)

    camera = loaded.held_out_views[0].camera
    full_size = "; -d 1 scores at full size" if loaded.capped else ""
    console.say(f"Scoring at {camera.width}x{camera.height}{full_size}")
    name_width = max(len(view.label) for view in loaded.held_out_views)
    console.say(f"{'photo':<{name_width}}   PSNR    SSIM{'   LPIPS' if lpips else ''}")
    was_refined = opened.config is not None and bool(opened.config.refine_poses)
    scores: dict[str, Score] = {}  # by the name of the picture
    with policy.writing() as files:
        for index, comparison in enumerate(renderer.compare(loaded, align or was_refined, lpips)):
            picture = file_name(index, comparison.score.name)
            save_picture(files, output / picture, with_error(to_bytes(comparison.photo), to_bytes(comparison.render)))
            scores[picture] = comparison.score
            _say_score(comparison.score, name_width)
        if not scores:
            raise SplatTrainError(f"None of the held-out photos of {scene} can be read. Replace them.")
        mean = mean_score(list(scores.values()))
        _say_score(mean, name_width)
        console.say_adjusted_scores(mean)
        earlier_pictures = scores_json.pictures_listed_in(scores_path)
        remove_if_own(files, *(earlier_pictures or []))
        with files.create(scores_path, lambda _present: earlier_pictures is not None) as scores_file:
            scores_file.write(scores_json.encode_scores(scores, len(gaussians)))
    console.say_written(files.written)
    console.say("Each picture shows the photo, the render and the error")

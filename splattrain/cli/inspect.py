"""`splattrain inspect`."""

from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from splattrain.cli import console, options
from splattrain.cli.flags import Given, takes_settings
from splattrain.cli.numbers import read_ends
from splattrain.settings.config import PHOTO_SIZE, SCENE_FILES, Config, names_in
from splattrain.support.errors import SplatTrainError
from splattrain.support.system import available_memory, size_text, thread_count

if TYPE_CHECKING:
    from splattrain.scene.scene import Scene

_SIZES_LISTED = 5
_TILE_SIZES = {"the CPU": 32, "a GPU": 16}

Subject = Annotated[Path, typer.Argument(metavar="SCENE", help="A scene, or a splat file.", readable=False)]


@takes_settings(["num_iters", "max_gaussians", "sh_degree", "eval", *names_in(PHOTO_SIZE, SCENE_FILES)])
def inspect_scene(settings: Given, scene: Subject, between: options.Between = None) -> None:
    """Describe a splat; or a scene, with what would be skipped and the memory that a run needs."""
    config = settings.over(Config())
    from splattrain.cli.inspect_splat import inspect_splat
    from splattrain.formats.splat import is_readable_splat
    from splattrain.scene.load import read_scene
    from splattrain.scene.model import FEW_POINTS
    from splattrain.training.start import initial

    if is_readable_splat(scene):
        inspect_splat(scene, None if between is None else read_ends(between))
        return
    if between is not None:
        raise SplatTrainError(f"--between measures a splat, and {scene} is none. Give a splat file.")
    loaded = read_scene(scene, config)
    for note in loaded.report.notes:
        console.say(note)
    initial.given_splat(loaded, config, console.warn)
    undecodable = _decode_all(loaded)

    views = loaded.views
    photos = len({view.name for view in views})
    console.say(f"Photos: {photos}, giving {len(views)} views; {len(loaded.held_out_views)} held out")
    sizes = Counter(f"{view.camera.width}x{view.camera.height}" for view in views)
    listed = [f"{size} ({count})" for size, count in sizes.most_common(_SIZES_LISTED)]
    if len(sizes) > _SIZES_LISTED:
        listed.append("and others")
    console.say(f"Sizes: {', '.join(listed)}")
    points = len(loaded.points.positions)
    seeding = "; training will seed some inside the cameras' views" if points < FEW_POINTS else ""
    console.say(f"Points: {points}{seeding}")
    console.say(f"Extent: {loaded.extent:.3g} scene units")
    for name, why in [*loaded.report.skipped, *undecodable]:
        console.say(f"Skipped {name}: {why}")
    if left_out := [*loaded.report.unposed, *loaded.report.unlisted]:
        console.say(f"Photos without a pose: {', '.join(left_out)}")
    for warning in [*loaded.warnings, *_doubts(loaded)]:
        console.warn(warning)
    _say_memory(loaded, config)


def _doubts(scene: "Scene") -> list[str]:
    from splattrain.scene.diagnostics import doubts
    from splattrain.scene.readers import colmap

    files = colmap.model_files(scene.model_path) if scene.model_path else None
    has_tracks = files and scene.points.is_triangulated
    return doubts(scene.posed_photos, colmap.read_seen_points(files) if files and has_tracks else {})


def _say_memory(scene: "Scene", config: Config) -> None:
    from splattrain.training.start import resources

    workload = resources.Workload.of(scene.training_views, config, len(scene.points.positions))
    photos = resources.photo_bytes(workload)
    for where, tile_size in _TILE_SIZES.items():
        model = resources.memory_model(on_gpu=where == "a GPU", tile_size=tile_size)
        budget = config.max_gaussians or resources.automatic_budget(workload, model.on_gpu)
        training = resources.training_bytes(workload, model, budget)
        console.say(
            f"Memory on {where}: about {size_text(photos + training + resources.BASE_BYTES)}, "
            f"of which {size_text(photos)} for photos and {size_text(training)} for {budget} gaussians"
        )
    console.say(f"Host memory available: {size_text(available_memory())}")


def _decode_all(scene: "Scene") -> list[tuple[str, str]]:
    """The views that only decoding shows to be unusable. Nothing is kept."""
    import torch

    from splattrain.scene.photos.store import ImageStore, Placement

    torch.set_num_threads(1)
    host = torch.device("cpu")
    nowhere = Placement(data_device=host, device=host, budget=0, threads=thread_count())
    with closing(ImageStore(nowhere)) as store, closing(console.Meter()) as meter:
        for done in store.fill(scene.views):
            meter.show("Decoding photos", done, len(scene.views))
        return store.skipped

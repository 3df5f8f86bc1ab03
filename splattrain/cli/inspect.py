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
_CPU_TILE_SIZE = 32
_GPU_TILE_SIZE = 16
_USUAL_CARD = 24.0  # GiB

Subject = Annotated[Path, typer.Argument(metavar="SCENE", help="A scene, or a splat file.", readable=False)]
CheckPhotos = Annotated[
    bool, typer.Option("--check-photos", help="Decode every photo to find the damaged ones, however long that takes.")
]
GpuMemory = Annotated[
    float,
    typer.Option("--gpu-memory", metavar="GIB", min=1, max=2**20, help="Plan for a card with this much free memory."),
]


@takes_settings(["num_iters", "max_gaussians", "blocks", "sh_degree", "eval", *names_in(PHOTO_SIZE, SCENE_FILES)])
def inspect_scene(
    settings: Given,
    scene: Subject,
    between: options.Between = None,
    check_photos: CheckPhotos = False,
    gpu_memory: GpuMemory = _USUAL_CARD,
) -> None:
    """Describe a splat; or a scene, with what would be skipped, and the memory and time that a run needs."""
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
    _say_unusable_photos(loaded, quickly=not check_photos)
    if left_out := [*loaded.report.unposed, *loaded.report.unlisted]:
        console.say(f"Photos without a pose: {', '.join(left_out)}")
    for warning in [*loaded.warnings, *_doubts(loaded)]:
        console.warn(warning)
    _say_plans(loaded, config, int(gpu_memory * 2**30))


def _doubts(scene: "Scene") -> list[str]:
    from splattrain.scene.diagnostics import doubts
    from splattrain.scene.readers import colmap

    files = colmap.model_files(scene.model_path) if scene.model_path else None
    has_tracks = files and scene.points.is_triangulated
    return doubts(scene.posed_photos, colmap.read_seen_points(files) if files and has_tracks else {})


def _say_unusable_photos(scene: "Scene", quickly: bool) -> None:
    from splattrain.scene.photos.damage import by_photo, decode_photos
    from splattrain.support.threads import one_torch_thread

    photos = len(by_photo(scene.views))
    undecodable = []
    decoded = 0
    with one_torch_thread(), closing(console.Meter()) as meter:
        for decoded, faults in enumerate(decode_photos(scene.views, thread_count(), quickly), 1):
            undecodable += faults
            if not quickly:
                meter.show("Decoding photos", decoded, photos)
    for name, why in [*scene.report.skipped, *sorted(undecodable)]:
        console.say(f"Skipped {name}: {why}")
    if decoded < photos:
        console.say(f"Decoded {decoded} of the {photos} photos, suspect ones first; --check-photos decodes them all")


def _say_plans(scene: "Scene", config: Config, gpu_bytes: int) -> None:
    from splattrain.training.start import resources
    from splattrain.training.start.forecast import Forecast, site_line

    workload = resources.Workload.of_scene(scene, config, len(scene.points.positions))
    console.say(site_line(workload.site, scene.world))
    host_bytes = available_memory()
    for device, model, free in (
        ("this machine's CPU", resources.memory_model(on_gpu=False, tile_size=_CPU_TILE_SIZE), host_bytes),
        ("a GPU", resources.memory_model(on_gpu=True, tile_size=_GPU_TILE_SIZE), gpu_bytes),
    ):
        console.say(f"The plan for {device}, with {size_text(free)} free:")
        blocks = config.blocks
        if blocks == "auto":
            blocks = resources.automatic_blocks(workload, model, free, config.max_gaussians)
        try:
            plan = resources.plan_memory(workload, model, free, config.max_gaussians, blocks)
            resources.check_blocks(workload, plan)
        except SplatTrainError as error:
            console.say(f"  {error}")
            continue
        forecast = Forecast.of(scene, workload, plan, model, thread_count())
        for line in [forecast.budget_line(), *forecast.lines()]:
            console.say(f"  {line}")
        if forecast.memory_bytes > free:
            console.say(f"  The photos that do not fit are kept {'on the host' if model.on_gpu else 'on disk'}")

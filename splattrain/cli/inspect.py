"""`splattrain inspect`."""

from collections import Counter
from contextlib import closing

import splattrain
from splattrain.cli import console, options
from splattrain.system import available_memory, size_text, thread_count


def inspect(
    scene: options.Scene,
    config_file: options.ConfigFile = None,
    num_iters: options.NumIters = None,
    max_gaussians: options.MaxGaussians = None,
    sh_degree: options.ShDegree = None,
    downscale_factor: options.Downscale = None,
    resolution: options.Resolution = None,
    eval: options.Eval = None,
    images: options.Images = None,
    model: options.Model = None,
    exif: options.Exif = None,
    masks: options.Masks = None,
    no_masks: options.NoMasks = None,
    mask_mode: options.MaskMode = None,
    alpha_mode: options.AlphaMode = None,
    invert_masks: options.InvertMasks = None,
) -> None:
    """Say what a scene holds, what would be skipped and why, and the memory that a run needs."""
    config = options.settle(dict(locals()))
    loaded = splattrain.load_scene(scene, config)
    from splattrain.training import initial, resources

    for note in loaded._report.notes:
        console.say(note)
    initial.given_splat(loaded, config)
    undecodable = _decode_all(loaded)
    views, points = loaded.views, len(loaded._points.positions)
    console.say(
        f"Photos: {len({view.name for view in views})}, giving {len(views)} views; "
        f"{len(loaded.held_out_views)} held out"
    )
    sizes = Counter(f"{view.camera.width}x{view.camera.height}" for view in views).most_common()
    console.say(
        "Sizes: " + ", ".join(f"{size} ({count})" for size, count in sizes[:5]) + ", and others" * (len(sizes) > 5)
    )
    console.say(
        f"Points: {points}" + "; training will seed some inside the cameras' views" * (points < initial.FEW_POINTS)
    )
    console.say(f"Extent: {loaded._extent:.3g} scene units")
    for name, why in [*loaded._report.skipped, *undecodable]:
        console.say(f"Skipped {name}: {why}")
    for warning in loaded._report.warnings:
        console.warn(warning)
    for where, on_gpu in (("the CPU", False), ("a GPU", True)):
        needs = resources.estimate(loaded.training_views, config, on_gpu)
        budget = config.max_gaussians or resources.wanted_gaussians(loaded, config, on_gpu, points)
        rest = budget * needs.per_gaussian + needs.workspace + resources.BASE_BYTES
        console.say(
            f"Memory on {where}: about {size_text(needs.photos + rest)}, of which {size_text(needs.photos)} for photos "
            f"and {size_text(budget * needs.per_gaussian)} for {budget} gaussians"
        )
    console.say(f"Host memory available: {size_text(available_memory())}")


def _decode_all(scene: "splattrain.Scene") -> list[tuple[str, str]]:
    """The views that only decoding shows to be unusable. Nothing is kept."""
    import torch

    from splattrain.scene.store import ImageStore, Placement

    torch.set_num_threads(1)
    host = torch.device("cpu")
    with closing(ImageStore(Placement(host, host, 0, thread_count()))) as store, closing(console.Meter()) as meter:
        for done in store.fill(scene.views):
            meter.show("Decoding photos", done, len(scene.views))
        return store.skipped

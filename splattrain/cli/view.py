"""`splattrain view`."""

from contextlib import closing, suppress

from splattrain.cli import console, options


def view(
    file: options.Splat,
    scene: options.CameraScene = None,
    images: options.CameraImages = None,
    model: options.CameraModel = None,
    host: options.Host = options.DEFAULT_HOST,
    port: options.Port = options.DEFAULT_PORT,
) -> None:
    """Show and edit a splat in the browser, until Ctrl-C."""
    from splattrain.cli.cameras import open_with_cameras
    from splattrain.storage.open import recorded_scene
    from splattrain.viewer.photos import Photos
    from splattrain.viewer.run_status import RunStatus
    from splattrain.viewer.viewer import Viewer

    opened, loaded = open_with_cameras(file, scene, images, model, prefers_own=True)
    photos = Photos(lambda: loaded or recorded_scene(opened))
    status = None if opened.run is None else RunStatus.of_record(opened.run)
    with (
        closing(Viewer(file, photos, opened.background, status, (host, port))) as viewer,
        suppress(SystemExit),
    ):
        viewer.show_for_editing(opened, loaded)
        console.say(f"Viewer at {viewer.url}")
        viewer.wait()

"""`splattrain view`."""

from contextlib import closing, suppress

from splattrain.cli import console, options
from splattrain.errors import import_extra


def view(
    file: options.Splat,
    scene: options.CameraScene = None,
    images: options.CameraImages = None,
    model: options.CameraModel = None,
    host: options.Host = options.DEFAULT_HOST,
    port: options.Port = options.DEFAULT_PORT,
) -> None:
    """Show a splat in the browser, until Ctrl-C."""
    import_extra("viser", "view", "The viewer")
    from splattrain.cli.cameras import splat_with_cameras
    from splattrain.viewer.stage import Stage

    splat = splat_with_cameras(file, scene, images, model)
    cameras = [camera for _, camera in splat.cameras]
    with closing(Stage(cameras, splat.gaussians.means, host, port)) as stage, suppress(SystemExit):
        stage.show(splat.gaussians)
        console.say(f"Viewer at {stage.url}")
        stage.wait()

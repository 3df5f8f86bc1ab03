"""The file of keyframes that the viewer writes."""

from pathlib import Path

import msgspec

from splattrain.formats.cameras_json import CameraEntry, from_entries, to_entries
from splattrain.geometry.camera import Camera, NamedCamera
from splattrain.geometry.motion import moved_camera
from splattrain.geometry.splat import Splat, shifted
from splattrain.geometry.world import Similarity
from splattrain.support.documents import DocumentFormat
from splattrain.support.errors import SplatTrainError


class _Document(msgspec.Struct):
    format: str
    version: int
    from_scene: Similarity  # that of the splat that they were made in, so that they suit its other edits too
    cameras: list[CameraEntry]  # their positions include the splat's offset


_FORMAT: DocumentFormat[_Document | list[CameraEntry]] = DocumentFormat(
    name="splattrain keyframes",
    version=1,
    struct=_Document | list[CameraEntry],  # type: ignore[arg-type]
    remedy="Save keyframes in splattrain view, or give a list of cameras as in cameras.json.",
)


def encode_keyframes(cameras: list[Camera], splat: Splat) -> bytes:
    named = [NamedCamera(f"keyframe {number}", camera) for number, camera in enumerate(cameras, 1)]
    entries = to_entries(shifted(named, splat.gaussians.offset))
    return msgspec.json.encode(_Document(_FORMAT.name, _FORMAT.version, splat.world.from_scene, entries))


def read_keyframes(path: Path, splat: Splat) -> list[Camera]:
    """In the splat's frame. A plain list, as in cameras.json, is taken to be in that already."""
    document = _FORMAT.read(path)
    try:
        cameras = [camera for _, camera in from_entries(document if isinstance(document, list) else document.cameras)]
    except ValueError as error:
        raise _FORMAT.damaged(path, error) from error
    if not cameras:
        raise SplatTrainError(f"{path} holds no keyframes. {_FORMAT.remedy}")
    if isinstance(document, list):
        return cameras
    motion = document.from_scene.inverse().then(splat.world.from_scene)
    motion = motion.then(Similarity.of(translation=-splat.gaussians.offset))
    return [moved_camera(camera, motion) for camera in cameras]

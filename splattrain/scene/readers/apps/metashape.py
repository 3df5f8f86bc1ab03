"""The XML of Metashape's and PhotoScan's Export Cameras."""

from collections import Counter
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from splattrain.scene.lenses import Lens
from splattrain.scene.model import PosedPhoto, Reconstruction
from splattrain.scene.readers.apps.common import (
    App,
    Export,
    brown_lens,
    cloud_beside,
    looked_up,
    mentions,
    panorama_lens,
    read_text,
    unknown_lens,
)
from splattrain.scene.readers.poses import OPENCV_AXES, pose_of

_FISHEYE = ("fisheye", "equidistant_fisheye")


def _numbers(parent: Element, path: str) -> np.ndarray:
    return np.array(parent.findtext(path, "").split(), float)


def _lens(sensor: Element) -> Lens:
    resolution = sensor.find("resolution")
    if resolution is None:
        raise ValueError(f"sensor {sensor.get('id')} has no resolution")
    width = int(resolution.get("width", 0))
    height = int(resolution.get("height", 0))
    kind = sensor.get("type", "frame")
    if kind == "spherical":
        return panorama_lens((width, height))
    if kind not in ("frame", *_FISHEYE):
        raise unknown_lens(kind)
    calibrations = sensor.findall("calibration[@class='adjusted']") or sensor.findall("calibration")
    if not calibrations:
        raise ValueError(f"sensor {sensor.get('id')} has no calibration")

    def term(name: str) -> float:
        return float(calibrations[0].findtext(name) or 0)

    if term("fx"):  # PhotoScan's older form, which is OpenCV's
        focal = (term("fx"), term("fy"))
        centre = (term("cx"), term("cy"))
        tangential = (term("p1"), term("p2"))
    else:
        focal = (term("f") + term("b1"), term("f"))
        centre = (width / 2 + term("cx"), height / 2 + term("cy"))
        tangential = (term("p2"), term("p1"))
    radial = [term(name) for name in ("k1", "k2", "k3", "k4")]
    return brown_lens((width, height), focal, centre, radial, tangential, is_fisheye=kind in _FISHEYE)


def _to_world(chunk: Element, component: str | None) -> np.ndarray:
    """`[4, 4]`: from the frame of the cameras to that in which Metashape exports points."""
    own = [each for each in chunk.iterfind("components/component") if each.get("id") == component]
    matrix = np.eye(4)
    for parent in (*own, chunk):
        if parent.find("transform/rotation") is not None:
            scale = float(parent.findtext("transform/scale") or 1)
            matrix[:3, :3] = scale * _numbers(parent, "transform/rotation").reshape(3, 3)
            if parent.find("transform/translation") is not None:
                matrix[:3, 3] = _numbers(parent, "transform/translation")
            break
    return matrix


def _is_aligned(camera: Element) -> bool:
    return camera.get("enabled") not in ("false", "0") and bool(_numbers(camera, "transform").any())


def _aligned_cameras(chunk: Element) -> list[Element]:
    """Those of the largest component, since each has a frame of its own."""
    cameras = [camera for camera in chunk.iterfind("cameras//camera") if _is_aligned(camera)]
    sizes = Counter(camera.get("component_id") for camera in cameras)
    largest = max(sizes, key=sizes.__getitem__, default=None)
    return [camera for camera in cameras if camera.get("component_id") == largest]


def _read(export: Export) -> Reconstruction:
    root = ElementTree.fromstring(read_text(export.path))
    chunk = max(root.iter("chunk"), key=lambda each: len(_aligned_cameras(each)), default=root)
    sensors = {sensor.get("id"): sensor for sensor in chunk.iterfind("sensors/sensor")}
    cameras = _aligned_cameras(chunk)
    to_world = _to_world(chunk, cameras[0].get("component_id") if cameras else None)
    photos = []
    for camera in cameras:
        name = camera.get("label", "")
        lens = _lens(looked_up(sensors, camera.get("sensor_id"), "sensor"))
        matrix = to_world @ _numbers(camera, "transform").reshape(4, 4)
        pose = pose_of(matrix[:3, :3], matrix[:3, 3], OPENCV_AXES, f"the pose of {name}")
        photos.append(PosedPhoto(name, lens, camera.get("sensor_id"), *pose))
    aligned = set(cameras)
    export.report.unposed += [each.get("label", "") for each in chunk.iter("camera") if each not in aligned]
    return Reconstruction(photos, cloud_beside(export))


METASHAPE = App("Metashape", ("cameras.xml", "*.xml"), mentions("<chunk", "<sensors"), _read)

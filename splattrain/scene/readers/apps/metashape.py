"""The XML of Metashape's and PhotoScan's Export Cameras."""

from collections import Counter
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from splattrain.geometry.crs import CoordinateSystem
from splattrain.scene.model import Points, PosedPhoto, Reconstruction, Report
from splattrain.scene.readers import earth
from splattrain.scene.readers.apps.common import (
    App,
    Export,
    looked_up,
    mentions,
    read_text,
    with_cloud_beside,
    with_place,
)
from splattrain.scene.readers.apps.metashape_lens import sensor_lens, stated_size
from splattrain.scene.readers.apps.repeated_names import Listed, unique_names
from splattrain.scene.readers.faults import skipped_if_bad
from splattrain.scene.readers.poses import OPENCV_AXES, pose_of
from splattrain.support.text import counted, first_few


def _numbers(parent: Element, path: str, shape: tuple[int, ...]) -> np.ndarray:
    numbers = np.array(parent.findtext(path, "").split(), float)
    if numbers.size != np.prod(shape):
        raise ValueError(f"its <{path}> has {numbers.size} numbers, not {np.prod(shape)}")
    return numbers.reshape(shape)


def _similarity(parent: Element, shift: str) -> np.ndarray:
    """`[4, 4]`, from a <rotation>, a <scale> and the element named `shift`, any of which may be absent."""
    matrix = np.eye(4)
    if parent.find("rotation") is not None:
        matrix[:3, :3] = _numbers(parent, "rotation", (3, 3))
    if parent.find(shift) is not None:
        matrix[:3, 3] = _numbers(parent, shift, (3,))
    matrix[:3, :3] *= float(parent.findtext("scale") or 1)
    return matrix


def _has_transform(camera: Element) -> bool:
    """Some programs write zeros for none."""
    return bool(camera.findtext("transform", "").strip("0.e+- \t\n"))


class _Chunk:
    def __init__(self, element: Element) -> None:
        self.element = element
        self.cameras = list(element.iterfind("cameras//camera"))
        self.sensors = {sensor.get("id"): sensor for sensor in element.iterfind("sensors/sensor")}
        self._by_id = {camera.get("id"): camera for camera in self.cameras if camera.get("id")}
        self.components = Counter(self._component_of(camera) for camera in self.cameras if self.is_aligned(camera))
        self.component = max(self.components, key=self.components.__getitem__, default=None)  # each has its own frame
        self.size = self.components[self.component]

    def _master_of(self, camera: Element) -> Element:
        """The camera that holds the pose: itself, unless it is a rig's and has none."""
        return camera if _has_transform(camera) else self._by_id.get(camera.get("master_id"), camera)

    def _component_of(self, camera: Element) -> str | None:
        return self._master_of(camera).get("component_id")

    def is_aligned(self, camera: Element) -> bool:
        return camera.get("enabled") not in ("false", "0") and _has_transform(self._master_of(camera))

    def is_used(self, camera: Element) -> bool:
        return self.is_aligned(camera) and self._component_of(camera) == self.component

    def sensor_of(self, camera: Element) -> Element:
        return looked_up(self.sensors, camera.get("sensor_id"), "sensor")

    def to_chunk(self, camera: Element) -> np.ndarray:
        """`[4, 4]`. The offset within a rig is taken to be in the chunk's units."""
        master = self._master_of(camera)
        matrix = _numbers(master, "transform", (4, 4))
        return matrix if master is camera else matrix @ _similarity(self.sensor_of(camera), "location")

    def world_transform(self) -> Element | None:
        """From the frame of the cameras to that in which Metashape exports points."""
        own = [each for each in self.element.iterfind("components/component") if each.get("id") == self.component]
        transforms = [transform for parent in (*own, self.element) for transform in parent.findall("transform")]
        return max(transforms, key=lambda each: each.find("rotation") is not None, default=None)

    def listed(self) -> list[Listed]:
        groups = {each: group.get("label", "") for group in self.element.iter("group") for each in group.iter("camera")}
        rig_sensors = {key for key, sensor in self.sensors.items() if sensor.get("master_id")}
        return [
            Listed(
                name=camera.get("label", ""),
                group=groups.get(camera, ""),
                rig_camera=camera.get("sensor_id", "") if camera.get("sensor_id") in rig_sensors else "",
            )
            for camera in self.cameras
        ]


def _largest_chunk(root: Element, report: Report) -> _Chunk:
    chunks = [_Chunk(element) for element in root.iter("chunk")] or [_Chunk(root)]
    chunk = max(chunks, key=lambda each: each.size)

    def described(each: _Chunk) -> str:
        return f"{each.element.get('label', 'one without a label')} ({counted(each.size, 'photo')})"

    if others := [described(each) for each in chunks if each is not chunk]:
        report.notes.append(f"Using the largest chunk, {described(chunk)}, and not {first_few(others)}")
    if len(chunk.components) > 1:
        sizes = first_few([str(size) for _, size in chunk.components.most_common()[1:]])
        report.notes.append(
            f"Using the largest of {len(chunk.components)} components ({chunk.size} photos); the others have {sizes}"
        )
    return chunk


def _photos(chunk: _Chunk, to_world: np.ndarray, export: Export) -> list[PosedPhoto]:
    photos = []
    names = unique_names(chunk.listed(), export.names_for, export.report)
    for name, camera in zip(names, chunk.cameras, strict=True):
        if not chunk.is_used(camera):
            export.report.unposed.append(name)
            continue
        with skipped_if_bad(name, export.report):
            sensor = chunk.sensor_of(camera)
            lens = sensor_lens(sensor, export.size(name, *stated_size(sensor)))
            matrix = to_world @ chunk.to_chunk(camera)
            pose = pose_of(matrix[:3, :3], matrix[:3, 3], OPENCV_AXES, "its pose")
            photos.append(PosedPhoto(name, lens, sensor.get("id"), *pose))
    return photos


def _read(export: Export) -> Reconstruction:
    chunk = _largest_chunk(ElementTree.fromstring(read_text(export.path)), export.report)
    transform = chunk.world_transform()
    to_world = np.eye(4) if transform is None else _similarity(transform, "translation")
    model = Reconstruction(_photos(chunk, to_world, export), Points())
    # Under any system but a local one, the transform leads to ECEF, on that system's datum.
    # WGS 84 is named even before there is a transform.
    crs = chunk.element.findtext("reference", "").strip()
    if not crs or crs.startswith("LOCAL_CS") or not to_world[:3, 3].any():
        return with_cloud_beside(model, export)
    try:
        system = CoordinateSystem.parse(crs)
        systems = earth.systems_on_datum_of(system)
    except ValueError:
        return with_cloud_beside(with_place(model, earth.from_geocentric, export), export)
    return with_cloud_beside(with_place(model, systems[0], export, system.without_heights()), export, systems)


METASHAPE = App("Metashape", ("cameras.xml", "*.xml"), mentions("<chunk", "<sensors"), _read)

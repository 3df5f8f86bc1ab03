"""The tiny scene as other apps export it. Each writer gets a folder with `images`, and gives the file that it wrote."""

import json
import shutil
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from tests.support.scenes import CAMERAS, HEIGHT, NAMES, WIDTH, save

POINTS = [[0.0, 0.25, 0.5], [0.5, 0.0, -0.25]]
PHOTOS = list(zip(NAMES, CAMERAS, strict=True))


class Intrinsics(NamedTuple):
    """As OpenCV has them."""

    f: float = CAMERAS[0].fx
    cx: float = WIDTH / 2
    cy: float = HEIGHT / 2
    k: tuple = (0, 0, 0)
    p: tuple = (0, 0)


PLAIN = Intrinsics()


def _write_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=1))
    return path


def _arkit_matrix(camera):
    right, down, forward = camera.rotation
    return np.vstack([np.column_stack([right, -down, -forward, camera.position]), [0, 0, 0, 1]])


def _rename_photos(folder, name_of):
    for index, name in enumerate(NAMES):
        with Image.open(folder / "images" / name) as image:
            save(folder / name_of(index), image.convert("RGB"))
    shutil.rmtree(folder / "images")


def opensfm(folder, lens=PLAIN):
    camera = {"projection_type": "brown", "width": WIDTH, "height": HEIGHT}
    camera |= dict.fromkeys(("focal_x", "focal_y"), lens.f / WIDTH)
    camera |= {"c_x": lens.cx / WIDTH - 0.5, "c_y": (lens.cy - HEIGHT / 2) / WIDTH}
    camera |= dict(zip(("k1", "k2", "k3", "p1", "p2"), lens.k + lens.p, strict=True))
    shots = {
        name: {
            "camera": "v2 drone",
            "rotation": Rotation.from_matrix(each.rotation).as_rotvec().tolist(),
            "translation": (-each.rotation @ each.position).tolist(),
        }
        for name, each in PHOTOS
    }
    points = {str(index): {"coordinates": point, "color": [9.0, 8.0, 7.0]} for index, point in enumerate(POINTS)}
    part = {"cameras": {"v2 drone": camera}, "shots": shots, "points": points}
    return _write_json(folder / "opensfm/reconstruction.json", [{"cameras": {}, "shots": {}}, part])


def openmvg(folder, lens=PLAIN):
    def pointer(key, data):
        return {"key": key, "value": {"polymorphic_id": 1073741824, "ptr_wrapper": {"id": 2**31 + key, "data": data}}}

    camera = {"width": WIDTH, "height": HEIGHT, "focal_length": lens.f, "principal_point": [lens.cx, lens.cy]}
    document = {
        "sfm_data_version": "0.3",
        "root_path": "/home/someone/scan/images",
        "views": [
            pointer(index, {"local_path": "", "filename": name, "id_intrinsic": 0, "id_pose": index})
            for index, name in enumerate(NAMES)
        ],
        "intrinsics": [pointer(0, camera | {"disto_t2": lens.k + lens.p})],
        "extrinsics": [
            {"key": index, "value": {"rotation": each.rotation.tolist(), "center": each.position.tolist()}}
            for index, each in enumerate(CAMERAS)
        ],
        "structure": [{"key": index, "value": {"X": point}} for index, point in enumerate(POINTS)],
    }
    _write_json(folder / "out/matches/sfm_data.json", document | {"extrinsics": []})
    return _write_json(folder / "out/reconstruction_sequential/sfm_data.json", document)


def meshroom(folder, lens=PLAIN):
    def texts(numbers):
        return [str(number) for number in np.ravel(numbers, order="F").tolist()]

    camera = {
        "intrinsicId": "7",
        "width": str(WIDTH),
        "height": str(HEIGHT),
        "sensorWidth": "6.4",
        "type": "pinhole",
        "distortionType": "brown" if any(lens.k) else "none",
        "focalLength": str(lens.f / WIDTH * 6.4),
        "pixelRatio": "1",
        "principalPoint": texts([lens.cx - WIDTH / 2, lens.cy - HEIGHT / 2]),
        "distortionParams": texts(lens.k + lens.p) if any(lens.k) else "",
    }
    transforms = [{"rotation": texts(each.rotation), "center": texts(each.position)} for each in CAMERAS]
    document = {
        "version": ["1", "2", "8"],
        "views": [
            {"viewId": str(index), "poseId": str(index), "intrinsicId": "7", "path": f"D:/my scan/{name}"}
            for index, name in enumerate(NAMES)
        ],
        "intrinsics": [camera],
        "poses": [{"poseId": str(index), "pose": {"transform": each}} for index, each in enumerate(transforms)],
        "structure": [{"X": texts(point), "color": ["9", "8", "7"]} for point in POINTS],
    }
    return _write_json(folder / "cameras.sfm", document)


def text(numbers):
    return " ".join(map(str, np.ravel(numbers).tolist()))


def metashape(folder, lens=PLAIN):
    turn, shift, scale = Rotation.from_rotvec([0.3, 1, -2]).as_matrix(), np.array([5.0, 6, 7]), 2.5
    terms = {"f": lens.f, "cx": lens.cx - WIDTH / 2, "cy": lens.cy - HEIGHT / 2}
    terms |= dict(zip(("k1", "k2", "k3", "p2", "p1"), lens.k + lens.p, strict=True))
    cameras = ""
    for name, each in PHOTOS:
        in_chunk = turn.T @ np.column_stack([each.rotation.T, (each.position - shift) / scale])
        transform = f"<transform>{text(in_chunk)} 0 0 0 1</transform>"
        cameras += f'<camera sensor_id="0" component_id="0" label="{name[:-4]}">{transform}</camera>\n'
    (path := folder / "scan.xml").write_text(f"""<?xml version="1.0" encoding="UTF-8"?>
<document version="2.0.0"><chunk label="Chunk 1">
<sensors><sensor id="0" type="frame"><resolution width="{WIDTH}" height="{HEIGHT}"/>
<calibration type="frame" class="initial"><f>1</f></calibration>
<calibration type="frame" class="adjusted">
{"".join(f"<{name}>{value}</{name}>" for name, value in terms.items() if value)}
</calibration></sensor></sensors>
<components><component id="0"><transform>
<rotation>{text(turn)}</rotation><translation>{text(shift)}</translation><scale>{scale}</scale>
</transform></component></components>
<cameras><group id="0">{cameras}</group></cameras>
</chunk></document>""")
    return path.rename(folder / "cameras.xml")


def realityscan(folder, lens=PLAIN, place=tuple):
    lines = ["#name,x,y,alt,heading,pitch,roll,f,px,py,k1,k2,k3,k4,t1,t2"]
    for name, each in PHOTOS:
        yaw, pitch, roll = Rotation.from_matrix(_arkit_matrix(each)[:3, :3]).as_euler("ZXY", degrees=True)
        inner = (36 * lens.f / WIDTH, lens.cx / WIDTH - 0.5, (lens.cy - HEIGHT / 2) / WIDTH, *lens.k, 0, *lens.p[::-1])
        lines.append(",".join(map(str, (name, *place(each.position), -yaw, pitch, roll, *inner))))
    (path := folder / "scan.csv").write_text("\n".join(lines))
    return path


def llff(folder):
    rows = []
    for each in CAMERAS:
        right, down, forward = each.rotation
        rows.append([*np.column_stack([down, right, -forward, each.position, (HEIGHT, WIDTH, each.fx)]).ravel(), 1, 9])
    np.save(path := folder / "poses_bounds.npy", rows)
    return path


def record3d(folder):
    _rename_photos(folder, "rgb/{}.jpg".format)
    poses = [[*Rotation.from_matrix(_arkit_matrix(each)[:3, :3]).as_quat(), *each.position] for each in CAMERAS]
    matrix = [PLAIN.f, 0, 0, 0, PLAIN.f, 0, PLAIN.cx, PLAIN.cy, 1]
    return _write_json(folder / "metadata.json", {"w": WIDTH, "h": HEIGHT, "K": matrix, "poses": poses})


def scanner_app(folder):
    _rename_photos(folder, lambda index: f"frame_{3 * index:05d}.jpg")
    for number in range(3 * len(CAMERAS)):
        frame = {
            "cameraPoseARFrame": _arkit_matrix(CAMERAS[number // 3]).ravel().tolist(),
            "intrinsics": [PLAIN.f, 0, PLAIN.cx, 0, PLAIN.f, PLAIN.cy, 0, 0, 1],
        }
        _write_json(folder / f"frame_{number:05d}.json", frame)
    return folder / "frame_00000.json"


def polycam(folder):
    _rename_photos(folder, lambda index: f"keyframes/corrected_images/{100 + index}.jpg")
    for index, each in enumerate(CAMERAS):
        frame = {"width": WIDTH, "height": HEIGHT, "fx": PLAIN.f, "fy": PLAIN.f, "cx": PLAIN.cx, "cy": PLAIN.cy}
        frame |= {f"t_{row}{column}": value for (row, column), value in np.ndenumerate(_arkit_matrix(each)[:3])}
        _write_json(folder / f"keyframes/corrected_cameras/{100 + index}.json", frame | {"manual_keyframe": False})
        _write_json(folder / f"keyframes/cameras/{100 + index}.json", frame | {"t_03": 99})
    return folder / "keyframes/corrected_cameras/100.json"


WRITERS = {
    "OpenSfM": opensfm,
    "OpenMVG": openmvg,
    "Meshroom": meshroom,
    "Metashape": metashape,
    "RealityScan": realityscan,
    "LLFF": llff,
    "Record3D": record3d,
    "3D Scanner App": scanner_app,
    "Polycam": polycam,
}

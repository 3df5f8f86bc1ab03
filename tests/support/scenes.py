"""Tiny scenes, and ways to bend them."""

import json

import numpy as np
import pytest
from PIL import Image

from splattrain import Config, SplatTrainError, load_scene
from splattrain.scene import synthetic
from splattrain.scene.photos.decode import Decoder

COUNT, WIDTH, HEIGHT = 10, 48, 36
CAMERAS = synthetic.ring_of_cameras(COUNT, WIDTH, HEIGHT)
NAMES = [f"{index:04d}.png" for index in range(1, COUNT + 1)]


def make_scene(folder, count=COUNT, width=WIDTH, height=HEIGHT):
    synthetic.write_demo_scene(folder, count, width, height)
    return folder


def load(folder, **settings):
    return load_scene(folder, Config(**settings))


def refused(folder, *words, **settings):
    with pytest.raises(SplatTrainError) as caught:
        load(folder, **settings)
    assert all(word in str(caught.value) for word in words), caught.value


def photo(scene, index=0):
    return Decoder().read([scene.views[index]])[0]


def pixels(scene, index=0):
    return photo(scene, index).pixels.permute(1, 2, 0).numpy()


def picture(path):
    with Image.open(path) as image:
        return np.asarray(image)


def save(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(path, **options)


def move(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


def edit(folder, stem, change):
    """Rewrite one file of the text model."""
    path = folder / "sparse/0" / f"{stem}.txt"
    text = change(path.read_bytes().decode("utf-8", "surrogateescape"))
    path.write_bytes(text.encode("utf-8", "surrogateescape"))


def set_field(folder, stem, field, value, line=0):
    def change(text):
        lines = [each.split() for each in text.split("\n")]
        lines[line][field : field + 1] = [value]
        return "\n".join(map(" ".join, lines))

    edit(folder, stem, change)


def move_scene(folder, shift, scale=1.0):
    def move_points(text):
        rows = [line.split() for line in text.splitlines()]
        for row in rows:
            row[1:4] = map(str, np.array(row[1:4], float) * scale + shift)
        return "\n".join(map(" ".join, rows))

    def move_cameras(text):
        rows = [line.split() for line in text.splitlines() if line]
        for row, camera in zip(rows, CAMERAS, strict=True):
            row[5:8] = map(str, -camera.rotation @ (camera.position * scale + shift))
        return "\n\n".join(map(" ".join, rows))

    edit(folder, "points3D", move_points)
    edit(folder, "images", move_cameras)


def enlarge(folder, width, height, reductions=(2, 4, 8)):
    """Blow the photos up to JPEG files of this size, with the images_N folders that data sets have."""
    edit(folder, "images", lambda text: text.replace(".png", ".jpg"))
    edit(
        folder,
        "cameras",
        lambda _: f"1 PINHOLE {width} {height} {1.1 * width} {1.1 * height * 4 / 3} {width / 2} {height / 2}",
    )
    for path in sorted((folder / "images").iterdir()):
        with Image.open(path) as image:
            for factor in (1, *reductions):
                name = "images" if factor == 1 else f"images_{factor}"
                size = round(width / factor), round(height / factor)
                save(folder / name / f"{path.stem}.jpg", image.resize(size, Image.Resampling.NEAREST))
        path.unlink()
    return folder


def to_binary(folder):
    """Have pycolmap rewrite the model, with the rigs and frames of a current COLMAP."""
    import pycolmap  # scripts/check-gpu.sh runs tests without it

    model = folder / "sparse/0"
    reconstruction = pycolmap.Reconstruction(model)
    for path in model.glob("*.txt"):
        path.unlink()
    reconstruction.write_binary(model)
    return model


def assert_same_cameras(scene, cameras=CAMERAS):
    assert len(scene.views) == len(cameras)
    for view, right in zip(scene.views, cameras, strict=True):
        found = view.camera
        np.testing.assert_allclose(found.rotation, right.rotation, atol=1e-9)
        np.testing.assert_allclose(found.position, right.position, atol=1e-7)
        fields = ("width", "height", "fx", "fy", "cx", "cy")
        assert [getattr(found, name) for name in fields] == pytest.approx([getattr(right, name) for name in fields])


def transforms_document(folder="images/"):
    frames = []
    for name, camera in zip(NAMES, CAMERAS, strict=True):
        right, down, forward = camera.rotation
        matrix = np.vstack([np.stack([right, -down, -forward, camera.position], 1), [0, 0, 0, 1]])
        frames.append({"file_path": folder + name, "transform_matrix": matrix.tolist()})
    return {"fl_x": CAMERAS[0].fx, "w": WIDTH, "h": HEIGHT, "frames": frames}


def write_transforms(folder, document, name="transforms.json"):
    """Replace the COLMAP model with this JSON."""
    if (folder / "sparse").exists():
        (folder / "sparse").rename(folder / "unused")
    (folder / name).write_text(json.dumps(document))
    return folder

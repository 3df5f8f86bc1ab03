"""Make the picture of docs/guides/mesh.md: a splat, its mesh, and the mesh's shape, from one of its photos' cameras.

splattrain mesh object.ply object.glb --keep-frame
python scripts/mesh_picture.py object.ply object.glb docs/images/mesh.jpg
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from benchmarking import new_parser
from PIL import Image
from three_drawing import drawing

import splattrain
from splattrain.storage.open import open_splat

SIDE = 420
JPEG_QUALITY = 85


def main() -> None:
    parser = new_parser(__doc__)
    for name in ("splat", "mesh", "picture"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--photo", type=int, default=0, help="The number of the camera.")
    parser.add_argument("--zoom", type=float, default=1.0)
    arguments = parser.parse_args()
    splat = open_splat(arguments.splat, print).splat
    camera = splat.plain_cameras[arguments.photo]
    focal = arguments.zoom * camera.fy * SIDE / camera.height
    camera = replace(camera, width=SIDE, height=SIDE, fx=focal, fy=focal, cx=SIDE / 2, cy=SIDE / 2)
    with drawing(arguments.mesh) as draw:
        panels = [
            splattrain.Renderer(splat.gaussians).render(camera, background=(1, 1, 1)),
            draw(camera),
            draw(camera, as_clay=True),
        ]
    Image.fromarray(np.hstack(panels)).save(arguments.picture, quality=JPEG_QUALITY, optimize=True)


if __name__ == "__main__":
    main()

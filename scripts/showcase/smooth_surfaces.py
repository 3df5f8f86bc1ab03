"""Train a ray-traced, glossy teapot without and with --smooth-surfaces, and compare each mesh with the true surface.

    python scripts/showcase/smooth_surfaces.py FOLDER

FOLDER gets the scene, the splats and the meshes.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import tracer
import trimesh
from cut_out_objects import JUDGING_ELEVATIONS, JUDGING_VIEWS, cameras_of, write_scene
from objects import SHOTS, Shot
from scipy.spatial import KDTree

from splattrain.geometry.camera import pixel_rays

STEPS = 1500
FACES = 1_000_000  # so many that the nearest vertex stands for the nearest point
RUNS = {"default": [], "smooth": ["--smooth-surfaces"]}


def true_surface(shot: Shot) -> tuple[np.ndarray, np.ndarray]:
    """The points of the subject that some new views show, and their normals."""
    tree = tracer.build_hierarchy(shot.subject)
    no_texture = np.zeros((1, 1, 3))
    pictures = [
        tracer.trace(tree, shot.subject.vertices, no_texture, tuple(camera.position), pixel_rays(camera))[1]
        for camera in cameras_of(shot, np.resize(JUDGING_ELEVATIONS, JUDGING_VIEWS))
    ]
    points = np.array(pictures)
    normals = np.cross(np.gradient(points, axis=1), np.gradient(points, axis=2))
    is_known = np.isfinite(points + normals).all(-1)
    return points[is_known], trimesh.unitize(normals[is_known])


def splattrain(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "splattrain", *map(str, arguments)], check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    shot = SHOTS["clutter"](np.random.default_rng(0))
    if not (folder / "scene").exists():
        write_scene(shot, folder / "scene")
    points, normals = true_surface(shot)
    size = np.ptp(points, axis=0).max()

    print("| Run | Mean distance | 90% are within | Median error of the normal |")
    for name, flags in RUNS.items():
        splat = folder / name / "splat.ply"
        mesh_file = folder / name / "mesh.ply"
        splattrain("train", folder / "scene", "-n", STEPS, "-o", splat, *flags)
        splattrain("mesh", splat, mesh_file, "--keep-frame", "--max-faces", FACES)
        mesh = trimesh.load(mesh_file, process=False)
        distances, nearest = KDTree(mesh.vertices).query(points)
        cosines = np.abs((mesh.vertex_normals[nearest] * normals).sum(1))
        angle = np.degrees(np.arccos(np.median(cosines)))
        shares = distances / size
        print(f"| {name} | {shares.mean():.2%} | {np.quantile(shares, 0.9):.2%} | {angle:.1f}° |")


if __name__ == "__main__":
    main()

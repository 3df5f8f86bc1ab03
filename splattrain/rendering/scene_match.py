"""Whether a scene is a splat's own, and how their coordinates relate.

The poses that the splat remembers settle that if the scene has them. If it has other cameras, as a separate set of test
views does, its photos decide.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from splattrain.geometry.camera import shrunk
from splattrain.geometry.motion import moved_camera
from splattrain.geometry.scene_poses import are_among, moved_poses, poses_of, with_scene_poses
from splattrain.geometry.splat import Splat, thinned
from splattrain.geometry.world import IDENTITY, Similarity
from splattrain.rendering.renderer import Renderer
from splattrain.rendering.scores import to_bytes
from splattrain.scene.model import View
from splattrain.scene.photos.decode import Decoder
from splattrain.scene.photos.photo_files import UnreadablePhotoError
from splattrain.scene.scene import Scene
from splattrain.support.errors import SplatTrainError
from splattrain.support.sampling import spaced

_EXACT = 1e-6  # of the scene's extent
_MOST_MEANS = 100_000
_COMPARED_VIEWS = 5
_COMPARED_SIDE = 96  # pixels
_COARSE_BLUR = 4  # pixels. Any two pictures with a sky above a ground agree in what is coarser than this
_COVERED = 128  # the alpha, of 255, from which a pixel of the render counts
_FEWEST_PIXELS = 50
_LEAST_CORRELATION = 0.5
_BLACK = (0.0, 0.0, 0.0)


def _lost_origin(splat: Splat, scene: Scene) -> np.ndarray:
    """Where the origin lay in the scene, for a splat whose map coordinates were dropped by a format or an export."""
    poses = np.reshape(splat.world.scene_poses, (-1, 6))
    if poses.shape == scene.pose_fingerprint.shape:
        differences = scene.pose_fingerprint[:, :3] - poses[:, :3]
        if np.ptp(differences, axis=0).max() <= _EXACT * scene.extent:
            return np.asarray(differences.mean(0))
    return scene.offset


def _recorded_motion(splat: Splat, scene: Scene) -> Similarity:
    from_scene = splat.world.from_scene
    if not scene.offset.any() or splat.gaussians.offset.any():
        return from_scene
    centre = from_scene.inverse().apply(np.median(thinned(splat, _MOST_MEANS).gaussians.means, 0).astype(float))
    has_map_coordinates = np.linalg.norm(centre - scene.offset) < np.linalg.norm(scene.offset) / 2
    return (
        from_scene if has_map_coordinates else Similarity.of(translation=-_lost_origin(splat, scene)).then(from_scene)
    )


def _has_poses_of(splat: Splat, scene: Scene, motion: Similarity) -> bool:
    remembered = moved_poses(np.array(splat.world.scene_poses), splat.world.from_scene.then(motion.inverse()))
    of_views = moved_poses(poses_of([view.camera for view in scene.views]), Similarity.of(translation=scene.offset))
    return are_among(remembered, np.vstack([scene.pose_fingerprint, of_views]), scene.extent)


def _detail(picture: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Of the pixels that count: their brightness, less its local mean."""
    brightness = picture.mean(2, dtype=np.float32)
    weights = counts.astype(np.float32)
    sums, totals = (cv2.GaussianBlur(each, (0, 0), _COARSE_BLUR) for each in (brightness * weights, weights))
    return np.asarray(brightness[counts] - sums[counts] / totals[counts])


def _correlation(renderer: Renderer, view: View, to_splat: Similarity) -> float:
    """Between the detail of the view's photo and that of the splat's render."""
    (photo,) = Decoder().read([view])
    camera = view.camera
    size = shrunk(camera.width, camera.height, max(1, max(camera.width, camera.height) / _COMPARED_SIDE))
    taken = cv2.resize(to_bytes(photo.over(_BLACK)), size, interpolation=cv2.INTER_AREA)
    drawn = renderer.layers(moved_camera(camera.resized(*size), to_splat), _BLACK)
    counts = drawn.alpha >= _COVERED
    if photo.keep is not None:
        counts &= cv2.resize(photo.keep.numpy(), size, interpolation=cv2.INTER_NEAREST) > 0
    if counts.sum() < _FEWEST_PIXELS:
        return 0.0
    first, second = _detail(taken, counts), _detail(drawn.colour, counts)
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) or 1))


def _correlations(splat: Splat, scene: Scene, motion: Similarity) -> Iterator[float]:
    renderer = Renderer(splat.gaussians, "cpu", warn=lambda _text: None)
    to_splat = motion.between_offsets(scene.offset, splat.gaussians.offset)
    views = scene.training_views
    for index in spaced(len(views), _COMPARED_VIEWS):
        try:
            yield _correlation(renderer, views[index], to_splat)
        except UnreadablePhotoError:
            yield 0.0


def _looks_like_photos(splat: Splat, scene: Scene, motion: Similarity) -> bool:
    return bool(np.median(list(_correlations(splat, scene, motion))) >= _LEAST_CORRELATION)


def motion_from(scene: Scene, splat: Splat, name: object) -> Similarity:
    """From the scene's coordinates to the splat's, both with their offsets. `name` is the splat's, for the error.

    That is the motion of its edits since training, or none if those edits have moved it into this scene.
    """
    splat = with_scene_poses(splat)
    recorded = _recorded_motion(splat, scene)
    if not splat.world.scene_poses:
        return recorded  # nothing is known of its scene, so the user's word stands
    motions = dict.fromkeys([recorded, IDENTITY])
    for is_right in (_has_poses_of, _looks_like_photos):
        for motion in motions:
            if is_right(splat, scene, motion):
                return motion
    raise SplatTrainError(
        f"{name} comes from another scene: its cameras are not those of {scene.label}, "
        "and it does not look like the photos there. Give the scene that it was trained on."
    )

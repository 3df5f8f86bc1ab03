"""The depth of one photo's pixels, by semi-global matching against another photo."""

from dataclasses import replace

import cv2
import numpy as np

from splattrain.geometry.camera import Camera
from splattrain.training.thumbnails import Thumbnail

_LARGEST_STRETCH = 2.5  # of a picture's side, by rectifying
_DISPARITY_STEP = 16  # OpenCV searches a multiple of this, and gives disparities in such parts of a pixel
_MOST_DISPARITIES = 192
_SMALLEST_DISPARITY = 2  # pixels. Less tells nothing of the depth
_BLOCK = 5  # pixels a side
_SLOPE_PENALTY = 8 * _BLOCK**2
_JUMP_PENALTY = 32 * _BLOCK**2
_UNIQUENESS = 5  # percent by which the best match must beat the next
_PATCH_STEP = 2  # pixels of disparity, between neighbours in one patch
_SMALLEST_PATCH = 30  # pixels. Smaller islands of disparity are dropped


def _intrinsics(camera: Camera) -> np.ndarray:
    """In OpenCV's convention, where the first pixel's centre is (0, 0)."""
    return np.array([[camera.fx, 0, camera.cx - 0.5], [0, camera.fy, camera.cy - 0.5], [0, 0, 1]])


def _homography(source: Camera, target: Camera) -> np.ndarray:
    """Between the pixels of two cameras in one place."""
    return np.asarray(_intrinsics(target) @ target.rotation @ source.rotation.T @ np.linalg.inv(_intrinsics(source)))


def _rectified(camera: Camera, partner_position: np.ndarray) -> Camera | None:
    """The camera, rotated so that the partner is straight to its right, and widened to hold its whole picture."""
    right = partner_position - camera.position
    right /= np.linalg.norm(right)
    down = np.cross(camera.rotation[2], right)
    down /= np.linalg.norm(down)
    rotation = np.array([right, down, np.cross(right, down)])
    corners = np.array([[x, y, 1] for x in (0, camera.width) for y in (0, camera.height)])
    rays = corners @ (rotation @ camera.rotation.T @ np.linalg.inv(_intrinsics(camera))).T
    if (rays[:, 2] <= 0).any():
        return None
    focal = camera.fx * float(1 - (right @ camera.rotation[2]) ** 2)  # rotating enlarges the picture
    places = focal * rays[:, :2] / rays[:, 2:]
    left, top = places.min(0)
    width, height = np.ceil(np.ptp(places, axis=0)).astype(int).tolist()
    if max(width, height) > _LARGEST_STRETCH * max(camera.width, camera.height):
        return None
    return Camera(width, height, focal, focal, -left, -top, rotation, camera.position)


def _grey_as_seen_by(photo: Thumbnail, camera: Camera) -> np.ndarray:
    grey = np.where(photo.solid, photo.pixels.mean(2), 0).astype(np.uint8)
    return np.asarray(cv2.warpPerspective(grey, _homography(photo.camera, camera), (camera.width, camera.height)))


def inverse_depths(photo: Thumbnail, partner: Thumbnail, nearest: float, farthest: float) -> np.ndarray:
    """`[H, W]`, for `photo`: NaN where there is no good match between those two depths."""
    camera = photo.camera
    left = _rectified(camera, partner.camera.position)
    if left is None:
        return np.full(photo.solid.shape, np.nan, np.float32)
    baseline = float(np.linalg.norm(partner.camera.position - camera.position))
    least_disparity = left.fx * baseline / farthest
    span = min(left.fx * baseline / nearest - least_disparity, _MOST_DISPARITIES)
    searched = _DISPARITY_STEP * int(np.ceil(span / _DISPARITY_STEP))
    left = replace(left, width=left.width + searched, cx=left.cx + searched)  # OpenCV leaves out so many columns
    right = replace(left, cx=left.cx + least_disparity)  # shifted, so that the search starts at `farthest`

    matcher = cv2.StereoSGBM.create(
        numDisparities=searched,
        blockSize=_BLOCK,
        P1=_SLOPE_PENALTY,
        P2=_JUMP_PENALTY,
        disp12MaxDiff=1,
        uniquenessRatio=_UNIQUENESS,
        speckleWindowSize=_SMALLEST_PATCH,
        speckleRange=_PATCH_STEP,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    found = matcher.compute(_grey_as_seen_by(photo, left), _grey_as_seen_by(partner, right))
    to_left = _homography(camera, left)
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    found = cv2.warpPerspective(found, to_left, (camera.width, camera.height), flags=flags)
    disparities = found / np.float32(_DISPARITY_STEP) + np.float32(least_disparity)

    rows = np.arange(camera.height)[:, None]
    columns = np.arange(camera.width)
    depth_ratios = to_left[2, 0] * columns + to_left[2, 1] * rows + to_left[2, 2]  # the rectified camera's over ours
    is_good = (found > 0) & (disparities > _SMALLEST_DISPARITY) & photo.solid
    return np.where(is_good, disparities * depth_ratios / (left.fx * baseline), np.nan).astype(np.float32)

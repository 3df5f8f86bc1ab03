"""The limits around an object or a building, and the frame that shows all of it."""

import math
from dataclasses import replace

import numpy as np

from splattrain.geometry.camera import project
from splattrain.rendering.navigation.angles import FULL_TURN, bearing_of, direction, elevation_of, wrapped
from splattrain.rendering.navigation.capture import Capture
from splattrain.rendering.navigation.limits import CameraLimits, Frame
from splattrain.rendering.navigation.rail import limits_about

_INNER_SHARE = 0.8  # of the photos' distance from the focus. What lies within is the subject
_ALONE = 0.9  # with this share of all points, the subject has no surroundings
_LAYERS = 20  # in a height that equals that distance. An empty layer parts the subject from a ceiling or a tree
_STRAYS_IN_A_LAYER = 1
_STRAY_SHARE = 0.01
_SPIRE_SHARE = 0.001  # of the points, from the top. They count, however few they are
_NEARLY_AS_GOOD = 0.95  # the first photo that shows this share of what the best one shows gives the opening view
_GROUND_SHOWN = 0.7  # of what a photo shows below the focus
_MARGIN = 1.2
_SIDES_FRAMED = 13
_MOST_WIDENING = (1.5, 1.2)  # across and upward, for their sake
_TANGENTS = (0.02, 0.9)  # of a frame's half angles


def _subject(capture: Capture, focus: np.ndarray) -> np.ndarray:
    """The points that the cameras surround, up to the first gap above the focus."""
    cameras = capture.positions - focus
    points = capture.points - focus
    distances = np.linalg.norm(cameras, axis=1)
    reach = np.interp(bearing_of(points), bearing_of(cameras), distances, period=FULL_TURN)
    points = points[np.linalg.norm(points[:, :2], axis=1) < _INNER_SHARE * reach]
    if not len(points):
        return capture.aims
    layers = (points[:, 2].clip(0) / np.median(distances) * _LAYERS).astype(int)
    is_filled = np.append(np.bincount(layers), 0) > _STRAYS_IN_A_LAYER
    first = is_filled.argmax() if is_filled.any() else layers.max()  # a subject may hang above the focus
    first_gap = first + is_filled[first:].argmin()
    return np.asarray(focus + points[layers <= first_gap])


def _is_alone(capture: Capture, subject: np.ndarray) -> bool:
    return len(subject) >= _ALONE * len(capture.points)


def _pitches(capture: Capture, subject: np.ndarray, eye: np.ndarray) -> tuple[float, float]:
    """Of the subject's foot and top, as seen from `eye`. The ground before it counts as far as the photos show it."""
    to_focus = capture.focus - eye
    ahead = direction(bearing_of(to_focus), 0)
    pitches = np.arctan2(subject[:, 2] - eye[2], (subject - eye) @ ahead)
    foot, top = np.quantile(pitches, [_STRAY_SHARE, 1 - _STRAY_SHARE])
    spire = subject[:, 2] >= np.quantile(subject[:, 2], 1 - _SPIRE_SHARE)
    top = max(top, np.median(pitches[spire]))
    if not _is_alone(capture, subject):
        foot = max(foot, elevation_of(to_focus) - _GROUND_SHOWN * math.atan(capture.frame.upward))
    return float(min(foot, top)), float(top)


def _centre(capture: Capture, subject: np.ndarray, eye: np.ndarray) -> np.ndarray:
    """The focus is raised if that brings the top of the subject into view."""
    assert capture.focus is not None
    if _is_alone(capture, subject):
        return np.asarray(np.quantile(subject, [_STRAY_SHARE, 1 - _STRAY_SHARE], axis=0).mean(0))
    x, y, height = capture.focus
    middle = eye[2] + math.tan(np.mean(_pitches(capture, subject, eye))) * math.hypot(x - eye[0], y - eye[1])
    return np.array([x, y, max(height, min(middle, (subject[:, 2].min() + subject[:, 2].max()) / 2))])


def _frame(capture: Capture, subject: np.ndarray, eye: np.ndarray, centre: np.ndarray) -> Frame:
    upward = np.abs(np.subtract(_pitches(capture, subject, eye), elevation_of(centre - eye))).max()
    aside = np.abs(wrapped(bearing_of(subject - eye) - bearing_of(centre - eye)))
    upper_half = aside[subject[:, 2] >= min(centre[2], subject[:, 2].max())]
    with_ground = min(np.quantile(aside, 1 - _STRAY_SHARE), math.atan(capture.frame.across))
    across = max(np.quantile(upper_half, 1 - _STRAY_SHARE), with_ground)
    half_angles = np.minimum([across, upward], math.atan(_TANGENTS[1]))
    return Frame(*np.clip(_MARGIN * np.tan(half_angles), *_TANGENTS).tolist())


def _frame_for_the_orbit(capture: Capture, subject: np.ndarray, limits: CameraLimits) -> Frame:
    """That of the opening view. A subject with nothing round it gets room for its other sides too."""

    def frame_at(bearing: float) -> Frame:
        return _frame(capture, subject, capture.axes @ limits.camera_at(bearing).position, limits.centre)

    opening = frame_at(limits.bearing)
    if not _is_alone(capture, subject):
        return opening
    widest = np.max([opening, *map(frame_at, limits.arc.spaced(_SIDES_FRAMED))], 0)
    return Frame(*np.minimum(widest, np.multiply(_MOST_WIDENING, opening)).tolist())


def limits_around(capture: Capture) -> CameraLimits:
    assert capture.focus is not None
    subject = _subject(capture, capture.focus)
    counts = np.array([project(camera, subject).in_view.sum() for camera in capture.cameras])
    best_photo = capture.positions[np.argmax(counts >= _NEARLY_AS_GOOD * counts.max())]
    centre = _centre(capture, subject, best_photo)
    limits = limits_about(capture, "around", centre, best_photo)
    return replace(limits, frame=_frame_for_the_orbit(capture, subject, limits))

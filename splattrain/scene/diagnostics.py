"""Signs that structure from motion went wrong, though it placed the photos: jumps, weak links and few points."""

import re
from collections import defaultdict
from itertools import groupby, pairwise

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from splattrain.scene.model import PosedPhoto
from splattrain.scene.names import LENS_FOLDERS, in_natural_order
from splattrain.support.text import counted, first_few

_LAST_NUMBER = re.compile(r"(\d{1,18})\D*$")
_LENS_FOLDER = re.compile(rf"(?<![^/])({'|'.join(LENS_FOLDERS)})/")
_SHORTEST_SEQUENCE = 20
_SMOOTH_ROTATION = 12  # degrees between most neighbours. Photos that differ by more are not from a video
_JUMP = 5  # times a long step
_LONG_STEP = 0.9  # the quantile that counts as one
_FEWEST_POINTS = 30  # in a photo
_WEAKEST_LINK = 15  # points that two photos share


def in_order(photos: list[PosedPhoto]) -> list[PosedPhoto]:
    return sorted(photos, key=lambda photo: in_natural_order(photo.name))


def _number(photo: PosedPhoto) -> int:
    found = _LAST_NUMBER.search(photo.name)
    return int(found[1]) if found else 0


def _jumps_in(sequence: list[PosedPhoto]) -> list[tuple[str, str]]:
    if len(sequence) < _SHORTEST_SEQUENCE:
        return []
    pairs = list(pairwise(sequence))
    cosines = np.array([(np.sum(before.rotation * after.rotation) - 1) / 2 for before, after in pairs])
    if np.median(cosines) < np.cos(np.radians(_SMOOTH_ROTATION)):
        return []
    gaps = np.diff([_number(photo) for photo in sequence])
    frames_apart = np.maximum(1, gaps / max(1, np.median(gaps)))  # more, where photos were left out
    steps = np.array([np.linalg.norm(after.position - before.position) for before, after in pairs]) / frames_apart
    is_jump = steps > _JUMP * np.quantile(steps, _LONG_STEP)
    return [(pairs[index][0].name, pairs[index][1].name) for index in np.flatnonzero(is_jump)]


def find_jumps(photos: list[PosedPhoto]) -> list[tuple[str, str]]:
    """Neighbours in a smooth sequence that lie far apart. A sequence's names differ only in their last number."""
    sequences = groupby(in_order(photos), lambda photo: _LAST_NUMBER.sub("", photo.name))
    return [jump for _, sequence in sequences for jump in _jumps_in(list(sequence))]


def _weakly_linked(seen: dict[str, np.ndarray]) -> list[str]:
    """The photos outside the largest group that strong links hold together."""
    _, columns = np.unique(np.concatenate(list(seen.values())), return_inverse=True)
    rows = np.repeat(np.arange(len(seen)), [len(ids) for ids in seen.values()])
    sees = csr_array((np.ones(len(rows), np.float32), (rows, columns)))
    _, groups = connected_components(sees @ sees.T >= _WEAKEST_LINK, directed=False)
    largest = np.bincount(groups).argmax()
    return [name for name, group in zip(seen, groups, strict=True) if group != largest]


def _by_moment(seen: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The two lenses of a 360° camera share no points, and are placed as one. The first stands for both."""
    names = defaultdict(list)
    for name in sorted(seen, key=in_natural_order):
        names[_LENS_FOLDER.sub("", name)].append(name)
    return {together[0]: np.concatenate([seen[name] for name in together]) for together in names.values()}


def doubts(photos: list[PosedPhoto], seen: dict[str, np.ndarray]) -> list[str]:
    """Warnings. `seen` has the ids of each photo's points, if the model lists them."""
    warnings = []
    if jumps := find_jumps(photos):
        places = first_few([f"from {before} to {after}" for before, after in jumps])
        warnings.append(
            f"The camera's path jumps {places}. If the capture had no break there, some photos are misplaced, "
            "as happens where two sides of a subject look alike"
        )
    if not any(len(ids) for ids in seen.values()):
        return warnings
    seen = _by_moment(seen)
    if sparse := [name for name, ids in seen.items() if len(ids) < _FEWEST_POINTS]:
        warnings.append(
            f"Fewer than {_FEWEST_POINTS} points place {counted(len(sparse), 'photo')}, "
            f"so a pose may be wrong: {first_few(sparse)}"
        )
    others = {name: ids for name, ids in seen.items() if len(ids) >= _FEWEST_POINTS}
    if others and (loose := _weakly_linked(others)):
        warnings.append(
            f"Only weak links, of under {_WEAKEST_LINK} points, tie {counted(len(loose), 'photo')} to the rest: "
            f"{first_few(loose)}. That part may be bent or out of scale; add photos that overlap both"
        )
    return warnings

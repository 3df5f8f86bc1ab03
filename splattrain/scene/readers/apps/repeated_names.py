"""Which folder a photo is in, where an app lists bare names and several folders have the name.

Cameras start their numbers again in each folder, and apps list the photos folder by folder. So the list is cut into
batches wherever the names start again, and each batch gets a folder that has all of its names.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from splattrain.scene.model import Report
from splattrain.scene.names import as_posix, folded, in_natural_order
from splattrain.support.text import counted, first_few

_TOP = "."  # the folder of photos itself


class Listed(NamedTuple):
    name: str
    group: str = ""  # the app's name for a set of photos, which may be that of their folder
    rig_camera: str = ""  # a rig's photos are listed in turns, and each of its cameras has its own folders


@dataclass(eq=False)
class _Batch:
    group: str
    folders: set[str]  # those that it may be from
    rows: list[int] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    is_named: bool = False  # whether its group names its folder


def _batches(listed: list[Listed], files: list[dict[str, str]]) -> list[_Batch]:
    batches = []
    open_batches: dict[tuple[str, str], _Batch] = {}
    for row, photo in enumerate(listed):
        if not files[row]:
            continue
        batch = open_batches.get((photo.group, photo.rig_camera))
        is_next = batch and in_natural_order(photo.name) > in_natural_order(listed[batch.rows[-1]].name)
        goes_on = batch and batch.folders & files[row].keys() and photo.name not in batch.names
        if not (batch and goes_on and (is_next or photo.group)):
            batch = open_batches[photo.group, photo.rig_camera] = _Batch(photo.group, set(files[row]))
            batches.append(batch)
        batch.folders &= files[row].keys()
        batch.rows.append(row)
        batch.names.add(photo.name)
    return batches


def _narrow_by_group(batch: _Batch) -> None:
    named = {folder for folder in batch.folders if folded(batch.group) in map(folded, as_posix(folder).parts)}
    if named:
        batch.folders = named
        batch.is_named = len(named) == 1


def _narrow_by_elimination(batches: list[_Batch]) -> None:
    """Two batches that share a name are not from one folder."""
    settled = [batch for batch in batches if len(batch.folders) == 1]
    undecided = [batch for batch in batches if len(batch.folders) > 1]
    for batch in settled:  # which grows
        for other in undecided:
            if len(other.folders) > 1 and batch.folders < other.folders and batch.names & other.names:
                other.folders -= batch.folders
                if len(other.folders) == 1:
                    settled.append(other)


def _pair_in_order(batches: list[_Batch]) -> None:
    rivals = defaultdict(list)
    for batch in batches:
        rivals[frozenset(batch.folders)].append(batch)
    for folders, alike in rivals.items():
        if len(folders) == len(alike) > 1 and set.intersection(*(batch.names for batch in alike)):
            for batch, folder in zip(alike, sorted(folders, key=in_natural_order), strict=True):
                batch.folders = {folder}


def unique_names(listed: list[Listed], names_for: Callable[[str], list[str]], report: Report) -> list[str]:
    """Each name, with its folder if it needs one and that can be told. `names_for` gives the files that a name fits."""
    names = [photo.name for photo in listed]
    files = [{str(as_posix(file).parent): file for file in names_for(name)} for name in names]
    repeated = {name for name, count in Counter(names).items() if count > 1}
    batches = _batches(listed, files)
    for batch in batches:
        _narrow_by_group(batch)
    _narrow_by_elimination(batches)
    _pair_in_order(batches)
    inferred = []
    for batch in batches:
        is_at_top = any(_TOP in files[row] for row in batch.rows) and not batch.names & repeated
        if len(batch.folders) != 1 or (is_at_top and not batch.is_named):
            continue
        (folder,) = batch.folders
        rows = [row for row in batch.rows if len(files[row]) > 1]
        for row in rows:
            names[row] = files[row][folder]
        if rows and not batch.is_named:
            inferred.append(f"{counted(len(rows), 'photo')} in {folder} from {listed[rows[0]].name} on")
    if inferred:
        report.warnings.append(
            "Several folders have photos of the same names, so each camera's folder was inferred from the order of "
            f"the cameras: {first_few(inferred)}. If the splat is a blur, give the photos unique names and export again"
        )
    return names

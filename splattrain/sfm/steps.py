"""The steps of structure from motion on one set of photos, each with its progress."""

import math
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from splattrain.events import ShowProgress
from splattrain.sfm.cameras import Cameras
from splattrain.sfm.child import run_step
from splattrain.sfm.database import Database, Pair
from splattrain.support.system import thread_count

_BLOCK = re.compile(r"block \[(\d+)/(\d+)\]")
_REGISTERED = re.compile(r"Registering image .*num_reg_frames=(\d+)")
_GLOBAL_STAGES = ("rotation averaging", "track establishment", "global positioning", "bundle adj", "retriangulation")


class Model(NamedTuple):
    folder: Path
    names: set[str]  # of the photos that it places


class Colmap:
    def __init__(self, cameras: Cameras, work: Path, progress: ShowProgress) -> None:
        self.database = work / "database.db"
        self.images = work / "images"
        self._cameras = cameras
        self._work = work
        self._progress = progress
        self._models_made = 0

    def extract(self, names: Collection[str], strength: int) -> None:
        cameras = []
        for lens, photos, _ in self._cameras.groups:
            model, parameters = lens.colmap_camera(*photos[0].size)
            if chosen := [photo.name for photo in photos if photo.name in names]:
                cameras.append({"names": chosen, "model": model, "parameters": parameters})
        done = 0

        def follow(line: str) -> None:
            nonlocal done
            if "Processed file [" in line:
                done += 1
                self._progress("Finding features", done, len(names), "photo")

        arguments = {"database": self.database, "images": self.images, "masks": self._work / "masks"}
        run_step("extract", self._work, follow, cameras=cameras, strength=strength, threads=thread_count(), **arguments)

    def describe_cameras(self) -> None:
        """Tell the database what COLMAP does not see in the EXIF. Do it once, after the first features are found."""
        groups = [group for group in self._cameras.groups if group.focal_correction != 1]
        corrections = [([photo.name for photo in group.photos], group.focal_correction) for group in groups]
        if corrections or self._cameras.rigs:
            run_step("describe", self._work, database=self.database, corrections=corrections, rigs=self._cameras.rigs)

    def match(self, database: Database, pairs: set[Pair], strength: int) -> None:
        def show(done: int) -> None:
            self._progress("Matching pairs of photos", done, len(pairs), "pair")

        def follow(line: str) -> None:
            if found := _BLOCK.search(line):
                show(math.floor(len(pairs) * (int(found[1]) - 1) / int(found[2])))

        ids = database.ids_of(sorted(pairs))
        run_step(
            "match", self._work, follow, database=self.database, pairs=ids, strength=strength, threads=thread_count()
        )
        show(len(pairs))

    def _map(self, step: str, follow: Callable[[str], None], **arguments: object) -> Model:
        self._models_made += 1
        folder = self._work / f"model-{self._models_made}"
        arguments |= {"database": self.database, "images": self.images, "model": folder, "threads": thread_count()}
        return Model(folder, set(run_step(step, self._work, follow, **arguments)))

    def map_globally(self, database: Database, ignored: Collection[Pair] = ()) -> Model:
        def show(done: int) -> None:
            self._progress("Placing cameras", done, len(_GLOBAL_STAGES), "stage")

        def follow(line: str) -> None:
            for done, stage in enumerate(_GLOBAL_STAGES):
                if "=== Running" in line and stage in line:
                    show(done)

        model = self._map("map_globally", follow, ignored=database.ids_of(ignored))
        show(len(_GLOBAL_STAGES))
        return model

    def map_incrementally(self, start: Model | None, strength: int) -> Model:
        total = len(self._cameras.photos)

        def follow(line: str) -> None:
            if found := _REGISTERED.search(line):
                self._progress("Adding cameras", int(found[1]), total, "camera")

        return self._map("map_incrementally", follow, start=start.folder if start else "", strength=strength)

    def misfits(self, database: Database, model: Model, pairs: Collection[Pair]) -> dict[Pair, float | None]:
        """The degrees by which each pair's matches and the model disagree, where that can be told."""
        ids = database.ids_of(pairs)
        degrees = run_step("misfits", self._work, database=self.database, model=model.folder, pairs=ids)
        return dict(zip(pairs, degrees, strict=True))

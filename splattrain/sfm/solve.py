"""Placing as many cameras as can be placed. Each retry is spent on the photos that are still missing."""

from pathlib import Path

from splattrain.scene.diagnostics import find_jumps
from splattrain.scene.gps import read_fix
from splattrain.scene.model import Report
from splattrain.scene.names import in_natural_order
from splattrain.scene.readers import colmap
from splattrain.sfm.cameras import Cameras
from splattrain.sfm.database import Database, Pair
from splattrain.sfm.pairs import FIRST_REACH, WIDE_REACH, Partners
from splattrain.sfm.request import Reporter
from splattrain.sfm.retrieval import signatures
from splattrain.sfm.steps import Colmap, Model
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import counted

ENOUGH = 0.9  # the share of photos below which a scene is poor
_NEARLY_ALL = 0.95
# For each strength of features: the share of photos below which it is tried, and what it is.
_STRONGER_FEATURES = {
    1: (_NEARLY_ALL, "more features"),
    2: (ENOUGH, "affine-invariant features and guided matching, which is slow"),
}
_FEW_MISSING = 3  # so many photos are first tried again alone, against the model as it is
_NEAR = max(FIRST_REACH.offsets)  # photos apart in the order of capture
_GREATEST_MISFIT = 30  # degrees: more than a sequence drifts by, and less than lies between two sides of a subject


class Solver:
    """`best` is a whole model on disk at any moment, so it can be kept when `solve` is cut short."""

    def __init__(self, cameras: Cameras, work: Path, report: Reporter) -> None:
        names = sorted((photo.name for photo in cameras.photos), key=in_natural_order)
        self._report = report
        self._colmap = Colmap(cameras, work, report.progress)
        self._colmap.extract(set(names), strength=0)
        self._colmap.describe_cameras()
        self._database = Database(self._colmap.database, names)
        self._names = self._database.names
        fixes = [read_fix(self._colmap.images / name) for name in self._names]
        self._partners = Partners(signatures(len(self._names), self._database.descriptors), fixes)
        self.best = Model(work, set())

    def _missing(self) -> list[int]:
        return [photo for photo, name in enumerate(self._names) if name not in self.best.names]

    def _has_placed(self, share: float) -> bool:
        return len(self.best.names) >= share * len(self._names)

    def _match(self, pairs: set[Pair], strength: int) -> None:
        if untried := pairs - set(self._database.matched_pairs()):
            self._colmap.match(self._database, untried, strength)

    def _keep_if_better(self, model: Model) -> None:
        if len(model.names) > len(self.best.names):
            self.best = model

    def _count_tears(self, model: Model) -> int:
        """The jumps between photos that show the same things. A true break in the capture has no such link."""
        if not model.names:
            return 0
        photos = colmap.read_photos(colmap.model_files(model.folder) or {}, Report())
        jumps = {(self._names.index(before), self._names.index(after)) for before, after in find_jumps(photos)}
        return len(jumps & self._database.linked_pairs())

    def _map_all(self) -> Model:
        """Where two sides of a subject look alike, their matches fold the model. The order of capture finds those."""
        model = self._colmap.map_globally(self._database)
        tears = self._count_tears(model)
        if not tears:
            return model
        if not self.best.names:
            self.best = model  # until a better one is made
        self._report.say("The camera's path is torn. Checking the matches against the order of the photos")
        far = {(first, second) for first, second in self._database.linked_pairs() if second - first > _NEAR}
        by_order = self._colmap.map_globally(self._database, ignored=far)
        if not by_order.names or self._count_tears(by_order) >= tears:
            return model
        misfits = self._colmap.misfits(self._database, by_order, far)
        false_pairs = [pair for pair, degrees in misfits.items() if degrees is not None and degrees > _GREATEST_MISFIT]
        self._database.unlink(false_pairs)
        return self._colmap.map_globally(self._database)

    def _complete(self, model: Model, strength: int) -> None:
        """Add what cameras can be added to a model that rests on the present features."""
        self._keep_if_better(model)
        if len(model.names) < len(self._names):
            self._keep_if_better(self._colmap.map_incrementally(model if model.names else None, strength))
        self._report.say(f"Registered {len(self.best.names)} of {len(self._names)} photos")

    def _try_first(self) -> None:
        self._match(self._partners.pairs(range(len(self._names)), FIRST_REACH), strength=0)
        self.best = self._map_all()
        self._match(self._partners.pairs(self._missing(), WIDE_REACH), strength=0)
        self._complete(self.best, strength=0)

    def _try_missing_alone(self) -> None:
        """The other photos keep their features, so the model holds, and only these have to be added to it."""
        missing = self._missing()
        self._report.say(f"Trying {counted(len(missing), 'photo')} again with more features, keeping the model")
        self._database.forget_features(missing)
        self._colmap.extract({self._names[photo] for photo in missing}, strength=1)
        self._match(self._partners.pairs(missing, WIDE_REACH), strength=1)
        self._complete(self.best, strength=1)

    def _try_stronger(self, strength: int, features: str) -> None:
        missing = self._missing()
        self._report.say(f"Trying {counted(len(missing), 'photo')} again with {features}")
        redone = {photo for pair in self._partners.pairs(missing, FIRST_REACH) for photo in pair}
        pairs = self._database.linked_pairs()
        self._database.forget_features(redone)
        self._colmap.extract({self._names[photo] for photo in redone}, strength)
        self._match(pairs | self._partners.pairs(missing, FIRST_REACH), strength)
        self._complete(self._map_all(), strength)

    def _retry(self) -> None:
        if not self._has_placed(_NEARLY_ALL) and len(self._missing()) <= min(_FEW_MISSING, len(self.best.names)):
            self._try_missing_alone()
        for strength, (share, features) in _STRONGER_FEATURES.items():
            if not self._has_placed(share) and len(self._missing()) > 1:  # one photo is not worth a new model
                self._try_stronger(strength, features)

    def solve(self) -> None:
        try:
            self._try_first()
            self._retry()
        except SplatTrainError as error:  # such as for want of memory
            if not self.best.names:
                raise
            self._report.warn(f"Placing more photos failed, so the model is kept as it was. {error}")

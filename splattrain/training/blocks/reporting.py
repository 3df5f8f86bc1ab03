"""What becomes of the events and the files of a run's parts. The main process shows them as those of one run."""

import time
from collections.abc import Callable
from dataclasses import replace

from splattrain.events import Event, Listener, Message, Progress, Refined, Requests, Scored
from splattrain.formats.rows import Rows
from splattrain.geometry.gaussians import Gaussians
from splattrain.support.errors import SplatTrainError
from splattrain.training.blocks.dispatch import Delivered, Dispatcher, Said, SaveAsked, Stepped
from splattrain.training.blocks.tally import Tally
from splattrain.training.blocks.whole import WholeRun
from splattrain.training.output.block_checkpoint import Piece


class Reporter:
    """That of any process but the main one, to which it passes on what matters. Call it with each event of a part."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._block: int | None = None
        self._first_report: tuple[float, int] | None = None  # its time and its step
        self._own_rows: Callable[[], Rows] | None = None

    def begin(self, block: int | None) -> None:
        """Before each part. None is the coarse run."""
        self._block = block
        self._first_report = None

    def follow(self, own_rows: Callable[[], Rows] | None) -> None:
        """`own_rows` gives the Gaussians of the block in training, as they are at that moment."""
        self._own_rows = own_rows

    def _stepped(self, progress: Progress) -> Stepped:
        self._first_report = self._first_report or (time.monotonic(), progress.step)
        started, first_step = self._first_report
        whole_seconds = None
        if progress.seconds_left is not None:
            seconds = time.monotonic() - started + progress.seconds_left
            whole_seconds = seconds * progress.total / max(1, progress.total - first_step)
        return Stepped(self._block, progress.step, progress.loss, progress.count, progress.seconds_left, whole_seconds)

    def __call__(self, event: Event) -> None:
        match event:
            case Message(warning=True):
                self._dispatcher.post(Said(event))
            case Progress():
                self._dispatcher.post(self._stepped(event))

    def announce(self, text: str) -> None:
        self._dispatcher.post(Said(Message(text)))

    def deliver(self, block: int, piece: Piece) -> None:
        self._dispatcher.post(Delivered(block, piece))

    def count_from(self, steps: dict[int, int]) -> None:
        """Once the coarse run is over: the step at which each unfinished block stands."""

    def claim_folder(self) -> None:
        """Before a file is written there."""

    def write_checkpoint(self) -> None:
        """Of the whole run."""

    def write_snapshot(self) -> None:
        """Of the whole splat."""

    def save(self) -> None:
        """The whole splat, since the user has asked for that."""

    def while_waiting(self) -> None:
        """Again and again, once this process has no block left and others have."""


class MainReporter(Reporter):
    def __init__(
        self, dispatcher: Dispatcher, whole: WholeRun, tally: Tally, emit: Listener, requests: Requests
    ) -> None:
        super().__init__(dispatcher)
        self._whole = whole
        self._tally = tally
        self._emit = emit
        self._requests = requests
        self._said: set[Message] = set()

    def _say_once(self, message: Message) -> None:
        """Each part would say the same of the device, and of the settings."""
        if message not in self._said:
            self._said.add(message)
            self._emit(message)

    def _count(self, stepped: Stepped) -> None:
        self._tally.add(stepped)
        self._whole.note_progress(self._tally.step, self._tally.total, stepped.loss)

    def _take_news(self) -> Stepped | None:
        """Gives the latest report of progress, if there is one."""
        latest = None
        for news in self._dispatcher.take_news():
            match news:
                case Said(message):
                    self._say_once(message)
                case Delivered(block, piece):
                    self.deliver(block, piece)
                case Stepped():
                    self._count(news)
                    latest = news
        return latest

    def _snapshot(self, most_bytes: float) -> Gaussians:
        in_training = {}
        if self._block is not None and self._own_rows is not None:
            in_training[self._block] = self._own_rows()
        return self._whole.snapshot_during(in_training, most_bytes)

    def _overall(self, stepped: Stepped) -> Progress:
        tally = self._tally
        return Progress(
            tally.step, tally.total, stepped.loss, stepped.count, self._snapshot, tally.seconds_left(stepped)
        )

    def _show(self, progress: Progress) -> None:
        stepped = self._stepped(progress)
        self._count(stepped)
        overall = self._overall(stepped)
        shown = replace(progress, step=overall.step, total=overall.total, seconds_left=overall.seconds_left)
        self._emit(shown if self._block is None else replace(shown, _read=self._snapshot))

    def _overall_step(self, step: int) -> int:
        return self._tally.step - self._tally.steps.get(self._block, 0) + step

    def __call__(self, event: Event) -> None:
        self._take_news()
        match event:
            case Message():
                self._say_once(event)
            case Progress():
                self._show(event)
            case Refined(step):
                self._emit(replace(event, step=self._overall_step(step)))
            case Scored(step, scores):
                self._whole.history.add_scores(self._overall_step(step), scores)
                self._emit(Scored(self._overall_step(step), scores))
            case _:
                self._emit(event)

    def announce(self, text: str) -> None:
        self._emit(Message(text))

    def count_from(self, steps: dict[int, int]) -> None:
        self._tally.begin_blocks(steps)
        self._whole.document.step = self._tally.step

    def deliver(self, block: int, piece: Piece) -> None:
        self._tally.steps[block] = piece.step
        self._whole.document.step = self._tally.step
        self._whole.accept(block, piece)

    def claim_folder(self) -> None:
        self._whole.claim_folder()

    def write_checkpoint(self) -> None:
        self._whole.write_checkpoint()

    def write_snapshot(self) -> None:
        self._whole.write_snapshot()

    def save(self) -> None:
        self._dispatcher.post(SaveAsked())
        self._whole.write_result()

    def while_waiting(self) -> None:
        if latest := self._take_news():
            self._emit(self._overall(latest))
        if self._requests.save:
            self._requests.save = False
            try:
                self.save()
            except SplatTrainError as error:
                self._emit(Message(str(error), warning=True))

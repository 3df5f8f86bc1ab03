"""Training one part of a run in blocks: an ordinary run on one process, whose events and files go elsewhere."""

import contextlib
import gc
from dataclasses import dataclass, replace
from functools import partial

import torch

from splattrain.events import Control, Event, Message
from splattrain.scene.model import View
from splattrain.training.blocks.part_outputs import PartOutputs
from splattrain.training.blocks.parts import Part
from splattrain.training.loop import Loop
from splattrain.training.output.checkpoint import read_header
from splattrain.training.parallel.process_group import ProcessGroup
from splattrain.training.start.setup import Planned, Setup
from splattrain.training.state import RunState


@dataclass(frozen=True)
class PartRunner:
    whole_setup: Setup
    control: Control

    def _plan(self, part: Part, outputs: PartOutputs, resumes: bool) -> tuple[Setup, Planned]:
        """The whole run has told its plan, so a part's goes untold."""
        is_planning = True

        def emit(event: Event) -> None:
            if not is_planning or (isinstance(event, Message) and event.warning):
                outputs.reporter(event)

        config = part.config
        if resumes:  # its budget may have been larger on another machine
            config = config.replace(max_gaussians=max(config.max_gaussians or 0, read_header(outputs.checkpoint).count))
        setup = replace(
            self.whole_setup,
            scene=part.scene,
            config=config,
            group=ProcessGroup(),
            emit=emit,
            resume=outputs.checkpoint if resumes else None,
            output=self.whole_setup.output or outputs.checkpoint,  # the photos' scratch file goes beside it
            outputs=None,
            create_terms=part.create_terms,
        )
        planned = setup.plan()
        is_planning = False
        return setup, planned

    def train(self, part: Part, outputs: PartOutputs, resumes: bool) -> tuple[RunState, list[View]]:
        """Gives the part's state, and the views whose photos were usable."""
        gc.collect()  # the part before this one, whose memory is to count as free
        torch.cuda.empty_cache()
        setup, planned = self._plan(part, outputs, resumes)
        with contextlib.ExitStack() as cleanup:
            state, store = setup.prepare(planned, cleanup)
            outputs.reporter.follow(partial(outputs.own_rows, state.model))
            cleanup.callback(outputs.reporter.follow, None)
            Loop(state, store, setup.group, outputs, outputs.reporter, self.control).run()
        return state, store.views

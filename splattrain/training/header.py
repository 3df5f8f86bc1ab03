"""All that a run needs to go on, apart from its model and its terms."""

from dataclasses import dataclass

import numpy as np

from splattrain.settings.config import Config
from splattrain.training.history import History


@dataclass(frozen=True)
class Header:
    config: Config
    step: int
    count: int
    dense_steps: int
    start_count: int
    budget: int
    first_sh_degree: int
    pose_fingerprint: np.ndarray
    trained_on: list[str]  # short digests of the photos' names
    run_id: str  # the same in all of a run's files, across resumes
    history: History
    custom_loss: str | None = None  # the name of the loss that the user added

    @property
    def total_steps(self) -> int:
        return self.config.num_iters

    @property
    def has_steps_left(self) -> bool:
        return self.step < self.total_steps

    @property
    def scheduled_steps(self) -> int:
        """How far the schedule of `num_iters` steps has been followed."""
        return self.step

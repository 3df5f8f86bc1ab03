"""The files that a run writes: its checkpoint, its splat and the record of the run."""

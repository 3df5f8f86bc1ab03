"""Finds races by remembering who touched each cell of memory. Threads run in lockstep, so no value would show one.

In a race, two threads touch one cell, one of them changes it, and no barrier or atomic orders them.
"""

import functools
from collections import defaultdict

import numpy as np

READ, WRITE, ATOMIC = "read", "write", "atomic"
_CONFLICTING = {READ: (WRITE, ATOMIC), WRITE: (READ, WRITE, ATOMIC), ATOMIC: (READ, WRITE)}


class Touches:
    """Who has touched some memory: which warps of a program, or which programs of a launch.

    An era is the time between two barriers. To tell whether a cell had an owner other than me in this era, it is
    enough to keep the highest and the lowest owner of its latest era. Each is kept as a ticket that grows with the era,
    so that a maximum both updates it and forgets the earlier eras.
    """

    def __init__(self, cell_count, owner_count):
        self._owner_count = owner_count
        self._tickets_by_kind = defaultdict(functools.partial(np.zeros, (2, cell_count), np.int64))

    def add(self, kind, cells, owners, eras=0):
        """One instruction's touches. Gives whether any of them races with one of an earlier instruction."""
        era_starts = (eras + 1) * self._owner_count
        tickets = (era_starts + owners, era_starts + (self._owner_count - 1 - owners))
        for other_kind, kept in self._tickets_by_kind.items():
            if other_kind in _CONFLICTING[kind] and any((kept[end][cells] > tickets[end]).any() for end in (0, 1)):
                return True
        for end in (0, 1):
            np.maximum.at(self._tickets_by_kind[kind][end], cells, tickets[end])
        return False

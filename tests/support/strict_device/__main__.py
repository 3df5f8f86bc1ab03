"""Runs one splattrain command on the pretend GPU, and says what its steps launched and where they waited.

    python -m tests.support.strict_device -- train SCENE -n 20
    torchrun --nproc-per-node 2 -m tests.support.strict_device -- train SCENE -n 20

Keep the scene small: a step on photos of 64x48 pixels takes about a second.
"""

import argparse
import contextlib
import sys
from collections import Counter

import torch

from tests.support.strict_device import commands, installed


def describe_steps(steps):
    count = len(steps)
    launches = sum((step.launches for step in steps), Counter())
    pinned_allocations = sum(step.pinned_allocations for step in steps)
    print(f"The mean of {count} steps: {launches.total() / count:.1f} launches")
    for name, times in launches.most_common():
        print(f"    {times / count:.2f} of {name}")
    print(f"{pinned_allocations / count:.1f} pinned allocations, and these waits:")
    for wait, times in Counter(wait for step in steps for wait in step.waits).most_common():
        print(f"    {times / count:.2f} {wait.kind.value}, at {wait.place} ({wait.cause})")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--short-check", action="store_true", help="leave out most of the self-check")
    parser.add_argument("command", nargs="+", help="the arguments of splattrain, after --")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with installed() as ledger, commands.short_self_check() if options.short_check else contextlib.nullcontext():
        status = commands.run_command(*options.command)
    if ledger.steps:
        describe_steps(ledger.steps)
    print("No rule of the device was broken.")
    return status


if __name__ == "__main__":
    sys.exit(main())

"""Running splattrain: in this process, and as users do."""

import os
import subprocess
import sys
from unittest import mock

import numpy as np

import splattrain
from splattrain import Config, Control, Message, Progress
from splattrain.backends.select import open_backend
from tests.support.forked import CAN_FORK, ForkedProcess, run_forked

PROGRAM = [sys.executable, "-m", "splattrain"]
NEW_INTERPRETER = [*PROGRAM]  # for a test of how the program starts or ends, which a fork does otherwise
TIMEOUT = 400  # seconds


def train(
    folder, output=None, resume=None, on_event=None, control=None, backend=None, overwrite=False, loss=None, **settings
):
    """Gives the result and the events. `backend` replaces the one that the device would get."""
    base = splattrain.checkpoint_config(resume) if resume else Config(num_iters=60, max_gaussians=900)
    config, events = base.replace(**{"device": "cpu", **settings}), []

    def listen(event):
        events.append(event)
        if on_event:
            on_event(event)

    opener = (lambda *_: backend) if backend else open_backend
    with mock.patch("splattrain.training.start.setup.open_backend", opener):
        scene = splattrain.load_scene(folder, config)
        result = splattrain.train(
            scene,
            config,
            output=output,
            resume=resume,
            on_event=listen,
            control=control,
            overwrite=overwrite,
            loss=loss,
        )
    return result, events


def stopped_at(step, *args, **settings):
    """Gives the events of a run that is stopped at its report of that step."""
    control = Control()

    def stop(event):
        if isinstance(event, Progress) and event.step == step:
            control.stop()

    result, events = train(*args, on_event=stop, control=control, **settings)
    assert (result.finished, result.step) == (False, step)
    return events


def messages_in(events):
    return "\n".join(event.text for event in events if isinstance(event, Message))


def warnings_in(events):
    return " ".join(event.text for event in events if isinstance(event, Message) and event.warning)


def psnr(result):
    return np.mean([score.psnr for score in result.scores])


def environment(**variables):
    return os.environ | {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""} | variables


def _command(program, prelude, arguments):
    if prelude:
        program = [sys.executable, "-c", f"{prelude}\nfrom splattrain.cli.main import main\nmain()"]
    return [*program, *map(str, arguments)]


def run(*arguments, cwd=None, env=None, program=PROGRAM, prelude="", **options):
    """`prelude` is Python to run before the program. An `env`, another `program` or options cost a new interpreter."""
    if CAN_FORK and program is PROGRAM and not env and not options:
        return run_forked(arguments, cwd, environment(), prelude, TIMEOUT)
    command = _command(program, prelude, arguments)
    return subprocess.run(
        command, cwd=cwd, env=environment(**env or {}), capture_output=True, text=True, timeout=TIMEOUT, **options
    )


def succeed(*arguments, **options):
    done = run(*arguments, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done.stdout


def succeed_with_warnings(*arguments, **options):
    done = run(*arguments, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done.stdout + done.stderr


def fail(*arguments, says, **options):
    """One clear error, a non-zero exit and no traceback."""
    done = run(*arguments, **options)
    errors = [line for line in done.stderr.splitlines() if line.startswith("Error: ")]
    assert done.returncode > 0 and len(errors) == 1 and "Traceback" not in done.stderr, done.stderr
    assert all(word in errors[0] for word in says), errors[0]
    return done


def start(*arguments, cwd=None, env=None, program=PROGRAM, prelude="", **options):
    """As `run`, but it gives the running process."""
    if CAN_FORK and program is PROGRAM and not env and not options:
        return ForkedProcess(arguments, cwd, environment(), prelude)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(
        _command(program, prelude, arguments), cwd=cwd, env=environment(**env or {}), **pipes, **options
    )


def read_until(process, prefix):
    lines = []
    for line in process.stdout:
        if line.startswith(prefix):
            return line
        lines.append(line)
    raise AssertionError(f"no line starts with {prefix!r}:\n{''.join(lines[-30:])}")

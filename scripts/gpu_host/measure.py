"""One process of `benchmark_gpu_host.py`. It takes a checkout, a stage and a scene, and prints its figures as JSON."""

import contextlib
import json
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import critical_path

ROOT = Path(__file__).resolve().parents[2]
THREADS = 16
STEPS = 30_000
STRETCHES = 10
WARM_UP_STEPS = 40  # of each stretch
TIMED_STEPS = 185  # one for each photo
TINY_BUDGET = 64
GARDEN_BUDGET = 2_200_000


class MeasuredError(BaseException):
    """Ends the command, with the figures."""


def seconds_of_thread_and_children() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.thread_time() + children.ru_utime + children.ru_stime


def timing_the_compiler(seconds: list[float]) -> Any:
    import triton.compiler

    plain_compile = triton.compiler.compile

    def timed_compile(*args: Any, **kwargs: Any) -> Any:
        started = seconds_of_thread_and_children()
        kernel = plain_compile(*args, **kwargs)
        seconds.append(seconds_of_thread_and_children() - started)
        print(f"Compiled {kernel.name} in {seconds[-1]:.2f} s")
        return kernel

    return mock.patch.object(triton.compiler, "compile", timed_compile)


def step_milliseconds(loop: Any) -> float:
    def seconds_for(steps: int) -> float:
        started = time.thread_time()
        for _ in range(steps):
            loop._between_steps()
            loop._advance()
        return time.thread_time() - started

    loop._densify = loop._constrain = lambda: None
    seconds = 0.0
    for stretch in range(STRETCHES):
        loop.state.step = (2 * stretch + 1) * STEPS // (2 * STRETCHES)
        seconds_for(WARM_UP_STEPS)
        seconds += seconds_for(TIMED_STEPS)
    return 1000 * seconds / (STRETCHES * TIMED_STEPS)


def steps_stage(cleanup: contextlib.ExitStack) -> Callable[[Any], dict[str, float]]:
    """The tiny photos go through the same sizes and strides as large ones."""
    compile_seconds: list[float] = []
    cleanup.enter_context(timing_the_compiler(compile_seconds))
    cleanup.enter_context(mock.patch("splattrain.training.schedule._SMALLEST_SIDE", 1))
    return lambda loop: {"step": step_milliseconds(loop), "compile": sum(compile_seconds)}


def set_up_figures(loop: Any) -> dict[str, float]:
    loop.store.reduce_by(loop.schedule.reduction(0))
    return {"set-up": time.process_time(), "critical path": critical_path.now()}


def main(checkout: str, stage: str, scene: str) -> None:
    critical_path.follow_threads()
    os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"], "1")
    sys.path.insert(0, str(ROOT))
    import null_gpu

    sys.path.insert(0, checkout)
    system = "splattrain.system" if Path(checkout, "splattrain/system.py").exists() else "splattrain.support.system"
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(mock.patch(f"{system}.thread_count", lambda: THREADS))
        null_gpu.install(cleanup)
        figures_of = steps_stage(cleanup) if stage == "steps" else set_up_figures

        def measure_and_end(loop: Any) -> None:
            raise MeasuredError(figures_of(loop))

        cleanup.enter_context(mock.patch("splattrain.training.loop.Loop.run", measure_and_end))
        output = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "splat.ply")
        budget = TINY_BUDGET if stage == "steps" else GARDEN_BUDGET
        flags = f"-n {STEPS} --max-gaussians {budget} --rasterizer triton --device cpu"
        sys.argv = ["splattrain", "train", scene, "-o", str(output), *flags.split()]
        from splattrain.cli.program import run_program

        try:
            run_program()
        except MeasuredError as end:
            print(json.dumps(end.args[0]))


if __name__ == "__main__":
    main(*sys.argv[1:])

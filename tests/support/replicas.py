"""Run under torchrun with two processes. Rank 0 prints what each one saw, as JSON."""

import hashlib
import json
import sys
from unittest import mock

import torch

from splattrain import SplatTrainError
from splattrain.backends import selfcheck
from splattrain.backends.cpu.backend import cpu_backend
from splattrain.backends.model import AdamSettings, LearningRates
from splattrain.geometry.morton import morton_order
from splattrain.training.loop import Loop
from splattrain.training.parallel.join import join_group
from splattrain.training.parallel.process_group import SharedError
from tests.support import standins, steps, street
from tests.support.runs import train

ADAM = AdamSettings(LearningRates(*[1e-3] * 6))
group = join_group(120)
found = {"digests": {}}
plain = Loop._advance


def digest(backend, terms=()):
    tables = [steps.table(backend, name) for name in ("values", "first_moments", "second_moments", "steps")]
    return hashlib.sha1(torch.cat([tensor.flatten() for tensor in (*tables, *terms)]).numpy()).hexdigest()


def step_together(backend, camera, background=steps.BLACK):
    projected, gradients, loss = steps.up_to_the_projector(backend, camera, background=background)
    group.backward_and_step(backend, projected, gradients, ADAM, loss.is_finite)


def recorded(loop):
    plain(loop)
    digests.append(digest(loop.backend, loop.state.terms.state().values()))
    found.setdefault("terms", [term.name for term in loop.state.terms._terms])
    if (pulls := loop.state.terms.state().get("motion/fits/blur_pulls")) is not None:
        found["photos with a fit"] = int(pulls.any(1).sum())
    found["photos"] = [view.name for view in loop.store.views]


Loop._advance = recorded
digests = found["digests"]["every term"] = []
train(sys.argv[2], num_iters=60, max_gaussians=400, **street.EVERY_TERM)
with standins.installed():
    for name, make, group.pack_below in (
        ("cpu", cpu_backend, 0),
        ("cpu, packed", cpu_backend, 2),
        ("gsplat", standins.backend, 2),
    ):
        digests = found["digests"][name] = []
        train(sys.argv[1], backend=make(), num_iters=50, max_gaussians=200)
digests = found["digests"]["with a loss"] = []
train(sys.argv[1], num_iters=50, max_gaussians=200, loss=lambda step: step.log_scales.mean() if group.rank else None)

# One step on two narrow views, whose summed gradient is noted on its way to Adam.
values, camera = selfcheck.fixed_scene(2000)
values[:, 3:6] -= 2
values = values[morton_order(values[:, :3])]
views = [type(camera)(**vars(camera) | {"fx": 300.0, "fy": 300.0, "cx": cx}) for cx in (20.0, 60.0)]
backend = cpu_backend()
backend.model.load(values, 3)
right = sum(backend.model.gradient_rows(steps.gradients_of(backend, view)) for view in views)
group.bytes_summed = 0
with mock.patch.object(backend.model, "step") as adams_step:
    step_together(backend, views[group.rank])
summed = backend.model.gradient_rows(adams_step.call_args.args[0])
found["sum error"] = float((summed - right).norm() / right.norm())
found["packed share"] = group.bytes_summed / values.nbytes

# Steps on which no rank, rank 0, rank 1 and then both ranks have a loss that is not finite.
values, camera = selfcheck.fixed_scene()
found["non-finite"] = {}
with standins.installed():
    for name, backend in (
        ("cpu", cpu_backend("dense")),
        ("torch", standins.backend("torch")),
        ("apex", standins.backend("apex")),
    ):
        backend.model.load(values, 3)
        states = found["non-finite"][name] = []
        for broken_ranks in ((), (0,), (1,), (0, 1)):
            step_together(backend, camera, (float("nan") if group.rank in broken_ranks else 0, 0, 0))
            states.append((backend.model.dense_steps, digest(backend)))


def shared_error(faults):
    def work():
        if faults[group.rank]:
            raise SplatTrainError(faults[group.rank])

    try:
        group.run_on_all_ranks(work)
    except SharedError as error:
        return str(error), error.met_here


found["errors"] = [shared_error(faults) for faults in (("", ""), ("a", "a"), ("", "b"), ("a", "b"))]

everyone = group.gather(found)
if group.is_main_process:
    print(json.dumps(everyone))
group.leave()

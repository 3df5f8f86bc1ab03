"""Run under torchrun with two processes. Rank 0 prints what each one saw, as JSON."""

import hashlib
import json
import sys

import torch

from splattrain import SplatTrainError
from splattrain.backends import selfcheck
from splattrain.backends.base import Rates
from splattrain.backends.cpu.backend import CpuBackend
from splattrain.photo import Photo
from splattrain.training.loop import Loop
from splattrain.training.morton import morton_order
from splattrain.training.process_group import SharedError, join_group
from tests.support import standins
from tests.support.runs import train

group, found, plain = join_group(120), {"digests": {}}, Loop._advance


def digest(backend):
    state = [backend.read(table, 0, backend.count) for table in ("values", "first", "second", "steps")]
    return hashlib.sha1(torch.cat(state, 1).numpy()).hexdigest()


def recorded(loop):
    plain(loop)
    digests.append(digest(loop.backend))
    found["photos"] = [view.name for view in loop.store.views]


Loop._advance = recorded
with standins.installed():
    for name, make, group.pack_below in (
        ("cpu", CpuBackend, 0),
        ("cpu, packed", CpuBackend, 2),
        ("gsplat", standins.backend, 2),
    ):
        digests = found["digests"][name] = []
        train(sys.argv[1], backend=make(), num_iters=50, max_gaussians=200)

# One step on two narrow views. Adam's first moment is then a tenth of the summed gradient.
values, camera = selfcheck.fixed_scene(2000)
values[:, 3:6] -= 2
values = values[morton_order(values[:, :3])]
views = [type(camera)(**vars(camera) | {"fx": 300.0, "fy": 300.0, "cx": cx}) for cx in (20.0, 60.0)]
backend, slope, right = CpuBackend(), torch.ones(3, camera.height, camera.width), 0
backend.load(values, 3)
for view in views:
    backend.render(view, 3, (0, 0, 0), train=True)
    right = right + backend.gradient_rows(backend.gradients(slope)) / 10
backend.render(views[group.rank], 3, (0, 0, 0), train=True)
group.bytes_summed = 0
group.update(backend, slope, Rates(*[1e-3] * 6))
found["sum error"] = float((backend.read("first", 0, 2000) - right).norm() / right.norm())
found["packed share"] = group.bytes_summed / values.nbytes

# Steps on which no rank, rank 0, rank 1 and then both ranks have a loss that is not finite.
values, camera = selfcheck.fixed_scene()
photo = Photo(torch.zeros(3, camera.height, camera.width, dtype=torch.uint8))
found["non-finite"] = {}
with standins.installed():
    for name, backend in (
        ("cpu", CpuBackend("dense")),
        ("torch", standins.backend("torch")),
        ("apex", standins.backend("apex")),
    ):
        backend.load(values, 3)
        states = found["non-finite"][name] = []
        for broken_ranks in ((), (0,), (1,), (0, 1)):
            backend.render(camera, 3, (float("nan") if group.rank in broken_ranks else 0, 0, 0), train=True)
            group.update(backend, backend.compare(photo, 0.2), Rates(*[1e-3] * 6))
            states.append((backend.dense_steps, digest(backend)))


def shared_error(faults):
    def work():
        if faults[group.rank]:
            raise SplatTrainError(faults[group.rank])

    try:
        group.together(work)
    except SharedError as error:
        return str(error), error.met_here


found["errors"] = [shared_error(faults) for faults in (("", ""), ("a", "a"), ("", "b"), ("a", "b"))]

everyone = group.gather(found)
if group.is_leader:
    print(json.dumps(everyone))
group.leave()

"""Counts, in Triton's interpreter, what a GPU would be asked to do."""

import contextlib
from collections import Counter
from unittest import mock

import numpy as np
from torch.utils._python_dispatch import TorchDispatchMode
from triton.runtime import interpreter

from splattrain.backends.flag import upload
from splattrain.backends.gpu.triton import blender, model, projector
from tests.support import standins

NO_WORK = {"empty", "new_empty", "empty_like", "detach", "lift_fresh"}


class _Operators(TorchDispatchMode):
    def __init__(self, launches):
        super().__init__()
        self.launches = launches

    def __torch_dispatch__(self, operator, kinds, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        if not standins.depth[0] and not operator.is_view and name not in NO_WORK:
            self.launches[name] += 1
        return operator(*args, **kwargs or {})


@contextlib.contextmanager
def counting_launches():
    """Triton's kernels, torch's operators and uploads, apart from those that sort into tiles."""
    launches = Counter()

    def counted(function, name_of):
        def call(*args, **kwargs):
            if not standins.depth[0]:
                launches[name_of(*args)] += 1
            return standins.kernel(function)(*args, **kwargs)

        return call

    launch = counted(interpreter.GridExecutor.__call__, lambda executor: executor.fn.__name__)
    counted_upload = counted(upload, lambda *_: "upload")
    with (
        mock.patch.object(interpreter.GridExecutor, "__call__", launch),
        mock.patch.object(blender, "sort_into_tiles", standins.kernel(blender.sort_into_tiles)),
        mock.patch.object(model, "upload", counted_upload),
        mock.patch.object(projector, "upload", counted_upload),
        _Operators(launches),
    ):
        yield launches


@contextlib.contextmanager
def touched_cells(tables):
    """For each launch, the addresses within those tables that it reads or writes."""
    touched = []
    builder = interpreter.InterpreterBuilder

    def noted(access, mask_position):
        def call(self, pointers, *args):
            addresses = pointers.data[args[mask_position].data.astype(bool)]
            for each in tables:
                is_within = (addresses >= each.data_ptr()) & (addresses < each.data_ptr() + each.nbytes)
                touched[-1].update(np.unique(addresses[is_within]).tolist())
            return access(self, pointers, *args)

        return call

    def launch(executor, plain=interpreter.GridExecutor.__call__, **arguments):
        touched.append(set())
        plain(executor, **arguments)

    with (
        mock.patch.object(interpreter.GridExecutor, "__call__", launch),
        mock.patch.object(builder, "create_masked_load", noted(builder.create_masked_load, 0)),
        mock.patch.object(builder, "create_masked_store", noted(builder.create_masked_store, 1)),
    ):
        yield touched


@contextlib.contextmanager
def after_many_rows(skipped, count):
    """The kernels that take blocks of rows see their `count` rows as the last of a model with `skipped` more.

    Their pointers are moved back by so many rows, and only the last programs run, so this takes no memory.
    """
    convert = interpreter._implicit_cvt
    set_index = interpreter.interpreter_builder.set_grid_idx

    def moved_back(argument):
        converted = convert(argument)
        if getattr(argument, "shape", ())[:1] == (count,):
            converted.handle.data -= np.uint64(skipped * argument[0].nbytes)
        return converted

    def launch(executor, plain=interpreter.GridExecutor.__call__, **arguments):
        if "block_rows" not in arguments:
            return plain(executor, **arguments)
        programs = skipped // arguments["block_rows"]
        builder = interpreter.interpreter_builder

        def set_later_index(x, y, z):
            builder.set_grid_dim(programs + x + 1, 1, 1)
            set_index(programs + x, y, z)

        with (
            mock.patch.object(interpreter, "_implicit_cvt", moved_back),
            mock.patch.object(builder, "set_grid_idx", set_later_index),
        ):
            return plain(executor, **arguments | {"count": skipped + count})

    with mock.patch.object(interpreter.GridExecutor, "__call__", launch):
        yield

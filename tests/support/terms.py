"""What a term needs to be tested by itself, without a run."""

import contextlib

import pytest
import torch

from splattrain import load_scene
from splattrain.backends.rasterizer import Frame
from splattrain.scene.photos.store import ImageStore, Placement
from splattrain.training.parallel.process_group import ProcessGroup
from splattrain.training.terms.term import Context, Sample

CPU = torch.device("cpu")


@contextlib.contextmanager
def context(folder, config):
    scene = load_scene(folder, config)
    with contextlib.closing(ImageStore(Placement(CPU, CPU, budget=2**30))) as store:
        list(store.fill(scene.training_views))
        yield Context(config, scene, store, CPU, ProcessGroup(), say=print, warn=pytest.fail)


def sample(context):
    """The first step's, on the first photo."""
    view = context.store.views[0]
    return Sample(0, 0.0, view, view.camera, context.store.photo(0), (0, 0, 0))


def frame(alpha, depth):
    return Frame(torch.zeros(3, *alpha.shape), alpha, depth)

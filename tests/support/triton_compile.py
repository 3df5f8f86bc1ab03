"""Compiles every Triton kernel for one architecture, just as training would, and prints a JSON line for each.

    python -m tests.support.triton_compile sm_90

The product's own code makes the launches, over a driver that only names its target. Nothing runs. The launches are
then made again with other counts and sizes, and what that compiles is marked "again". That is a failure, and so are
registers that spill on an NVIDIA card. Every launch is also made through Triton's own search for its binary, which must
find the same one as ours, and give it the same arguments.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from splattrain.backends.exposure import ExposureSettings, PixelGrid, Shot
from splattrain.backends.gpu.triton.blender import TritonBlender
from splattrain.backends.gpu.triton.exposure import TritonExposure
from splattrain.backends.gpu.triton.jit import Kernel
from splattrain.backends.gpu.triton.loss import triton_loss
from splattrain.backends.gpu.triton.model import FusedModel
from splattrain.backends.gpu.triton.motion import TritonMotion
from splattrain.backends.gpu.triton.projector import FusedProjector
from splattrain.backends.model import AdamSettings, LearningRates
from splattrain.backends.motion import Comparison
from splattrain.backends.photometric import LossWeights
from splattrain.backends.rasterizer import FrameGradients, RasterSettings
from splattrain.geometry.camera import Camera
from splattrain.geometry.splat import RenderMode
from splattrain.photo import Photo
from tests.support.ptx.driver import compiling_for

HOST = torch.device("cpu")
BLACK = (0, 0, 0)
ADAM = AdamSettings(LearningRates(*[0.1] * 6))
NVIDIA_TOOLS = Path(triton.__file__).parent / "backends/nvidia/bin"


def target_of(architecture):
    if architecture.startswith("sm_"):
        return GPUTarget("cuda", int(architecture.removeprefix("sm_")), 32)
    return GPUTarget("hip", architecture, 64 if architecture.startswith("gfx9") else 32)


def usage_of(kernel):
    """Registers for each thread, and the bytes that did not fit in them."""
    if "cubin" not in kernel.asm:
        names = {"registers": "vgpr_count", "spilled": "private_segment_fixed_size"}
        return {key: int(re.search(rf"\.{name}:\s+(\d+)", kernel.asm["amdgcn"])[1]) for key, name in names.items()}
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(kernel.asm["cubin"])
        text = subprocess.check_output([NVIDIA_TOOLS / "cuobjdump", "--dump-resource-usage", file.name], text=True)
    registers, stack, local = map(int, re.search(r"REG:(\d+) STACK:(\d+) .*LOCAL:(\d+)", text).groups())
    return {"registers": registers, "spilled": stack + local}


def launch_for_pixels(image, camera, odd):
    exposure = TritonExposure(16 + odd, 2, ExposureSettings(*[0.1 + odd] * 3), HOST)
    pixels = torch.zeros(image.shape, dtype=torch.uint8)
    photo = Photo(pixels, pixels[1], pixels[2], 1) if odd else Photo(pixels)
    shot = Shot(photo, camera, photo_id=odd, lens_id=odd, has_vignetting=not odd)
    fit = exposure.fit(image, shot, PixelGrid(odd, 0, 1 + odd))
    corrected = exposure.correct(image, shot, None if odd else fit)
    triton_loss(corrected, photo, BLACK, LossWeights(0.2), image[1] if odd else None)
    exposure.step(shot, fit)
    smeared = TritonMotion().smear(image, camera, np.full(3, 0.01 * odd), is_light=bool(odd))
    TritonMotion().equations(Comparison(smeared, image[0], image[1], photo, camera, np.ones(6), PixelGrid(2, 2, 1)))


def launch_everything(lanes, count, camera, odd):
    """`odd`, 0 or 1, flips every switch that is not meant to need its own kernel."""
    model = FusedModel(HOST, "dense" if odd else "visible", lanes)
    projector = FusedProjector(HOST, lanes)
    blender = TritonBlender(lanes)
    model.allocate(count, 3 - odd)
    noise = torch.zeros(count + 1)[1:] if odd else None
    readout = np.ones((2, 6)) if odd else None
    for with_depth in (False, True):
        for with_statistics in (False, True):
            mode = RenderMode(antialiased=bool(odd))
            settings = RasterSettings(
                camera, 3 * odd, mode, True, noise, with_statistics=with_statistics, readout=readout
            )
            projected = projector.forward(model, settings)
            frame = blender.forward(projected, BLACK, with_depth)
            given = FrameGradients(frame.colour, frame.alpha if odd else None, frame.depth)
            gradients = blender.backward(frame, given, frame.alpha)
            if with_statistics:
                projector.backward_and_step(model, projected, gradients, ADAM, with_camera=bool(odd))
            else:
                model.step(projector.backward(model, projected, gradients)[0], ADAM)
    launch_for_pixels(frame.colour.permute(1, 2, 0).contiguous().permute(2, 0, 1) if odd else frame.colour, camera, odd)


def through_tritons_search_too(launches):
    """`launches` is the list to which the driver adds each binary with its grid and arguments."""
    plain_launch = Kernel._launch

    def launch(kernel, grid, /, **arguments):
        plain_launch(kernel, grid, **arguments)
        kernel._source[grid](**arguments)
        (our_binary, our_grid, ours), (binary, its_grid, theirs) = launches[-2:]
        assert our_binary is binary and our_grid == its_grid, kernel.name
        assert all(ours[name] is value for name, value in theirs.items()), kernel.name

    return mock.patch.object(Kernel, "_launch", launch)


def main(architecture):
    target = target_of(architecture)
    launches = []
    torch.Tensor.new_empty = torch.Tensor.new_zeros  # the host reads a count that no kernel wrote
    with compiling_for(target, lambda *launch: launches.append(launch)), through_tritons_search_too(launches):
        launch_everything(target.warp_size, 4096, Camera(64, 32, 50.0, 50.0, 32.0, 16.0), odd=0)
        first = {id(kernel) for kernel, _, _ in launches}
        launch_everything(target.warp_size, 1, Camera(1, 17, 50, 50, 0, 8), odd=1)
        launch_everything(target.warp_size, 70_001, Camera(333, 211, 50, 50, 160, 100), odd=1)
    compiled = {id(kernel): kernel for kernel, _, _ in launches}
    rows = [{"name": kernel.name, "again": key not in first, **usage_of(kernel)} for key, kernel in compiled.items()]
    print(*map(json.dumps, rows), sep="\n")
    return any(row["again"] or (row["spilled"] and target.backend == "cuda") for row in rows)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))

"""The weights of LPIPS: VGG16's convolutions, from the model hub or a folder, and the weights of their channels."""

import hashlib
import os
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splattrain.support.errors import SplatTrainError, import_extra, reason

REPOSITORY = "timm/vgg16.tv_in1k"  # torchvision's VGG16
FILE_NAME = "model.safetensors"
# The convolutions' places in torchvision's network. A pooling comes between two stages.
STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))

# Of the convolutions alone. Another VGG16 would load as well, and give a figure that compares with no paper's.
_SHA256 = "40acdda7c6b05249f81637b2571671ce938507c5f986db17af374cf62a2f42a6"
_BY_HAND = f"{FILE_NAME} of https://huggingface.co/{REPOSITORY} into a folder, and give that to --lpips-weights."


class Convolution(NamedTuple):
    weight: Tensor
    bias: Tensor


class Stage(NamedTuple):
    convolutions: list[Convolution]
    channel_weights: Tensor  # of the last one's output


def _from_hub(say: Callable[[str], None]) -> Path:
    hub = import_extra("huggingface_hub", "lpips", "LPIPS")
    cached = hub.try_to_load_from_cache(REPOSITORY, FILE_NAME)
    if isinstance(cached, str):
        return Path(cached)
    say(f"Downloading {REPOSITORY} from Hugging Face, for LPIPS. It takes 553 MB, and is kept for later runs")
    try:
        return Path(hub.hf_hub_download(REPOSITORY, FILE_NAME))
    except Exception as error:  # the types are those of its HTTP client, which changes with its releases
        raise SplatTrainError(
            f"Cannot download {REPOSITORY}, which LPIPS needs: {reason(error)}. Try again, or put {_BY_HAND}"
        ) from error


def _in_folder(folder: Path) -> Path:
    path = folder if os.path.isfile(folder) else folder / FILE_NAME
    if not os.path.isfile(path):
        raise SplatTrainError(f"There is no {path}, which LPIPS needs. Put {_BY_HAND}")
    return path


def _read_convolutions(path: Path) -> list[list[Convolution]]:
    """By stage."""
    safetensors = import_extra("safetensors", "lpips", "LPIPS")
    digest = hashlib.sha256()

    def read(name: str) -> Tensor:
        tensor = file.get_tensor(name).to(torch.float32, copy=True)  # so that the file may go while a run trains
        digest.update(tensor.numpy())
        return tensor

    try:
        with safetensors.safe_open(path, "pt") as file:
            stages = [
                [Convolution(read(f"features.{place}.weight"), read(f"features.{place}.bias")) for place in places]
                for places in STAGES
            ]
    except (OSError, safetensors.SafetensorError) as error:
        raise SplatTrainError(f"{path} is damaged, or is not VGG16: {reason(error)}. Put {_BY_HAND}") from error
    if digest.hexdigest() != _SHA256:
        raise SplatTrainError(f"{path} has other weights than the VGG16 that LPIPS is defined with. Put {_BY_HAND}")
    return stages


def load_stages(folder: Path | None, say: Callable[[str], None]) -> list[Stage]:
    """On the CPU. With no folder, VGG16 comes from Hugging Face's cache, and is downloaded if it is not there."""
    stages = _read_convolutions(_from_hub(say) if folder is None else _in_folder(folder))
    with (resources.files(__package__) / "channel_weights.npy").open("rb") as file:
        channel_weights = torch.from_numpy(np.load(file))
    channels = [len(convolutions[-1].bias) for convolutions in stages]
    return [Stage(*parts) for parts in zip(stages, channel_weights.split(channels), strict=True)]

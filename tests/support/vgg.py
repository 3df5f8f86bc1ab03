"""A VGG16 with seeded weights, so that LPIPS is tested without a download, and two pictures to compare."""

import hashlib

import numpy as np
from safetensors.numpy import save_file

CHANNELS = {0: 64, 2: 64, 5: 128, 7: 128, 10: 256, 12: 256, 14: 256} | dict.fromkeys((17, 19, 21, 24, 26, 28), 512)


def write_seeded_vgg(folder):
    """Gives the digest by which splattrain would know it."""
    random = np.random.RandomState(0)
    tensors = {}
    inputs = 3
    for place, outputs in CHANNELS.items():
        bound = np.sqrt(6 / (9 * inputs))
        tensors[f"features.{place}.weight"] = random.uniform(-bound, bound, (outputs, inputs, 3, 3)).astype(np.float32)
        tensors[f"features.{place}.bias"] = random.uniform(-0.1, 0.1, outputs).astype(np.float32)
        inputs = outputs
    save_file(tensors, folder / "model.safetensors")
    return hashlib.sha256(b"".join(tensor.tobytes() for tensor in tensors.values())).hexdigest()


def two_pictures(height=45, width=70):
    """uint8 `[3, H, W]`: waves, and the same with noise."""
    rows, columns = np.mgrid[:height, :width]
    waves = np.stack([128 + 100 * np.sin(rows / (3 + channel) + columns / (7 - channel)) for channel in range(3)])
    noisy = waves + np.random.RandomState(1).uniform(-25, 25, waves.shape)
    return waves.astype(np.uint8), noisy.astype(np.uint8)

"""The readers that .ci/locks/package.json lists. They are looked for beside splat-transform."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.special import expit

_CONVERTER = shutil.which("splat-transform")
MODULES = _CONVERTER and Path(_CONVERTER).parent.parent
needs_npm_readers = pytest.mark.skipif(
    not (MODULES and (MODULES / "three").is_dir()), reason="needs the packages of .ci/locks/package.json"
)


def run_reader(task, path):
    command = ["node", Path(__file__).with_suffix(".mjs"), MODULES, task, path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout.splitlines()[-1])


def covariances(splat):
    axes = Rotation.from_quat(splat.quaternions[:, [1, 2, 3, 0]]).as_matrix() * np.exp(splat.log_scales)[:, None]
    return axes @ axes.transpose(0, 2, 1)


def assert_same_covariances(found, right, share):
    """To that share of each Gaussian's largest variance."""
    sizes = np.abs(right).max((1, 2), keepdims=True)
    np.testing.assert_allclose(found / sizes, right / sizes, atol=share)


def assert_same_gaussians(found, right, tolerance=1e-4):
    """A Gaussian's own axes may be chosen in several ways, so its shape is compared as a covariance."""
    np.testing.assert_allclose(found.means, right.means, atol=tolerance)
    np.testing.assert_allclose(found.sh, right.sh, atol=tolerance)
    np.testing.assert_allclose(expit(found.logit_opacities), expit(right.logit_opacities), atol=tolerance)
    assert_same_covariances(covariances(found), covariances(right), 5 * tolerance)


def assert_three_shows(found, splat, signs, tolerance):
    """three.js draws what it reads in a world with y up, where the splat must have its axes multiplied by `signs`."""
    np.testing.assert_allclose(np.reshape(found["positions"], (-1, 3)), splat.means * signs, atol=tolerance)
    triangles = np.reshape(found["covariances"], (-1, 6))
    full = triangles[:, [[0, 1, 2], [1, 3, 4], [2, 4, 5]]]
    assert_same_covariances(full, covariances(splat) * np.outer(signs, signs), 5 * tolerance)
    colours = np.column_stack([0.5 + 0.2820948 * splat.sh[:, 0], expit(splat.logit_opacities)])
    np.testing.assert_allclose(np.reshape(found["colours"], (-1, 4)) / 255, colours.clip(0, 1), atol=0.01)

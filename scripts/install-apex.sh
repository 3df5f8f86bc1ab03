#!/usr/bin/env bash
# Builds Apex with its kernels, unless they are already there. The apex on PyPI is another project.
# APEX_SOURCE names a checkout to build, where GitHub is out of reach.
# shellcheck source=scripts/install-common.sh
source "$(dirname "$0")/install-common.sh"

NVIDIA_COMMIT=4bdecd06b3c4b2c0a8fb6603829a8f9f05a42b49 # tag 25.09, the first to read the two variables below

fetch() {
    if [ -n "${APEX_SOURCE:-}" ]; then
        cp -r "$APEX_SOURCE" "$WORK/apex"
    else
        git init -q "$WORK/apex"
        git -C "$WORK/apex" fetch -q --depth 1 "$1" "$2" || die "cannot fetch $1. Set APEX_SOURCE to a checkout of $2."
        git -C "$WORK/apex" checkout -q FETCH_HEAD
    fi
    match_cpp_standard "$WORK/apex/setup.py"
}

# ROCm's later releases make amp_C a Python shim, which imports without kernels and compiles them at
# first use. Their prebuilt kernels are apex.amp_C. So this looks for a compiled module under both names.
has_kernels() {
    (cd / && python -) <<'PYTHON'
import importlib.machinery
import importlib.util
import sys

import torch
import apex.optimizers

for name in ("amp_C", "apex.amp_C"):
    spec = importlib.util.find_spec(name)
    if spec and isinstance(spec.loader, importlib.machinery.ExtensionFileLoader):
        if hasattr(importlib.import_module(name), "multi_tensor_adam"):
            sys.exit(0)
sys.exit("Apex has no compiled module with multi_tensor_adam")
PYTHON
}

if has_kernels 2>/dev/null; then
    echo "Apex and its kernels are already installed"
    exit 0
fi
pip_install setuptools wheel ninja packaging
if [ -n "$(from_torch "torch.version.hip or ''")" ]; then
    # ROCm/apex 1.N goes with torch 2.N.
    fetch https://github.com/ROCm/apex.git "release/1.$(from_torch "torch.__version__.split('.')[1]").0"
    [ ! -f "$WORK/apex/requirements.txt" ] || pip_install -r "$WORK/apex/requirements.txt"
    if [ -d "$WORK/apex/op_builder" ]; then # these releases would otherwise compile at first use
        APEX_BUILD_CPP_OPS=1 APEX_BUILD_CUDA_OPS=1 pip_install --verbose --no-build-isolation "$WORK/apex"
    else
        (cd "$WORK/apex" && python setup.py bdist_wheel --cpp_ext --cuda_ext)
        pip_install "$WORK"/apex/dist/*.whl
    fi
else
    require_nvcc
    [ "$NVCC_VERSION" = "$(from_torch torch.version.cuda)" ] ||
        die "Apex needs an nvcc of exactly torch's CUDA version, not $NVCC_VERSION. Install that, or skip Apex: torch's fused Adam takes over."
    fetch https://github.com/NVIDIA/apex.git "$NVIDIA_COMMIT"
    APEX_CPP_EXT=1 APEX_CUDA_EXT=1 pip_install --verbose --no-build-isolation "$WORK/apex"
fi
has_kernels || die "Apex was built, but its kernels do not import. See the error above."

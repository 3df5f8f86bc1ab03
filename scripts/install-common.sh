# shellcheck shell=bash
# Shared by the install scripts, which work in the Python environment that `python` belongs to.
set -euo pipefail

SCRIPTS="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"
WORK="$(mktemp -d)"
trap 'rm -rf "$WORK"' EXIT
export MAX_JOBS="${MAX_JOBS:-4}" # each compiler needs several GB

die() {
    echo "Error: $*" >&2
    exit 1
}

from_torch() {
    python -c "import torch; print($1)"
}

python -c "import torch" 2>/dev/null ||
    die "torch does not import in $(command -v python || echo python). Install its CUDA or ROCm build first."

# Installs with the pinned versions, and never replaces torch or the NumPy that it was built against.
pip_install() {
    python -m pip list --format=freeze 2>/dev/null | grep -iE '^(torch|numpy)==' >"$WORK/kept.txt"
    python -m pip install -c "$SCRIPTS/constraints.txt" -c "$WORK/kept.txt" "$@"
}

# From another folder, so that a source tree cannot stand in for what was installed.
imports() {
    (cd / && python -c "import torch, $1")
}

install_splattrain() {
    pip_install "$SCRIPTS/..[sfm]"
    imports "triton, splattrain.api" || die "Triton and splattrain do not both import. See the error above."
}

# What the tests of scripts/check-gpu.sh import. The dev extra would also install NVIDIA's gsplat, on AMD too.
install_test_tools() {
    pip_install pytest packaging setuptools
}

install_gsplat_if_possible() {
    "$0" gsplat ||
        echo "Warning: gsplat is not installed; see the error above. splattrain will use its own Triton blend." >&2
}

install_apex_if_possible() {
    "$SCRIPTS/install-apex.sh" ||
        echo "Warning: Apex is not installed; see the error above. --optimizer torch gives torch's fused Adam." >&2
}

# Runs the named steps, or all that training needs.
run_steps() {
    if [ $# -eq 0 ]; then set -- optional-gsplat optional-apex splattrain; fi
    for step in "$@"; do
        case "$step" in
        gsplat) install_gsplat ;;
        optional-gsplat) install_gsplat_if_possible ;;
        apex) "$SCRIPTS/install-apex.sh" ;;
        optional-apex) install_apex_if_possible ;;
        splattrain) install_splattrain ;;
        tests) install_test_tools ;;
        *) die "there is no step $step. Give [optional-]gsplat, [optional-]apex, splattrain or tests, or nothing." ;;
        esac
    done
}

require_nvcc() {
    local nvcc top wanted
    wanted="$(from_torch "torch.version.cuda or ''")"
    [ -n "$wanted" ] || die "this torch is not a CUDA build. Install one first."
    nvcc="$(python -c "from torch.utils.cpp_extension import CUDA_HOME; print(CUDA_HOME)")/bin/nvcc"
    [ -x "$nvcc" ] || die "there is no nvcc. Install the CUDA $wanted toolkit, or set CUDA_HOME to it."
    # torch takes the folder above nvcc for the toolkit, which is wrong when that nvcc is a wrapper.
    top="$("$nvcc" --dryrun -c none.cu 2>&1 | sed -n 's/^#\$ TOP=//p')"
    if [ -f "$top/include/cuda_runtime.h" ]; then export CUDA_HOME="$top"; fi
    NVCC_VERSION="$("$nvcc" --version | sed -n 's/.*release \([0-9]*\.[0-9]*\).*/\1/p')"
    [ "${NVCC_VERSION%.*}" = "${wanted%.*}" ] || die "$nvcc is CUDA $NVCC_VERSION, but torch was built for $wanted. Install that toolkit."
    [ -n "${TORCH_CUDA_ARCH_LIST:-}" ] || [ "$(from_torch "torch.cuda.is_available()")" = True ] ||
        die "no GPU is visible to build for. Set TORCH_CUDA_ARCH_LIST, for example to 8.6."
}

# Recent torch headers need C++20, and gsplat and Apex ask for C++17 in a flag that wins.
match_cpp_standard() {
    if grep -q 'std=c++20' "$(python -c "import torch.utils.cpp_extension as m; print(m.__file__)")"; then
        sed -i 's/-std=c++17/-std=c++20/g' "$1"
    fi
}

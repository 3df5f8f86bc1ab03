#!/usr/bin/env bash
# Tries splattrain on the first GPU within nine minutes, and writes one report that you can send us.
#
#     scripts/check-gpu.sh [--wheels FOLDER] [--scene FOLDER] [--report FILE]
#
#     --wheels   install what is missing from the wheels in this folder, with no network
#     --scene    train on this scene, and not on a generated one. Keep it small
#     --report   by default gpu-report.txt
#
# `python` must have a CUDA or ROCm build of torch. What is missing goes into a temporary folder, and `python` stays as
# it is. A part that fails or runs out of time does not stop the others. Each part is added to the report as it ends.
set -uo pipefail

ROOT="$(cd "$(dirname "$0")/.." && pwd)"
STEPS=3000
GRACE_SECONDS=3 # between asking a late part to stop, and killing it
TIMED_OUT=124
KILLED=137
GPU_TESTS=(
    backends/test_gpu.py backends/test_losses.py backends/test_models.py backends/test_motion.py
    backends/test_rasterizers.py captures/test_normals.py scene/test_store.py training/test_custom_loss.py
)

# The second by which each part must end. What a part does not need goes to the next.
# Building, which takes longest, starts after the first result, and runs beside the parts that need no gsplat.
declare -A DEADLINE=(
    [machine]=20
    [install]=80
    [check-triton]=130
    [install-pytest]=150
    [scene]=160
    [train-triton]=230
    [cpu-demo]=300
    [build-gsplat]=310
    [doctor]=350
    [train-gsplat-fused]=380
    [train-gsplat-alone]=420
    [tests]=485
    [benchmark]=530
)
SECONDS="${CHECK_GPU_SECONDS_SPENT:-0}" # the tests start the clock late

die() {
    echo "Error: $*" >&2
    exit 2
}

wheels=""
scene=""
report=gpu-report.txt
while [ $# -gt 0 ]; do
    case "$1" in
    --wheels) wheels="${2:-}" ;;
    --scene) scene="${2:-}" ;;
    --report) report="${2:-}" ;;
    *) die "there is no option $1. Give --wheels FOLDER, --scene FOLDER or --report FILE." ;;
    esac
    shift 2 || die "$1 needs a path after it."
done
[ -z "$wheels" ] || [ -d "$wheels" ] || die "--wheels needs a folder of wheels, and '$wheels' is no folder."
[ -z "$scene" ] || [ -e "$scene" ] || die "--scene needs a scene, and '$scene' does not exist."
command -v python >/dev/null || die "there is no python on PATH. Activate the environment that has torch."
touch -- "$report" 2>/dev/null || die "cannot write '$report'. Give another file with --report."
echo "splattrain's GPU check, $(date -u '+%Y-%m-%d %H:%M') UTC" >"$report"

WORK="$(mktemp -d)"
export ROOT WORK wheels
export PYTHONUNBUFFERED=1 PYTHONPATH="$ROOT${PYTHONPATH:+:$PYTHONPATH}" TORCH_EXTENSIONS_DIR="$WORK/extensions"
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 # the tests need none, and an image's own could break them

# record NAME RESULT: one write, since two parts may end at once.
record() {
    local line
    line="$(printf '%-20s %s' "$1" "$2")"
    echo "$line" | tee -a "$WORK/summary"
    printf '\n==== %s\n%s\n' "$line" "$(cat "$WORK/$1.log" 2>/dev/null)" >"$WORK/$1.section"
    cat "$WORK/$1.section" >>"$report"
}

# part NAME COMMAND...
part() {
    local name="$1" started="$SECONDS" status="$TIMED_OUT" result
    local limit=$((DEADLINE[$name] - started))
    shift
    if [ "$limit" -gt 0 ]; then
        # In the background, since a signal ends `wait` at once, but not a command in the foreground.
        timeout --kill-after "$GRACE_SECONDS" "$limit" "$@" >"$WORK/$name.log" 2>&1 </dev/null &
        echo $! >"$WORK/$name.pid"
        wait $!
        status=$?
        rm "$WORK/$name.pid" 2>/dev/null || return # `finish` has recorded it
    fi
    case "$status" in
    0) result=passed ;;
    "$TIMED_OUT" | "$KILLED") result="FAILED: out of time or killed" ;;
    *) result="FAILED with status $status" ;;
    esac
    record "$name" "$result ($((SECONDS - started)) s)"
}

# However the script ends, this stops the parts that still run, and keeps what they have printed.
finish() {
    local file process
    for file in "$WORK"/*.pid; do
        process="$(cat "$file" 2>/dev/null)" || continue
        rm "$file"
        kill "$process" 2>/dev/null
        record "$(basename "$file" .pid)" "FAILED: cut off"
    done
    printf '\n==== summary, after %d s\n%s\n' "$SECONDS" "$(cat "$WORK/summary")" >>"$report"
    echo "Wrote $report"
    wait
    rm -rf "$WORK"
}
trap finish EXIT
trap 'exit 1' INT TERM HUP

describe_machine() {
    uname -srm
    nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv 2>/dev/null
    nvcc --version 2>/dev/null | grep release
    python - <<'PYTHON'
import torch

print(f"torch {torch.__version__}, CUDA {torch.version.cuda}, ROCm {torch.version.hip}")
print(torch.cuda.get_device_properties(0))
PYTHON
}

# A new environment that sees the packages of the present one. pip never changes those.
enter_temporary_environment() {
    local packages
    python -m venv --without-pip "$WORK/env"
    packages="$("$WORK/env/bin/python" -c "import sysconfig; print(sysconfig.get_path('purelib'))")"
    python -c "import sys; print(*filter(None, sys.path), sep='\n')" >"$packages/outer.pth"
    export PATH="$WORK/env/bin:$PATH"
}

# If pip cannot have them all, it installs none. So each is then tried by itself.
install_packages() {
    local pip=(python -m pip install --quiet --no-compile) requirement status=0
    [ -z "$wheels" ] || pip+=(--no-index --find-links "$wheels")
    "${pip[@]}" "$@" && return
    for requirement in "$@"; do
        "${pip[@]}" "$requirement" || status=1
    done
    return "$status"
}

install_dependencies() {
    local dependencies
    mapfile -t dependencies < <(sed -n '/^dependencies = \[/,/^\]/ s/^ *"\([^"]*\)".*/\1/p' "$ROOT/pyproject.toml")
    install_packages "${dependencies[@]}"
}

check_triton() {
    python - <<'PYTHON'
from splattrain.backends import select
from splattrain.backends.backend import BackendOptions
from splattrain.backends.gpu import timing

options = BackendOptions(rasterizer="triton", with_exposure=True)
backend = select.open_backend(select.parse_device("cuda", "--device"), options, print)
print(f"Triton's kernels match the reference on {backend.description}")
print(f"A trial step takes {timing.milliseconds_per_step(backend):.1f} ms")
PYTHON
}

# gsplat compiles when it is first used, unless it came with its kernels. AMD's comes from scripts/install-rocm.sh.
build_gsplat() {
    if [ "$has_cuda" = True ]; then
        install_packages gsplat==1.5.3 packaging setuptools
    fi
    nice python -c "from splattrain.backends.gpu import devices; raise SystemExit(devices.gsplat_fault())"
}

write_scene() {
    python -c "import pathlib, sys, splattrain.scene.synthetic as s; s.write_demo_scene(pathlib.Path(sys.argv[1]))" "$1"
}

train() {
    local name="$1"
    shift
    part "$name" python -m splattrain train "$scene" --eval -n "$STEPS" --device cuda -o "$WORK/$name/splat.ply" "$@"
}

export -f describe_machine install_packages install_dependencies check_triton build_gsplat write_scene
part machine bash -c describe_machine
enter_temporary_environment
part install bash -c install_dependencies
part check-triton bash -c check_triton
part install-pytest bash -c "install_packages pytest"

unset TORCH_CUDA_ARCH_LIST # torch then builds for the GPUs that it sees
export MAX_JOBS="${MAX_JOBS:-$(nproc)}"
has_cuda="$(python -c "import torch; print(bool(torch.version.cuda))")"
has_gsplat="$(python -c "import importlib.util; print(bool(importlib.util.find_spec('gsplat')))")"
export has_cuda
if [ "$has_cuda" = True ] || [ "$has_gsplat" = True ]; then
    part build-gsplat bash -c build_gsplat &
else
    record build-gsplat "skipped: AMD's gsplat is not installed"
fi
if [ -z "$scene" ]; then
    scene="$WORK/scene"
    part scene bash -c 'write_scene "$@"' write_scene "$scene"
fi
train train-triton --rasterizer triton
part cpu-demo python -m splattrain demo --device cpu -n 100 -o "$WORK/demo"
wait

part doctor python -m splattrain doctor
if grep -q '^build-gsplat *passed' "$WORK/summary"; then
    train train-gsplat-fused --rasterizer gsplat
    train train-gsplat-alone --optimizer torch
else
    record train-gsplat-fused "skipped: there is no gsplat with kernels"
    record train-gsplat-alone "skipped: there is no gsplat with kernels"
fi
part tests python -m pytest -m gpu -q -ra --tb=short -p no:cacheprovider "${GPU_TESTS[@]/#/$ROOT/tests/}"
part benchmark python "$ROOT/scripts/benchmark_gpu.py" --counts 2000000

! grep -q FAILED "$WORK/summary"

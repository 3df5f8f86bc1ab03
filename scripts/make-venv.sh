#!/usr/bin/env bash
# Installs this checkout into .venv with the locked versions, unless that is done already.
#
#     scripts/make-venv.sh [dev|ci]    # the extra; ci adds hadolint, shellcheck and uv
#
# PYTHON picks the interpreter. On Linux, PyPI's torch is a CUDA build of several GB. For the CPU build, set
# PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu
set -euo pipefail
cd "$(dirname "$0")/.."

EXTRA="${1:-dev}"
LOCK=.ci/locks/tested.txt
STAMP=".venv/installed-$EXTRA"

install() {
    .venv/bin/python -m pip install --quiet --constraint "$LOCK" "$@"
}

if [ ! -x .venv/bin/python ]; then
    "${PYTHON:-python3}" -m venv .venv
fi
if ! cat pyproject.toml "$LOCK" | cmp -s - "$STAMP"; then
    # An isolated build would ignore the lock.
    install hatchling editables
    install --no-build-isolation --editable ".[$EXTRA]"
    cat pyproject.toml "$LOCK" | tee "$STAMP" >.venv/installed-dev # ci includes dev
fi

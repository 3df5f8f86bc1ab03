#!/usr/bin/env bash
# Sets up .venv if need be, and runs the tests. Arguments go to pytest.
# TORCH picks the torch to install, such as torch==2.13.0 where that is a CPU build.
set -euo pipefail
cd "$(dirname "$0")/.."

[ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
if ! cmp -s pyproject.toml .venv/installed-pyproject.toml; then
    .venv/bin/python -m pip install --quiet "${TORCH:-torch}" --editable ".[dev]"
    cp pyproject.toml .venv/installed-pyproject.toml
fi
.venv/bin/python -m pytest --numprocesses auto --maxprocesses 4 -ra "$@"

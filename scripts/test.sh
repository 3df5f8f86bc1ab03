#!/usr/bin/env bash
# Sets up .venv if need be, and runs the tests. Arguments go to pytest: -m "not slow" picks the quick ones.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/make-venv.sh
.venv/bin/python -m compileall -q splattrain # once, and not in each process that a test starts
.venv/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal -ra "$@"

name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  # torch's CPU wheels. PyPI's are CUDA builds of several GB.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  check:
    name: ${{ matrix.check }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        check: [lint, tests, oldest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: .ci/locks/tested.txt
      - uses: actions/setup-node@v4
        if: matrix.check == 'tests'
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
        if: matrix.check == 'oldest'
        with:
          init-shell: none
      - run: .ci/run ${{ matrix.check }}

  other-systems:
    name: ${{ matrix.system }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        system: [windows-2025, macos-15]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: .ci/locks/tested.txt
      - run: python -m pip install --constraint .ci/locks/tested.txt --editable ".[dev]"
      - run: splattrain doctor
      - run: splattrain demo -n 300 -o build/demo
      - run: python -m pytest -m "not slow" -n auto

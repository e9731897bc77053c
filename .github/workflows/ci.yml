name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      matrix:
        python: ["3.11", "3.x"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: scripts/test

  # Most tests drive Linux shell tools. These are the ones that any system can run, with real pi.
  other-systems:
    strategy:
      fail-fast: false
      matrix:
        system: [macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install uv
      - run: uv venv .cache/venv
      - run: uv pip install --python .cache/venv ".[dev]"
      - run: uv run --no-project --python .cache/venv python scripts/toolchain.py
      - run: >-
          uv run --no-project --python .cache/venv python -m pytest
          tests/project/test_systems.py tests/unit/protocol tests/unit/supervision/test_actor.py tests/unit/actors/test_machine.py

  wheel:
    if: startsWith(github.ref, 'refs/tags/')
    needs: [linux, other-systems]
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip wheel --no-deps --wheel-dir dist .
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl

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
          tests/repository/test_systems.py tests/protocol tests/supervision/test_actor.py tests/actors/session/test_machine.py

  # Each system builds its own archive, and tests the very file that would be published.
  archive:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, macos-15-intel, windows-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install uv
      - run: uv venv .cache/venv
      # Intel Macs have no wheel of the newest cryptography.
      - run: uv pip install --python .cache/venv --only-binary cryptography ".[dev]"
      - run: uv run --no-project --python .cache/venv python scripts/toolchain.py
      - run: uv run --no-project --python .cache/venv python -m scripts.archive
      - name: Let the tests make a bare root without being root
        if: runner.os == 'Linux'
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: >-
          uv run --no-project --python .cache/venv python -m pytest -m full
          -k "archive and not wine and not windows and not foreign" tests/repository/archive tests/repository/test_systems.py
        env:
          TEST_ARCHIVES: dist
      - uses: actions/upload-artifact@v4
        with:
          name: archive-${{ matrix.system }}
          path: dist/acptree-*

  # It publishes nothing. The registry's entry is written once the repository has the variable LICENSE_URL.
  release-files:
    if: startsWith(github.ref, 'refs/tags/')
    needs: [linux, other-systems, archive]
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          pattern: archive-*
          merge-multiple: true
          path: dist
      - run: scripts/package none
      - if: vars.LICENSE_URL != ''
        uses: actions/checkout@v4
        with:
          repository: agentclientprotocol/registry
          path: .cache/registry
      - if: vars.LICENSE_URL != ''
        run: >-
          scripts/package none --download-url "$DOWNLOAD_URL" --license-url "$LICENSE_URL"
          --schema .cache/registry/agent.schema.json
        env:
          DOWNLOAD_URL: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}
          LICENSE_URL: ${{ vars.LICENSE_URL }}
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: dist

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

# On a tag such as v0.2.0, builds what scripts/release builds and keeps it as the run's artifact.
# The wheels are published only if the repository has the secret PYPI_TOKEN.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        arch: [x86_64, aarch64]
    runs-on: ubuntu-24.04
    container: debian:12
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        run: grep -F "project(ridgeline VERSION ${GITHUB_REF_NAME#v} " CMakeLists.txt
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
          generate-run-shell: false
      - run: scripts/release ${{ matrix.arch }}
      - uses: actions/upload-artifact@v4
        with:
          name: ridgeline-${{ matrix.arch }}
          path: dist
          if-no-files-found: error

  try:
    needs: build
    strategy:
      matrix:
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - run: |
          python3 -m venv venv
          venv/bin/pip install dist/*"$(uname -m)".whl
          venv/bin/python tests/matrix/use_wheel.py venv/bin/ridgeline

  publish:
    needs: try
    runs-on: ubuntu-24.04
    env:
      HAS_TOKEN: ${{ secrets.PYPI_TOKEN != '' }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - if: env.HAS_TOKEN == 'true'
        run: pipx run twine upload --non-interactive dist/*.whl
        env:
          TWINE_USERNAME: __token__
          TWINE_PASSWORD: ${{ secrets.PYPI_TOKEN }}

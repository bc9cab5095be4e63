#!/usr/bin/env bash
# Builds the wheel, installs it in a fresh environment outside the checkout, and tests it there.
# Usage: scripts/test-python.sh CUDA_INCLUDE_FOLDER [PYTEST_OPTION]...
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# What is on trial is the package and not the optimiser, so it takes the libraries that the tests have built.
make --no-print-directory wheel DIST="$work/dist" \
    WHEEL_OPTIONS='--profile dev --config profile.dev.opt-level=0 --config profile.dev.debug=false'
python3 -m venv "$work/environment"
"$work/environment/bin/pip" install --quiet --disable-pip-version-check --no-compile "$(echo "$work"/dist/*.whl)[cu13,test]"
emulate=$PWD/tests/emulator/emulate.py
cp -r python/tests examples/tour.ipynb docs/python.md "$work"
cd "$work"

environment/bin/python -m mypy.stubtest crosslane._native
environment/bin/pytest -q tests "${@:2}"
python3 "$emulate" "$1" environment/bin/pytest -q tests -m gpu "${@:2}"
echo 'python: passed, with the GPU tests on emulated devices'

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
emulator=$(cd tests/emulator && python3 -c 'import run, sys; print(run.build_libraries(sys.argv[1]))' "$1")
cp -r python/tests examples/tour.ipynb docs/python.md "$work"
cd "$work"

environment/bin/python -m mypy.stubtest crosslane._native
environment/bin/pytest -q tests "${@:2}"
LD_LIBRARY_PATH=$emulator CROSSLANE_CACHE_DIR=$(dirname "$emulator") CROSSLANE_EMULATED=1 \
    CROSSLANE_EMULATOR_LOG=violations environment/bin/pytest -q tests -m gpu "${@:2}"
[ ! -s violations ] || { cat violations && exit 1; }
echo 'python: passed, with the GPU tests on emulated devices'

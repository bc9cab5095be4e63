#!/usr/bin/env bash
# Runs what scripts/pack.sh packed. It needs libhwloc, an NVIDIA driver and NVRTC, and for
# `compare` Python with DuckDB and NumPy.
# Usage: run-packed.sh [tests] [examples] [compare]
set -uo pipefail
cd "$(dirname "$0")" || exit
export CROSSLANE_BIN=$PWD/crosslane CROSSLANE_CONFIGS=$PWD/config

failed=0
run() {
    echo "== $1"
    "$@" || failed=1
}

[ $# -gt 0 ] || set -- tests examples compare
for step; do
    case $step in
    tests) for test in tests/*; do run "$test" --include-ignored --skip in_guest --skip in_browser --quiet; done ;;
    examples) for example in examples/*; do run "$example"; done ;;
    compare) run python3 experiments/peers/compare.py ./crosslane peers ;;
    *) echo "unknown step: $step" >&2 && exit 2 ;;
    esac
done
exit $failed

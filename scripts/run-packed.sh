#!/usr/bin/env bash
# Runs what scripts/pack.sh packed. It needs libhwloc, an NVIDIA driver and NVRTC, and for
# `python` and `compare` the wheel's extra `test`, PyTorch, CuPy, and `tpcgen-cli` on the path.
# Usage: run-packed.sh [tests] [python] [examples] [compare] [memcheck] [initcheck] [racecheck] [synccheck]
# With TESTS=WORD, only the tests whose names contain that word run.
set -uo pipefail
cd "$(dirname "$0")" || exit
export CROSSLANE_BIN=$PWD/crosslane CROSSLANE_CONFIGS=$PWD/config PYTHONPATH=$PWD/site:${PYTHONPATH:-}

failed=0
run() {
    echo "== $*"
    "$@" || failed=1
}

# docs/profiling.md gives the reasons for these options.
sanitized() {
    local options=(--tool "$1" --target-processes all --report-api-errors no --error-exitcode 1)
    options+=(--require-cuda-init no --show-backtrace device)
    [ "$1" != initcheck ] || options+=(--check-api-memory-access no)
    CROSSLANE_SANITIZED=1 compute-sanitizer "${options[@]}" "${@:2}"
}

[ $# -gt 0 ] || set -- tests python examples compare
for step; do
    case $step in
    tests) for test in tests/*; do run "$test" "${TESTS:-}" --include-ignored --skip=in_{guest,browser,emulator} --quiet; done ;;
    python) run python3 -m pytest -q python/tests -m gpu -k "${TESTS:-}" ;;
    examples) for example in examples/*; do run "$example"; done ;;
    compare) run python3 experiments/peers/compare.py ./crosslane peers ;;
    memcheck | initcheck | racecheck | synccheck)
        # Left out are the tests that make a kernel fault, or last a minute, or take 2^32 rows.
        # Tests that run at once in one process draw false reports.
        for test in tests/*; do
            [[ $test == tests/fault-* || $test == tests/large-* ]] ||
                run sanitized "$step" "$test" "${TESTS:-}" --ignored --quiet --test-threads=1 \
                    --skip=in_{guest,browser,emulator} --skip={after_a_fault,after_a_gpu_fault,last_a_minute}
        done
        ;;
    *) echo "unknown step: $step" >&2 && exit 2 ;;
    esac
done
exit $failed

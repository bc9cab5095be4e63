"""Builds the emulated driver and NVRTC, and runs the GPU tests on them. `make test-emulated` calls this.

Usage: run.py CUDA_INCLUDE_FOLDER [PART_OF_A_NAME] [CARGO_OPTION]...

Each test has a process of its own, since a fault lasts until its process ends.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILT = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parent.parent / "target")).resolve() / "emulator"
DRIVER_SOURCES = ["devices.cpp", "grid.cpp", "memory.cpp", "modules.cpp", "streams.cpp"]
LEAST_SHARE_RUN = 0.8
TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class Test:
    program: str
    folder: Path
    target: str
    name: str

    def __str__(self) -> str:
        return f"{self.target}::{self.name}"


def digest(names: list[str]) -> int:
    return zlib.crc32(b"".join((HERE / name).read_bytes() for name in names)) >> 1


def build_libraries(include: str) -> Path:
    """Gives the folder of the two libraries, which is named for their sources."""
    folder = BUILT / f"{digest(sorted(path.name for path in HERE.glob('*.[ch]*')) + ['translate.py']):08x}"
    driver, nvrtc = folder / "libcuda.so", folder / "libnvrtc.so.13"
    if not nvrtc.exists():
        folder.mkdir(parents=True, exist_ok=True)
        compiler = ["g++", "-std=c++20", "-O2", "-g1", "-Wall", "-Werror", "-shared", "-fPIC", "-isystem", include]
        linking = ["-fno-semantic-interposition", "-Wl,-Bsymbolic,-soname,libcuda.so", "-lboost_context"]
        subprocess.run([*compiler, *DRIVER_SOURCES, *linking, "-o", driver], cwd=HERE, check=True)
        paths = {"PYTHON": sys.executable, "TRANSLATE": HERE / "translate.py", "DRIVER": driver}
        macros = [f"-D{name}={json.dumps(str(path))}" for name, path in paths.items()]
        version = f"-DEMULATOR_DIGEST={digest(['kernel.h', 'cuda_language.h', 'translate.py'])}"
        subprocess.run([*compiler, *macros, version, "nvrtc.cpp", "-o", nvrtc], cwd=HERE, check=True)
    return folder


def find_tests(cargo_options: list[str]) -> list[Test]:
    """The tests that are ignored where there is no GPU, apart from those for a guest or a browser."""
    packages = ["--workspace", "--exclude=crosslane-cluster"]
    command = ["cargo", "test", *packages, "--no-run", "--lib", "--tests", "--examples", *cargo_options]
    built = subprocess.check_output([*command, "--message-format=json-render-diagnostics"], text=True)
    tests = []
    for message in map(json.loads, built.splitlines()):
        if message.get("executable") and message["profile"]["test"]:
            program, folder = message["executable"], Path(message["manifest_path"]).parent
            listing = [program, "--list", "--format=terse", "--ignored", "--skip=in_guest", "--skip=in_browser"]
            for line in subprocess.check_output(listing, text=True).splitlines():
                tests.append(Test(program, folder, message["target"]["name"], line.removesuffix(": test")))
    return tests


def reason_for(test: Test, reasons: dict[str, str]) -> str | None:
    return next((reason for pattern, reason in reasons.items() if fnmatchcase(str(test), pattern)), None)


def emulating(libraries: Path, violations: str) -> dict[str, str]:
    """The environment in which a program finds the emulated devices, and they log to this file."""
    return os.environ | {
        "LD_LIBRARY_PATH": f"{libraries}:{os.environ.get('LD_LIBRARY_PATH', '')}",
        "CROSSLANE_CACHE_DIR": str(BUILT),
        "CROSSLANE_EMULATED": "1",
        "CROSSLANE_EMULATOR_LOG": violations,
    }


def passes(test: Test, libraries: Path, one_device: dict[str, str]) -> bool:
    """A test also fails if the emulator saw a violation that the test itself did not."""
    with tempfile.NamedTemporaryFile("r") as violations:
        devices = {"CUDA_VISIBLE_DEVICES": "0" if reason_for(test, one_device) else "0,1"}
        environment = emulating(libraries, violations.name) | devices
        command = ["timeout", "-sKILL", str(TIMEOUT_SECONDS), test.program, "--ignored", "--exact", test.name]
        start = time.monotonic()
        ran = subprocess.run(command, cwd=test.folder, env=environment, text=True, capture_output=True, check=False)
        seen = "".join(violations.readlines()[:5])
    has_passed = ran.returncode == 0 and "1 passed" in ran.stdout and not seen
    details = "" if has_passed else f"\n{seen}{ran.stdout}{ran.stderr}exit status {ran.returncode}\n"
    print(
        f"emulated {test} ... {'ok' if has_passed else 'FAILED'} ({time.monotonic() - start:.1f} s){details}",
        flush=True,
    )
    return has_passed


def main(include: str, part: str = "", *cargo_options: str) -> int:
    exceptions = tomllib.loads((HERE / "exceptions.toml").read_text())
    libraries, tests = build_libraries(include), find_tests(list(cargo_options))
    for pattern in [*exceptions["left_out"], *exceptions["one_device"]]:
        if not any(fnmatchcase(str(test), pattern) for test in tests):
            sys.exit(f"exceptions.toml names `{pattern}`, which is no test")
    left_out = {test: reason for test in tests if (reason := reason_for(test, exceptions["left_out"]))}
    if len(left_out) > (1 - LEAST_SHARE_RUN) * len(tests):
        sys.exit(f"{len(left_out)} of {len(tests)} tests are left out, and {LEAST_SHARE_RUN:.0%} must run")

    chosen = [test for test in tests if test not in left_out and part in str(test)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as workers:
        outcomes = list(workers.map(lambda test: passes(test, libraries, exceptions["one_device"]), chosen))
    for test, reason in left_out.items():
        print(f"left out {test}: {reason}")
    failed = [str(test) for test, has_passed in zip(chosen, outcomes, strict=True) if not has_passed]
    print(f"emulated: {sum(outcomes)} passed, {len(failed)} failed, {len(left_out)} left out", *failed, sep="\n  ")
    return 1 if failed or not chosen else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""Runs a command on the emulated devices, and fails if they see a violation. Usage: emulate.py CUDA_INCLUDE COMMAND..."""

import subprocess
import sys
import tempfile

from run import build_libraries, emulating


def main(include: str, *command: str) -> int | str:
    with tempfile.NamedTemporaryFile("r") as violations:
        ran = subprocess.run(command, env=emulating(build_libraries(include), violations.name), check=False)
        return violations.read() or ran.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""Compiles one CUDA kernel with the host's C++ compiler. The emulated NVRTC calls this.

Usage: translate.py DRIVER FOLDER MAIN_FILE KERNEL

The sources are in FOLDER. It writes the library `kernel.so` there, and prints any errors as NVRTC would.
"""

import re
import subprocess
import sys
from pathlib import Path

INLINE_PTX = re.compile(r'\basm(?:\s+volatile)?\s*\(\s*((?:"[^"]*"\s*)+)([^;]*)\);')
OPERAND = re.compile(r'"[=+]?[a-z]"\s*(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))')
DYNAMIC_SHARED = re.compile(r"\bextern\s+__shared__\s+([^;]+?)\s+(\w+)\[\];")
LAUNCH_BOUNDS = re.compile(r"__launch_bounds__\(([^,)]+)[^)]*\)([^{]*)\{")

OPTIONS = [
    *("-std=c++20", "-O1", "-w", "-pipe", "-shared", "-fPIC", "-nostdlib", "-fno-exceptions", "-fno-rtti"),
    # Kernels view one buffer as several types, and rely on a GPU's wrapping arithmetic.
    *("-fno-strict-aliasing", "-fwrapv", "-ffp-contract=off"),
    # Each kernel keeps its own shared memory, whatever names it has in common with another.
    *("-fvisibility=hidden", "-fno-gnu-unique", "-fno-threadsafe-statics"),
    # This calls a hook before each access to memory. The driver has the hooks, in place of the sanitizer.
    *("-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0", "--param=tsan-distinguish-volatile=1"),
]


def ptx_as_call(statement: re.Match[str]) -> str:
    """A call of the function in cuda_language.h, on as many lines, so that errors keep their places."""
    text, operands = statement.groups()
    name = "_".join([re.findall(r"[\w.]+", text)[0].replace(".", "_"), *re.findall(r"%%(\w+)", text)])
    return f"ptx_{name}({', '.join(OPERAND.findall(operands))});" + "\n" * statement[0].count("\n")


def translated(source: str) -> str:
    """Rewrites the three constructs that no macro can."""
    source = INLINE_PTX.sub(ptx_as_call, source)
    source = DYNAMIC_SHARED.sub(r"\1* const \2 = static_cast<\1*>(emulated_dynamic_shared());", source)
    return LAUNCH_BOUNDS.sub(r"\2{ emulated_launch_bound(\1);", source)


def main(driver: str, folder: str, main_file: str, kernel: str) -> int:
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        path.write_text(translated(path.read_text()))
    exported = f"""#include "{main_file}"
        extern "C" [[gnu::visibility("default")]] constinit const emulator::Entry emulated_kernel =
            emulator::Exported<&{kernel}>::entry(R"name({kernel})name");"""
    language = str(Path(__file__).with_name("cuda_language.h"))
    linked = [driver, "-lgcc", "-lm", "-okernel.so"]
    command = ["g++", *OPTIONS, "-include", language, "-I.", "-xc++", "-", "-xnone", *linked]
    compiled = subprocess.run(command, cwd=folder, input=exported, text=True, capture_output=True, check=False)
    print(re.sub(r"^(?:\./)?(\S+?):(\d+):\d+:", r"\1(\2):", compiled.stderr, flags=re.MULTILINE), end="")
    return compiled.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

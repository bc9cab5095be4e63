#!/usr/bin/env bash
# Installs the named prerequisites where they are missing, and says what it does.
# Usage: scripts/setup.sh [hwloc] [nvrtc] [nvrtc-if-gpu] [oldest-nvrtc] [nvcc] [emulator] [duckdb] [tpcgen] [maturin] [lint] [qemu] [chromium]
set -euo pipefail

cache=${CROSSLANE_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/crosslane}
cuda=$cache/wheels/nvidia/cu13

say() { echo "setup: $*" >&2; }
has() { command -v "$1" >/dev/null; }

# Usage: system_install "DEBIAN PACKAGES" "FEDORA PACKAGES"
# shellcheck disable=SC2086
system_install() {
    local as_root=
    [ "$(id -u)" = 0 ] || as_root=sudo
    say "installing $1"
    if has apt-get; then
        $as_root apt-get update -qq &&
            $as_root env DEBIAN_FRONTEND=noninteractive \
                apt-get install -qq -y --no-install-recommends $1 >/dev/null && return
    elif has dnf; then
        $as_root dnf install -q -y $2 && return
    fi
    say "could not install $1: see \"Without root\" in README.md"
    exit 1
}

# With `into=FOLDER` before it, the wheels go there.
wheel_install() {
    local into=${into:-$cache/wheels}
    python3 -m pip --version >/dev/null 2>&1 || system_install python3-pip python3-pip
    say "installing $* into $into"
    local unpacked
    unpacked=$(mktemp -d)
    # NVIDIA's wheels share one folder, which pip would replace and not merge.
    python3 -m pip install -q --disable-pip-version-check --no-warn-script-location --target "$unpacked" "$@"
    mkdir -p "$into"
    cp -a "$unpacked/." "$into"
    rm -r "$unpacked"
}

# hwlocality links hwloc's private dependencies too, which its package does not pull in.
# shellcheck disable=SC2046
has_hwloc() {
    pkg-config --atleast-version=2 hwloc 2>/dev/null &&
        echo 'int main(void) { return 0; }' | cc -x c - -o /dev/null $(pkg-config --static --libs hwloc) 2>/dev/null
}

# The newest major version of CUDA that the driver supports, if there is a driver. It refuses a later NVRTC's cubins.
driver_cuda() { { nvidia-smi 2>/dev/null || true; } | sed -n 's/.*CUDA.* Version: *\([0-9]*\)\..*/\1/p'; }

# Usage: has_nvrtc PATTERN_OF_MAJOR_VERSIONS
has_nvrtc() {
    local folders=${LD_LIBRARY_PATH:-}:$cuda/lib:$cache/wheels/nvidia/cuda_nvrtc/lib:${CUDA_HOME:-/usr/local/cuda}/lib64
    local folder
    for folder in ${folders//:/ }; do
        compgen -G "$folder/libnvrtc.so.$1" >/dev/null && return
    done
    /sbin/ldconfig -p | grep "libnvrtc\.so\.$1" >/dev/null
}

setup() {
    case $1 in
    hwloc)
        has_hwloc ||
            system_install "libhwloc-dev libudev-dev pkg-config" "hwloc-devel systemd-devel pkgconf-pkg-config" ;;
    nvrtc)
        if [ "$(driver_cuda)" = 12 ]; then
            has_nvrtc 12 || wheel_install 'nvidia-cuda-nvrtc-cu12==12.9.*'
        else
            has_nvrtc '1[23]' || wheel_install 'nvidia-cuda-nvrtc==13.0.*'
        fi ;;
    nvrtc-if-gpu) [ ! -e /dev/nvidiactl ] && [ -z "$(driver_cuda)" ] || setup nvrtc ;;
    oldest-nvrtc) [ -d "$cache/oldest/nvidia" ] || into=$cache/oldest wheel_install 'nvidia-cuda-nvrtc-cu12==12.0.*' ;;
    nvcc)
        has g++ || system_install g++ gcc-c++
        has nvcc || [ -x "$cuda/bin/nvcc" ] ||
            wheel_install nvidia-{cuda-{nvcc,cccl,runtime,crt},nvvm}'==13.0.*' ;;
    emulator)
        echo '#include <boost/context/fiber.hpp>' | g++ -E -x c++ - >/dev/null 2>&1 ||
            system_install "g++ libboost-context-dev" "gcc-c++ boost-devel"
        # The stand-ins are compiled against the real declarations.
        [ -e "$cuda/include/cuda.h" ] || wheel_install 'nvidia-cuda-runtime==13.0.*'
        [ -e "$cuda/include/nvrtc.h" ] || wheel_install 'nvidia-cuda-nvrtc==13.0.*' ;;
    duckdb)
        PYTHONPATH=$cache/wheels python3 -c 'import duckdb, numpy, pyarrow' 2>/dev/null ||
            wheel_install 'duckdb==2.0.*' numpy pyarrow ;;
    tpcgen) [ -x "$cache/wheels/bin/tpcgen-cli" ] || wheel_install 'tpcgen-cli==4.*' ;;
    maturin) [ -x "$cache/wheels/bin/maturin" ] || wheel_install 'maturin[patchelf]>=1.9,<2' ;;
    lint) [ -d "$cache/wheels/clang_format" ] || wheel_install ruff mypy 'clang-format==21.*' ;;
    chromium) has chromium || system_install "chromium fonts-liberation" "chromium liberation-sans-fonts" ;;
    qemu)
        has qemu-system-x86_64 && has cpio && has busybox && compgen -G '/boot/vmlinuz-*-cloud-amd64' >/dev/null ||
            system_install "qemu-system-x86 busybox-static cpio linux-image-cloud-amd64" \
                "qemu-system-x86 busybox cpio" ;;
    *) say "unknown prerequisite: $1"; exit 2 ;;
    esac
}

for prerequisite; do setup "$prerequisite"; done

#!/usr/bin/env bash
# Build the wheel on emulated Windows and Arm, install it there, and check the pinned digests.
#
#     tools/check_platforms.sh FOLDER [windows] [arm]
#
# It runs on Linux x86-64, and needs micromamba, uv, wine and qemu-user-static. FOLDER keeps each
# platform's Python between runs.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:?Give a folder to work in.}"
work=$(cd "$1" && pwd)
shift
(($#)) || set -- windows arm

# Emulated programs need no network: all that they import is installed from outside.
install_libraries() { # folder, uv's name for the platform
    uv pip install -q --target "$1" --python-version 3.12 --python-platform "$2" \
        --only-binary :all: -r "$root/pyproject.toml" hatchling pandas
}

set_up_windows() {
    export WINEPREFIX=$work/wine WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=;ucrtbase=n,b"
    if [[ ! -e $work/windows ]]; then
        micromamba create -qy -p "$work/windows" --platform win-64 -c conda-forge python=3.12
        rm "$work/windows/DLLs/_wmi.pyd" # it crashes wine 8
        wine winecfg -v win10
    fi
    install_libraries "$work/windows-site" x86_64-pc-windows-msvc
}

windows_python() {
    WINEPATH="Z:$work/windows;Z:$work/windows/Library/bin" \
        PYTHONPATH="Z:$work/windows-site;Z:$work/windows-wheel" \
        wine "$work/windows/python.exe" "$@" </dev/null 2>&1 | cat # wine needs pipes
}

set_up_arm() {
    if [[ ! -e $work/arm ]]; then
        local create=(micromamba create -qy --platform linux-aarch64 -c conda-forge)
        "${create[@]}" -p "$work/arm-root" sysroot_linux-aarch64=2.28 libstdcxx libgomp
        "${create[@]}" -p "$work/arm" python=3.12
    fi
    install_libraries "$work/arm-site" aarch64-manylinux_2_28
}

arm_python() {
    PYTHONPATH="$work/arm-site:$work/arm-wheel" qemu-aarch64-static -cpu neoverse-n1 \
        -L "$work/arm-root/aarch64-conda-linux-gnu/sysroot" \
        -E LD_LIBRARY_PATH="$work/arm-root/lib" "$work/arm/bin/python3.12" "$@"
}

for platform in "$@"; do
    "set_up_$platform"
    rm -rf "$work/$platform-wheel" "$work/$platform-dist"
    cd "$root"
    "${platform}_python" -m hatchling build -t wheel -d "$work/$platform-dist"
    python3 -m zipfile -e "$work/$platform-dist"/*.whl "$work/$platform-wheel"
    cd "$work"
    sets=()
    [[ $platform != arm ]] || sets=(armv8-lse armv8) # qemu does not tell what it emulates
    "${platform}_python" "$root/tools/check_wheel.py" "${sets[@]}"
done

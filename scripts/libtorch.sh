#!/usr/bin/env bash
# Prints the folder of the libtorch to build against, downloading it first if it is missing.
# LIBTORCH names your own copy. MILBENCH_TORCH=cpu|cuda overrides the look for a GPU.
set -euo pipefail
source "$(dirname "$0")/common.sh"
version=2.11.0

need "Rust 1.92 or later (https://rustup.rs)" cargo --version
need "a C++ compiler (Debian: apt install g++)" "${CXX:-c++}" --version

if [ -n "${LIBTORCH:-}" ]; then
    echo "$LIBTORCH"
    exit
fi

flavour=${MILBENCH_TORCH:-$(nvidia-smi -L >/dev/null 2>&1 && echo cuda || echo cpu)}
folder="$cache/torch-$version-$flavour"
# Only the wheel's C++ libraries are used, so any Python may fetch it.
torch=(--python-version 3.12 --only-binary :all: "torch==$version")
case "$flavour" in
cuda)
    [ -d "$folder" ] || install_wheels "$folder" "${torch[@]}"
    ;;
cpu)
    # libtorch_cpu needs two of the CUDA wheels; leaving out the rest saves 4 GB.
    [ -d "$folder" ] || install_wheels "$folder" --no-deps "${torch[@]}" \
        "nvidia-cuda-cupti==13.0.85; sys_platform == 'linux'" \
        "nvidia-cuda-runtime==13.0.96; sys_platform == 'linux'"
    # The build links CUDA whenever this library is there.
    rm -f "$folder"/torch/lib/libtorch_cuda*.so
    ;;
*)
    echo "error: MILBENCH_TORCH is '$flavour'; it must be cpu or cuda" >&2
    exit 2
    ;;
esac
echo "$folder/torch"

#!/usr/bin/env bash
# Runs Python with the packages that the benchmarks need, downloading them (5 GB) the first time.
# MILBENCH_PYTHON names a Python that has them.
set -euo pipefail
source "$(dirname "$0")/common.sh"

[ -z "${MILBENCH_PYTHON:-}" ] || exec "$MILBENCH_PYTHON" "$@"
folder="$cache/yardstick-2.11.0-$(python3 -c 'import sys; print(sys.implementation.cache_tag)')"
[ -d "$folder" ] || install_wheels "$folder" torch==2.11.0 nystrom-attention==0.0.14 numpy pandas h5py scikit-learn
# For extraction. The first two would each bring another torch.
[ -d "$folder-timm" ] || install_wheels "$folder-timm" --no-deps timm==1.0.32 torchvision==0.26.0
[ -d "$folder-slides" ] || install_wheels "$folder-slides" openslide-python openslide-bin huggingface_hub safetensors pyyaml
PYTHONPATH=$folder:$folder-timm:$folder-slides exec python3 "$@"

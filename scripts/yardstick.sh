#!/usr/bin/env bash
# Runs Python with the packages that the benchmarks need, downloading them (5 GB) the first time.
# MILBENCH_PYTHON names a Python that has them.
set -euo pipefail
source "$(dirname "$0")/common.sh"

[ -z "${MILBENCH_PYTHON:-}" ] || exec "$MILBENCH_PYTHON" "$@"
folder="$cache/yardstick-2.11.0-$(python3 -c 'import sys; print(sys.implementation.cache_tag)')"
[ -d "$folder" ] || install_wheels "$folder" torch==2.11.0 nystrom-attention==0.0.14 numpy pandas h5py scikit-learn
PYTHONPATH=$folder exec python3 "$@"

#!/usr/bin/env bash
# Installs a wheel, or anything else that pip takes, into a new environment outside the checkout, and uses it there.
set -euo pipefail
package=$1
place=$(mktemp -d)
trap 'rm -rf "$place"' EXIT
python3 -m venv "$place/env"
"$place/env/bin/pip" install --quiet --no-compile --disable-pip-version-check "$package"
cd "$place"

# With no variable, no Rust, and no cache of this project's.
milbench() { env -i HOME="$place" env/bin/milbench "$@"; }
milbench --version | tee version
grep -q "$place/env/.*/torch/lib" version
grep -q "OpenSlide: found" version
milbench run table4 --set train.epochs=1 --set timing=false --name trial >table
test "$(wc -l <results/table4/trial/summary.csv)" = 11

# Its CUDA half loads, whether or not there is a GPU.
milbench run table4 --device cuda:99 2>refusal || grep -q nvidia-smi refusal

sed -i "s/__version__ = '[0-9.]*/__version__ = '2.12.0/" env/lib/python*/site-packages/torch/version.py
if milbench check ucsb-breast 2>refusal; then exit 1; fi
grep "is libtorch 2.12.0, but this milbench needs" refusal

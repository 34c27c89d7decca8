#!/usr/bin/env bash
# Runs the justfile with a pinned `just`, which it downloads the first time.
set -euo pipefail
root=$(dirname "$0")
source "$root/scripts/common.sh"
version=1.59.0

folder="$cache/just-$version"
[ -d "$folder" ] || install_wheels "$folder" "rust-just==$version"
exec "$folder/bin/just" --justfile "$root/justfile" "${@:---list}"

#!/usr/bin/env bash
# Downloads OpenSlide (2 MB) to where milbench looks for it. MILBENCH_OPENSLIDE names your own copy.
set -euo pipefail
source "$(dirname "$0")/common.sh"
version=4.0.1.2

[ -n "${MILBENCH_OPENSLIDE:-}" ] || [ -d "$cache/openslide-$version" ] ||
    install_wheels "$cache/openslide-$version" --no-deps --only-binary :all: "openslide-bin==$version"

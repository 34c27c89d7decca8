# Sourced by ./just and scripts/libtorch.sh.

cache="${MILBENCH_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/milbench}"

# need "WHAT TO INSTALL" COMMAND...: stops unless COMMAND runs.
need() {
    local remedy=$1
    shift
    "$@" >/dev/null 2>&1 || {
        echo "error: milbench needs $remedy" >&2
        exit 2
    }
}

# install_wheels FOLDER PIP_ARGUMENT...: fills FOLDER, which exists only once it is complete.
install_wheels() (
    folder=$1
    shift
    need "Python 3 with pip, to download its tools (Debian: apt install python3-pip)" python3 -m pip --version
    mkdir -p "$cache"
    partial=$(mktemp -d "$cache/partial.XXXXXX")
    trap 'rm -rf "$partial"' EXIT
    echo "Downloading $(basename "$folder") into $cache" >&2
    # Wheels are unpacked in TMPDIR, which is too small for them on many clusters.
    TMPDIR=$partial PIP_ROOT_USER_ACTION=ignore PIP_REQUIRE_VIRTUALENV=false \
        python3 -m pip install --quiet --no-user --no-compile --no-cache-dir --target "$partial/wheels" "$@" >&2
    [ -d "$folder" ] || mv "$partial/wheels" "$folder"
)

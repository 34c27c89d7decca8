set positional-arguments
set shell := ["bash", "-euo", "pipefail", "-c"]

# Downloaded on first use; see scripts/libtorch.sh.
export LIBTORCH := `scripts/libtorch.sh`

milbench := quote(env("CARGO_TARGET_DIR", justfile_directory() / "target") / "release" / "milbench")

# rustfmt does not follow modules that a macro declares, so the models are named.
models := "crates/nn/src/models/*.rs"

[private]
default:
    @{{ quote(just_executable()) }} --list --unsorted

# Table 4, on CAMELYON-17 if its features are in data/camelyon17/ and else on the bundled cohort. Takes [COHORT] [FLAGS]
[no-cd]
[no-exit-message]
table4 *args: build
    @if [[ $# -gt 0 && $1 != -* ]]; then set -- --dataset "$@"; fi; {{ milbench }} run table4 "$@"

# Any experiment: SPEC [FLAGS]
[no-cd]
[no-exit-message]
run *args: build
    @{{ milbench }} run "$@"

# Build target/release/milbench
build:
    @cargo build --release --locked

# Run the tests that need nothing outside this repository
test *args:
    cargo test --release --locked --workspace "$@"

# Run the tests on real cohorts, which need the reference data in ../shared
test-shared:
    cargo test --release --locked --workspace --features shared-data --test shared

# Check formatting, lints, and that only one crate reaches libtorch
lint:
    cargo fmt --all --check
    rustfmt --check --edition 2024 {{ models }}
    cargo clippy --release --locked --workspace --all-targets --all-features -- -D warnings
    test "$(cargo tree --locked --invert tch --depth 1 --prefix none | cut -d' ' -f1 | xargs)" = "tch milbench-nn"

# Format the Rust sources
format:
    cargo fmt --all
    rustfmt --edition 2024 {{ models }}

# Any cargo command, with LIBTORCH set
cargo *args:
    @cargo "$@"

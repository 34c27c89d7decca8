set positional-arguments
set shell := ["bash", "-euo", "pipefail", "-c"]

# Downloaded on first use; see scripts/libtorch.sh.
export LIBTORCH := `scripts/libtorch.sh`

milbench := quote(env("CARGO_TARGET_DIR", justfile_directory() / "target") / "release" / "milbench")

# The paper's recipes take [COHORT] [FLAGS]. Without a cohort they use the paper's if it is in data/, and else the bundled one.
experiment := 'run() { if [[ $# -gt 1 && $2 != -* ]]; then set -- "$1" --dataset "${@:2}"; fi; ' + milbench + ' run "$@"; }; run'

yardstick := quote(justfile_directory() / "scripts/yardstick.sh")

model_tests := "cargo test --release --locked --workspace --test golden --test every_model --test training"

# rustfmt does not follow modules that a macro declares, so the models and the kernels are named.
models := "crates/nn/src/models/*.rs crates/nn/src/kernels/*.rs"

[private]
default:
    @{{ quote(just_executable()) }} --list --unsorted

# Table 2: subsampling against the pseudo-bags of DTFD-MIL, and against RankMix.
[group("paper"), no-cd, no-exit-message]
table2 *args: build
    @{{ experiment }} table2 "$@"

# Table 3: subsampling and Slot-Mixup, each alone and together.
[group("paper"), no-cd, no-exit-message]
table3 *args: build
    @{{ experiment }} table3 "$@"

# Table 4: ten methods and their costs.
[group("paper"), no-cd, no-exit-message]
table4 *args: build
    @{{ experiment }} table4 "$@"

# Table 5: the ten methods of Table 4, on two cohorts with two kinds of features each.
[group("paper"), no-cd, no-exit-message]
table5 *args: build
    @{{ experiment }} table5 "$@"

# Table 6: the number of slots, and SubMix's α and late-mix share L.
[group("paper"), no-cd, no-exit-message]
table6 *args: build
    @{{ experiment }} table6 "$@"

# Table 7: four classes, and calibration.
[group("paper"), no-cd, no-exit-message]
table7 *args: build
    @{{ experiment }} table7 "$@"

# Table 8: subsampling with each of four models.
[group("paper"), no-cd, no-exit-message]
table8 *args: build
    @{{ experiment }} table8 "$@"

# Table 9: RankMix with and without self-training, against SubMix.
[group("paper"), no-cd, no-exit-message]
table9 *args: build
    @{{ experiment }} table9 "$@"

# Table 10: Table 5's runs on ResNet features, with their accuracy.
[group("paper"), no-cd, no-exit-message]
table10 *args: build
    @{{ experiment }} table10 "$@"

# Table 11: Table 5's runs on SimCLR features, with their accuracy.
[group("paper"), no-cd, no-exit-message]
table11 *args: build
    @{{ experiment }} table11 "$@"

# Table 12: testing on whole bags, against averaging over K subsamples. The three share their weights.
[group("paper"), no-cd, no-exit-message]
table12 *args: build
    @{{ experiment }} table12 "$@"

# Table 13: the share L of the epochs that pass before mixing starts.
[group("paper"), no-cd, no-exit-message]
table13 *args: build
    @{{ experiment }} table13 "$@"

# Figure 3: what subsampling does to the training and attention of Slot-MIL, on CAMELYON-16.
[group("paper"), no-cd, no-exit-message]
figure3 *args: build
    @{{ experiment }} figure3 "$@"

# Figure 4: what subsampling does to the training and attention of Slot-MIL, on TCGA lung.
[group("paper"), no-cd, no-exit-message]
figure4 *args: build
    @{{ experiment }} figure4 "$@"

# Figure 5: what subsampling does to the training and attention of ABMIL, on both cohorts.
[group("paper"), no-cd, no-exit-message]
figure5 *args: build
    @{{ experiment }} figure5 "$@"

# Figure 6: what subsampling does to the training and attention of DSMIL, on both cohorts.
[group("paper"), no-cd, no-exit-message]
figure6 *args: build
    @{{ experiment }} figure6 "$@"

# Figure 7: where Slot-MIL looks, without and with subsampling, on three slides of CAMELYON-16.
[group("paper"), no-cd, no-exit-message]
figure7 *args: build
    @{{ experiment }} figure7 "$@"

# The paper's tables and figures as one sweep, in which a run that several need is trained once.
[group("paper"), no-cd, no-exit-message]
paper *args: build
    @{{ experiment }} paper "$@"

# Every built-in model, CLAM and ACMIL among them.
[group("beyond the paper"), no-cd, no-exit-message]
all-models *args: build
    @{{ experiment }} all-models "$@"

# Every augmentation, on ABMIL and on Slot-MIL.
[group("beyond the paper"), no-cd, no-exit-message]
augmentations *args: build
    @{{ experiment }} augmentations "$@"

# Attention MIL on MUSK, Fox, Tiger and Elephant.
[group("beyond the paper"), no-cd, no-exit-message]
classic *args: build
    @{{ experiment }} classic "$@"

# Any experiment: SPEC [FLAGS]
[no-cd]
[no-exit-message]
run *args: build
    @{{ milbench }} run "$@"

# Any milbench command, such as extract, check, predict or heatmap
[no-cd, no-exit-message]
milbench *args: build
    @{{ milbench }} "$@"

# Build target/release/milbench
build: openslide
    @cargo build --release --locked

# The second build puts back a program that finds this checkout's libtorch.
# Build a wheel for pip, in target/wheels/
wheel: && build
    rm -f target/wheels/milbench-*.whl
    python3 -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir target/wheels .

# Install that wheel, with torch (5 GB), in a new environment, and run Table 4 from it
test-wheel: wheel
    scripts/check_wheel.sh "$PWD"/target/wheels/milbench-*.whl

# Only slides' images need it, so the rest goes on without.
[private]
openslide:
    -@scripts/openslide.sh

# Run the tests that need nothing outside this repository
test *args: openslide
    cargo test --release --locked --workspace "$@"

# Run the models' tests on libtorch's own operators, as a GPU does, and the kernels' on AVX2
test-without-kernels:
    MILBENCH_KERNELS=off {{ model_tests }} --lib
    MILBENCH_KERNELS=avx2 cargo test --release --locked --workspace --test golden --lib

# Run the tests on real cohorts, which need the reference data in ../shared
test-shared *args: openslide
    cargo test --release --locked --workspace --all-features --test shared "$@"

# Run the tests that need pdflatex, pdftotext, Chromium and Slurm
test-programs *args: openslide
    cargo test --release --locked --workspace --all-features --test documents --test slurm "$@"

# Time milbench beside PyTorch: [PART]... [FLAGS]. All parts take about two hours on two cores.
[group("speed"), no-cd]
bench *args: build
    @MILBENCH={{ milbench }} {{ yardstick }} {{ quote(justfile_directory() / "benches/suite.py") }} "$@"

# AUCs and seconds beside PyTorch on your cohort: FEATURES LABELS [FLAGS]
[group("speed"), no-cd]
compare *args: build
    @MILBENCH={{ milbench }} {{ yardstick }} {{ quote(justfile_directory() / "benches/compare.py") }} "$@"

# Each model's training step beside the limits of one core: [MODEL]... [KEY=VALUE]...
[group("speed")]
bench-steps *args:
    @cargo bench --quiet --locked --workspace --bench steps -- "$@"

# Coverage, false alarms and power of the statistics, by simulation: [REPLICATES] [WORD]... It takes 10 minutes.
[group("speed")]
bench-coverage *args:
    @cargo bench --quiet --locked --workspace --bench coverage -- "$@"

# On a GPU: the golden vectors and the model suites, then Table 4 beside PyTorch
[group("speed")]
check-gpu: && (bench "table" "--device" "cuda")
    MILBENCH_TEST_DEVICE=cuda {{ model_tests }}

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

# Write the JSON schemas of specs, after a key has changed
schema: build
    for kind in experiment cohort; do {{ milbench }} schema $kind > experiments/schema/$kind.json; done

# Any cargo command, with LIBTORCH set
cargo *args:
    @cargo "$@"

"""Runs Table 4's methods in milbench and in the PyTorch yardstick, back to back, and prints a Markdown table.

Both get the same bags, splits, epochs and cores. milbench's seconds are the wall time of its whole command, with the
features already converted and no run stored; the yardstick's leave out starting Python and reading the files.
Needs the yardstick's packages: torch, numpy, pandas, h5py, scikit-learn and nystrom-attention.
"""

import argparse
import csv
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# The yardstick's name for each row of table4, and the setting that picks the one variant which it runs.
ROWS: dict[str, tuple[str, list[str]]] = {
    "mean": ("Meanpool", []),
    "max": ("Maxpool", []),
    "abmil": ("ABMIL", []),
    "dsmil": ("DSMIL", []),
    "transmil": ("TransMIL", []),
    "ilra": ("ILRA", []),
    "slot-mil": ("Slot-MIL", []),
    "dtfd": ("DTFD-MIL", ["options.distill=afs"]),
    "rankmix": ("Slot-MIL + RankMix", ["augment.rankmix.alpha=0.5"]),
    "submix": ("Slot-MIL + SubMix", []),
}


def output_of(command: list[object]) -> str:
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def run_milbench(args: argparse.Namespace, method: str, epochs: int, out: Path) -> tuple[float, float, Path]:
    """Gives the seconds, the test AUC and the splits."""
    row, variant = ROWS[method]
    settings = ["timing=false", f"train.epochs={epochs}", f"split.folds={args.folds}", f"defaults.slots={args.slots}"]
    settings += [f"defaults.subsample={args.subsample}", f"seeds={list(range(args.seeds))}", *variant]
    command = [args.milbench, "run", "table4", "--features", args.features, "--labels", args.labels, "--only", row]
    command += ["--device", args.device, "--out", out, "--name", method, *(f"--set={each}" for each in settings)]
    command += ["--store", out / "runs"]
    for reusable in ("trained", "costs"):
        shutil.rmtree(out / "runs" / reusable, ignore_errors=True)
    start = time.perf_counter()
    output_of(command)
    seconds = time.perf_counter() - start
    results = out / "results" / "table4" / method
    with (results / "summary.csv").open() as summary:
        return seconds, float(next(csv.DictReader(summary))["auc_mean"]), results / "splits.csv"


def once_per_seed(splits: Path, seeds: int) -> Path:
    """The yardstick seeds each fold by its place, so it gets the folds again for every further seed."""
    with splits.open() as file:
        rows = list(csv.DictReader(file))
    folds = int(rows[-1]["fold"]) + 1
    repeated = splits.with_name("repeated.csv")
    with repeated.open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"fold": int(row["fold"]) + seed * folds} for seed in range(seeds) for row in rows)
    return repeated


def run_yardstick(args: argparse.Namespace, method: str, splits: Path) -> tuple[float, float]:
    """Gives the seconds and the test AUC."""
    command = [sys.executable, ROOT / "benches/pytorch/run.py", args.features, args.labels, "--methods", method]
    command += ["--splits", splits, "--epochs", args.epochs, "--slots", args.slots, "--subsample", args.subsample]
    result = json.loads(output_of([*command, "--device", args.device]))
    return result["seconds"], result["auc_mean"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", type=Path, help="folder of .h5, .pt or .npy bags")
    parser.add_argument("labels", type=Path, help="CSV with slide_id, label and optionally case_id")
    parser.add_argument("--methods", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--folds", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=1, help="how many to average over")
    parser.add_argument("--slots", type=int, default=4)
    parser.add_argument("--subsample", type=float, default=0.2)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--milbench", type=Path, default=ROOT / "target/release/milbench")
    args = parser.parse_args()

    print("| Method | AUC, milbench | AUC, yardstick | Difference | Seconds, milbench | Seconds, yardstick | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as out:
        run_milbench(args, "mean", 1, Path(out))  # converts the features
        for method in args.methods:
            seconds, auc, splits = run_milbench(args, method, args.epochs, Path(out))
            their_seconds, their_auc = run_yardstick(args, method, once_per_seed(splits, args.seeds))
            accuracy = f"{auc:.3f} | {their_auc:.3f} | {auc - their_auc:+.3f}"
            speed = f"{seconds:.1f} | {their_seconds:.1f} | {their_seconds / seconds:.1f}×"
            print(f"| {ROWS[method][0]} | {accuracy} | {speed} |", flush=True)


if __name__ == "__main__":
    main()

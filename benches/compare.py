"""Runs Table 4's methods on a cohort in milbench and in the PyTorch yardstick, and prints AUCs and seconds."""

import argparse
import tempfile
from pathlib import Path

from contestants import TABLE4, Work, heading, milbench, row, yardstick


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", type=Path, help="folder of .h5, .pt or .npy bags")
    parser.add_argument("labels", type=Path, help="CSV with slide_id, label and optionally case_id")
    parser.add_argument("--methods", nargs="+", choices=TABLE4, default=list(TABLE4))
    parser.add_argument("--folds", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=1, help="how many to average over")
    parser.add_argument("--slots", type=int, default=4)
    parser.add_argument("--subsample", type=float, default=0.2)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    given = vars(parser.parse_args())
    methods = given.pop("methods")

    heading(
        "Method", "AUC, milbench", "AUC, yardstick", "Difference", "Seconds, milbench", "Seconds, yardstick", "Ratio"
    )
    with tempfile.TemporaryDirectory() as store:
        work = Work(store=Path(store), **given)
        for method in methods:
            ours, (summary,) = milbench(work, [method])
            _, (theirs,) = yardstick(work, [method])
            auc, their_auc, their_seconds = float(summary["auc_mean"]), theirs["auc_mean"], theirs["seconds"]
            accuracy = f"{auc:.3f}", f"{their_auc:.3f}", f"{auc - their_auc:+.3f}"
            speed = f"{ours.seconds:.1f}", f"{their_seconds:.1f}", f"{their_seconds / ours.seconds:.1f}×"
            row(TABLE4[method][0], *accuracy, *speed)


if __name__ == "__main__":
    main()

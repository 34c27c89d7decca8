"""Runs milbench and the PyTorch yardstick on the same bags, splits, epochs, precision and cores."""

import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = Path(os.environ.get("MILBENCH", ROOT / "target/release/milbench"))

# The yardstick's name for each row, and the setting that picks the one variant which it runs.
TABLE4: dict[str, tuple[str, list[str]]] = {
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
MODELS: dict[str, tuple[str, list[str]]] = {
    "abmil-ungated": ("Ungated ABMIL", []),
    "top-instance": ("Top instance", []),
    "clam-sb": ("CLAM-SB", []),
    "clam-mb": ("CLAM-MB", []),
    "acmil": ("ACMIL", []),
}
AUGMENTATIONS: dict[str, tuple[str, list[str]]] = {
    "remix": ("ABMIL + ReMix", []),
    "mixup-mil": ("ABMIL + MIXUP-MIL", []),
    "psemix": ("ABMIL + PseMix", []),
}
SPECS = {"table4": TABLE4, "all-models": MODELS, "augmentations": AUGMENTATIONS}
ROWS = TABLE4 | MODELS | AUGMENTATIONS


@dataclass(frozen=True)
class Work:
    features: Path
    labels: Path
    store: Path
    folds: int = 2
    epochs: int = 10
    seeds: int = 1
    slots: int = 4
    subsample: float = 0.2
    precision: str = "fp32"
    device: str = "cpu"


@dataclass(frozen=True)
class Measured:
    output: str
    seconds: float
    private_bytes: int
    """The peak over the process and all below it. Files that are mapped do not count."""
    resident_bytes: int
    """The same, with them."""


def memory_of(pid: int) -> tuple[int, int]:
    """Private and resident bytes of a tree of processes. Pages that they share count once."""
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()[1:]
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    except OSError:
        return 0, 0
    sizes = {line.split(":")[0]: 1024 * int(line.split()[1]) for line in lines}
    tree = [(sizes.get("Pss_Anon", 0), sizes.get("Pss", 0)), *(memory_of(int(child)) for child in children)]
    return sum(private for private, _ in tree), sum(resident for _, resident in tree)


def measure(command: Sequence[object]) -> Measured:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start, private, resident = time.perf_counter(), 0, 0
        process = subprocess.Popen([str(part) for part in command], stdout=output, stderr=errors)
        while process.poll() is None:
            before = time.perf_counter()
            private, resident = map(max, zip((private, resident), memory_of(process.pid), strict=True))
            # Looking takes at most a hundredth of a core.
            next_look = before + max(0.1, 100 * (time.perf_counter() - before))
            while process.poll() is None and time.perf_counter() < next_look:
                time.sleep(0.005)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(errors.read())
        return Measured(output.read(), seconds, private, resident)


def results_of(work: Work) -> Path:
    """Of the last `milbench`."""
    return next(work.store.glob("out/results/*/bench"))


def read_table(path: Path) -> list[dict[str, str]]:
    with path.open() as file:
        return list(csv.DictReader(file))


def milbench(work: Work, methods: Sequence[str], *flags: str) -> tuple[Measured, list[dict[str, str]]]:
    """The whole command, with the features already converted and no run stored. Also gives its summary."""
    cohort: list[object] = ["--features", work.features, "--labels", work.labels, "--store", work.store]
    cohort += [f"--set=split.folds={work.folds}"]
    if not (work.store / "features").exists():
        measure([PROGRAM, "check", *cohort])
    for reusable in ("trained", "costs", "out"):
        shutil.rmtree(work.store / reusable, ignore_errors=True)
    settings = ["timing=false", f"train.epochs={work.epochs}", f"train.precision={work.precision}"]
    settings += [f"defaults.slots={work.slots}", f"defaults.subsample={work.subsample}"]
    settings += [f"seeds={list(range(work.seeds))}", *(each for method in methods for each in ROWS[method][1])]
    spec = next(name for name, rows in SPECS.items() if methods[0] in rows)
    command = [PROGRAM, "run", spec, *cohort, *(f"--only={ROWS[method][0]}" for method in methods)]
    command += ["--device", work.device, "--out", work.store / "out", "--name", "bench"]
    measured = measure([*command, *(f"--set={each}" for each in settings), *flags])
    return measured, read_table(results_of(work) / "summary.csv")


def once_per_seed(work: Work) -> Path:
    """milbench's splits. The yardstick seeds each fold by its place, so it gets them again for every further seed."""
    rows, repeated = read_table(results_of(work) / "splits.csv"), results_of(work) / "repeated.csv"
    folds = int(rows[-1]["fold"]) + 1
    with repeated.open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"fold": int(row["fold"]) + seed * folds} for seed in range(work.seeds) for row in rows)
    return repeated


def yardstick(work: Work, methods: Sequence[str], *flags: str) -> tuple[Measured, list[dict[str, float]]]:
    """On the splits of the last `milbench`. Each result's `seconds` leaves out starting Python and reading the files."""
    command: list[object] = [sys.executable, ROOT / "benches/pytorch/run.py", work.features, work.labels]
    command += ["--splits", once_per_seed(work), "--epochs", work.epochs, "--slots", work.slots]
    command += ["--subsample", work.subsample, "--precision", work.precision, "--device", work.device]
    measured = measure([*command, "--methods", *methods, *flags])
    return measured, [json.loads(line) for line in measured.output.splitlines()]


def heading(*columns: str) -> None:
    row(*columns)
    print("|---|" + "--:|" * (len(columns) - 1))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)

"""Times milbench beside the PyTorch yardstick, back to back, and prints the tables of docs/performance.md.

All bags are synthetic, unless --small names a real cohort. On two cores all the parts take about two hours.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
from contestants import (
    PROGRAM,
    ROOT,
    ROWS,
    TABLE4,
    Work,
    heading,
    measure,
    milbench,
    read_table,
    results_of,
    row,
    yardstick,
)
from slide import write_slide

# Epochs for each method: enough that starting up is a small part, and few enough to wait for.
SLIDE_EPOCHS = dict(zip(TABLE4, [200, 200, 20, 15, 1, 3, 20, 20, 6, 30], strict=True))
SMALL_EPOCHS = dict(zip(TABLE4, [50, 50, 20, 20, 1, 2, 6, 10, 3, 5], strict=True))
OTHERS = [method for method in ROWS if method not in TABLE4]
OTHER_SLIDE_EPOCHS = dict(zip(OTHERS, [20, 8, 3, 3, 6, 40, 8, 12], strict=True))
OTHER_SMALL_EPOCHS = dict(zip(OTHERS, [12, 12, 3, 3, 6, 10, 10, 8], strict=True))
NARROW_EPOCHS = {"abmil": 60, "dsmil": 40, "transmil": 2, "ilra": 3, "slot-mil": 30, "dtfd": 50}
WIDE_EPOCHS = {"mean": 6, "max": 8, "abmil": 6, "dsmil": 5, "transmil": 1, "ilra": 2, "slot-mil": 5, "dtfd": 6}
# Larger than on a CPU, or starting CUDA would be most of both programs' time.
GPU_TABLE = {"slides": 100, "folds": 5, "epochs": 20}
TWO_TEST_SLIDES = "--set=split.test.case_id=[case_0000,case_0001]"


class Suite:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.table4 = [method for method in args.methods if method in TABLE4]

    @contextmanager
    def cohort(self, slides: int, patches: int, dim: int = 512) -> Iterator[Work]:
        with tempfile.TemporaryDirectory() as name:
            folder, sizes = Path(name), ["--slides", slides, "--patches", patches, "--dim", dim]
            measure([sys.executable, ROOT / "benches/pytorch/make_cohort.py", folder, *sizes])
            yield Work(folder / "features", folder / "labels.csv", folder / "runs", device=self.args.device)

    def race(self, work: Work, epochs: dict[str, int]) -> None:
        columns = ["milbench s", "Yardstick s", "Ratio", "milbench MB", "Yardstick MB"]
        heading("Method", "Epochs", *(f"{name}, {column}" for name in self.args.precisions for column in columns))
        for method in (method for method in self.args.methods if method in epochs):
            cells = [
                self.pair(replace(work, epochs=epochs[method], precision=name), [method])
                for name in self.args.precisions
            ]
            row(ROWS[method][0], epochs[method], *(cell for each in cells for cell in each))

    def pair(self, work: Work, methods: list[str]) -> list[str]:
        ours, _ = milbench(work, methods)
        theirs, results = yardstick(work, methods, *(f"--jobs={jobs}" for jobs in self.args.yardstick_jobs))
        seconds = sum(result["seconds"] for result in results)
        memory = [f"{each.private_bytes / 1e6:.0f}" for each in (ours, theirs)]
        return [f"{ours.seconds:.1f}", f"{seconds:.1f}", f"{seconds / ours.seconds:.1f}×", *memory]

    def slides(self) -> None:
        """24 bags of about 10,000 × 512, two folds, four slots."""
        with self.cohort(24, 10_000) as work:
            self.race(work, SLIDE_EPOCHS)

    def slots(self) -> None:
        """16 bags of about 10,000 × 512, two folds, 16 slots."""
        with self.cohort(16, 10_000) as work:
            self.race(replace(work, slots=16), {"slot-mil": 20, "submix": 25})

    def narrow(self) -> None:
        """16 bags of about 10,000 × 192, two folds, four slots."""
        with self.cohort(16, 10_000, 192) as work:
            self.race(work, NARROW_EPOCHS)

    def wide(self) -> None:
        """16 bags of about 10,000 × 1,536 behind a stem of 512, two folds, four slots."""
        with self.cohort(16, 10_000, 1536) as work:
            self.race(work, WIDE_EPOCHS)

    @contextmanager
    def small_cohort(self) -> Iterator[Work]:
        with self.cohort(958, 45, 192) as work:
            features, labels = self.args.small or (work.features, work.labels)
            yield replace(work, features=features, labels=labels, folds=4, slots=16, subsample=0.1)

    def small(self) -> None:
        """Small bags (958 of about 45 × 192, unless --small gives others), four folds, 16 slots."""
        with self.small_cohort() as work:
            self.race(work, SMALL_EPOCHS)

    def others(self) -> None:
        """The methods beyond Table 4: on 16 bags of about 10,000 × 512 with two folds, then on the small bags."""
        with self.cohort(16, 10_000) as work:
            self.race(work, OTHER_SLIDE_EPOCHS)
        print()
        with self.small_cohort() as work:
            self.race(work, OTHER_SMALL_EPOCHS)

    def batches(self) -> None:
        """Training bags a second on one core, and test AUC after 30 epochs, on the small bags: whole, and 16 patches of each."""
        heading("Method", "Patches", *(f"Batch of {size}" for size in (1, 8, 32)))
        with self.small_cohort() as work:
            for method in ("abmil", "slot-mil"):
                for patches, subsample in [("all", "false"), ("16", "{count: 16}")]:
                    cells = []
                    for size in (1, 8, 32):
                        settings = [f"train.batch_size={size}", f"augment.subsample={subsample}", "timing=true"]
                        _, (summary,) = milbench(
                            replace(work, epochs=30), [method], *(f"--set={each}" for each in settings)
                        )
                        bags = sum(
                            (each["fold"], each["role"]) == ("0", "train")
                            for each in read_table(results_of(work) / "splits.csv")
                        )
                        cells.append(f"{bags / float(summary['train_s']):,.0f}; {float(summary['auc_mean']):.3f}")
                    row(ROWS[method][0], patches, *cells)

    def precision(self) -> None:
        """Test AUC on those small bags: two folds, three seeds, four epochs. A move is the mean gap between two runs of a fold."""
        heading("Method", "AUC, fp32", "AUC, bf16", "Move with precision", "Move with seed")
        with self.small_cohort() as work:
            for method in ("abmil", "transmil", "ilra", "slot-mil"):
                aucs = np.full((2, 2, 3), np.nan)
                for place, name in enumerate(("fp32", "bf16")):
                    milbench(replace(work, folds=2, seeds=3, epochs=4, precision=name), [method])
                    for run in read_table(results_of(work) / "runs.csv"):
                        aucs[place, int(run["fold"]), int(run["seed"])] = float(run["auc"])
                full, rounded = aucs
                moves = [abs(full - other).mean() for other in (rounded, np.roll(full, 1, axis=1))]
                row(ROWS[method][0], *(f"{figure:.4f}" for figure in (full.mean(), rounded.mean(), *moves)))

    def table(self) -> None:
        """All of Table 4 as one command, on bags of about 10,000 × 512, with one variant a row."""
        size = GPU_TABLE if self.args.device == "cuda" else {"slides": 16, "folds": 2, "epochs": 3}
        heading(
            "Precision", *map(str.capitalize, size), "milbench s", "Yardstick s", "Ratio", "milbench MB", "Yardstick MB"
        )
        with self.cohort(size["slides"], 10_000) as work:
            for name in self.args.precisions:
                sized = replace(work, folds=size["folds"], epochs=size["epochs"], precision=name)
                row(name, *size.values(), *self.pair(sized, self.table4))

    def inference(self) -> None:
        """Milliseconds to predict a bag of about 10,000 × 512 on one thread: whole, and from 100 subsamples of 20%."""
        heading(
            "Model", *(f"{how}, {column}" for how in ("Whole", "MC") for column in ("milbench", "yardstick", "ratio"))
        )
        with self.cohort(8, 10_000) as work:
            for method in ("abmil", "dsmil", "slot-mil"):
                ours = []
                for samples in (0, 100):
                    flags = ["--set=timing=true", "--set=inference.subsample=0.2", f"--set=inference.mc={samples}"]
                    _, (summary,) = milbench(replace(work, epochs=1), [method], *flags, "--threads=1")
                    ours.append(float(summary["infer_s"]))
                splits = read_table(results_of(work) / "splits.csv")
                files = [
                    work.features / f"{each['slide_id']}.h5"
                    for each in splits
                    if (each["fold"], each["role"]) == ("0", "test")
                ]
                flags = ["--samples=100", "--subsample=0.2", f"--device={work.device}"]
                theirs = map(
                    float, measure([sys.executable, ROOT / "benches/infer.py", method, *files, *flags]).output.split()
                )
                each = 1000 / len(files)
                cells = [
                    (f"{a * each:.1f}", f"{b * each:.1f}", f"{b / a:.1f}×") for a, b in zip(ours, theirs, strict=True)
                ]
                row(ROWS[method][0], *cells[0], *cells[1])

    def startup(self) -> None:
        """The fastest of five."""
        heading("Command", "Seconds")
        row("`milbench --version`", f"{min(measure([PROGRAM, '--version']).seconds for _ in range(5)):.2f}")
        with self.cohort(16, 10) as work:
            seconds = min(milbench(replace(work, epochs=1), ["mean"])[0].seconds for _ in range(5))
            row("`milbench run`: one epoch of mean pooling on 16 tiny bags, with its table and plots", f"{seconds:.2f}")
        seconds = min(measure([sys.executable, ROOT / "benches/pytorch/run.py", "--help"]).seconds for _ in range(5))
        row("The yardstick's `--help`", f"{seconds:.2f}")

    def scaling(self) -> None:
        """The same number of patches is trained on in each row of a pair, so linear growth gives equal times."""
        on_large_bags, on_many = {"abmil": 10, "transmil": 1, "ilra": 2, "slot-mil": 15}, {"abmil": 4, "slot-mil": 5}
        heading("Seconds", *(ROWS[method][0] for method in on_large_bags))
        # Testing does not repeat with the epochs, so there is as little of it as can be.
        flags = ["--set=train.best_epochs=1", TWO_TEST_SLIDES]
        for slides, patches, repeats, epochs in [
            (8, 10_000, 10, on_large_bags),
            (8, 100_000, 1, on_large_bags),
            (100, 1000, 10, on_many),
            (1000, 1000, 1, on_many),
        ]:
            with self.cohort(slides, patches) as work:
                cells = dict.fromkeys(on_large_bags, "")
                for method, count in epochs.items():
                    cells[method] = (
                        f"{milbench(replace(work, epochs=repeats * count), [method], *flags)[0].seconds:.1f}"
                    )
                row(f"{slides:,} bags of {patches:,}, {repeats}× the epochs", *cells.values())

    def memory(self) -> None:
        """Slot-MIL with 16 slots, one job, when one of its training bags is 400,000 × 512."""
        heading("Seconds", "Private MB", "MB with mapped features and libraries")
        with self.cohort(8, 1000) as work:
            with h5py.File(work.features / "slide_0002.h5", "w") as file:
                file["features"] = np.random.default_rng(0).random((400_000, 512), dtype=np.float32)
            ours, _ = milbench(replace(work, epochs=5, slots=16), ["slot-mil"], "--jobs=1", TWO_TEST_SLIDES)
            row(f"{ours.seconds:.1f}", f"{ours.private_bytes / 1e6:.0f}", f"{ours.resident_bytes / 1e6:.0f}")

    def statistics(self) -> None:
        """`milbench report` for ten methods on 1,000 test slides: five folds, ten epochs a run, 10,000 resamples."""
        heading("Test set", "Seeds", "Seconds")
        with self.cohort(1100, 2, 8) as work:
            spec, out = work.store.with_name("ten.yaml"), work.store.with_name("out")
            grid = f"grid: {{train.lr: {[step / 1000 for step in range(1, 11)]}}}"
            spec.write_text(f"train: {{epochs: 10}}\nmethods: [{{model: mean, {grid}}}]")
            fixed = f"--set=split.test.case_id=[{', '.join(f'case_{case:04}' for case in range(1000))}]"
            fewer = f"--set=exclude=[{', '.join(f'case_{case:04}' for case in range(1000, 1100))}]"
            for name, flag, seeds in [("Rotating", fewer, 1), ("Fixed", fixed, 1), ("Fixed", fixed, 5)]:
                flags = ["--set=split.folds=5", flag, f"--set=seeds={list(range(seeds))}", "--out", out, "--name=b"]
                measure([PROGRAM, "run", spec, "--features", work.features, "--labels", work.labels, *flags])
                row(name, seeds, f"{measure([PROGRAM, 'report', out / 'results/ten/b']).seconds:.1f}")

    def prediction(self) -> None:
        """Seconds for `milbench predict` on one new slide of 10,000 × 512, with four folds. The fastest of three."""
        heading("Method", "Ten epochs a fold", "`--epochs 1`")
        with self.cohort(16, 20) as work, self.cohort(1, 10_000) as new:
            milbench(replace(work, folds=4, epochs=10), self.table4)
            command = [PROGRAM, "predict", results_of(work), "--features", new.features / "slide_0000.h5"]
            command += ["--output", new.store.with_suffix(".csv"), "--device", work.device]
            for name in (ROWS[method][0] for method in self.table4):
                commands = [[*command, "--method", name, f"--epochs={epochs}"] for epochs in (10, 1)]
                row(name, *(f"{min(measure(each).seconds for _ in range(3)):.2f}" for each in commands))

    def extraction(self) -> None:
        """`milbench extract` beside openslide-python, timm and a DataLoader, on a synthetic JPEG slide at 20×."""
        heading("Encoder", "Tiles", "milbench, tiles/s", "timm, tiles/s", "Ratio", "Least cosine", "milbench MB")
        for encoder, side in [("resnet18", 12_000), ("resnet50", 7_000)]:
            with tempfile.TemporaryDirectory() as name:
                slide, out = Path(name) / "slide.svs", Path(name) / "features"
                write_slide(slide, side, mpp=0.5, tissue=1)
                command = [PROGRAM, "extract", slide, "--encoder", encoder, "--device", self.args.device]
                measure([*command, "--output", out / "warm", "--level=2", "--tissue=none"])
                ours = measure([*command, "--output", out])
                script = [
                    sys.executable,
                    ROOT / "benches/extract.py",
                    slide,
                    out / "slide.h5",
                    encoder,
                    self.args.device,
                ]
                tiles, seconds, cosine = map(float, measure(script).output.split())
                rates = [f"{tiles / ours.seconds:.0f}", f"{tiles / seconds:.0f}", f"{seconds / ours.seconds:.1f}×"]
                row(encoder, f"{tiles:,.0f}", *rates, f"{cosine:.8f}", f"{ours.resident_bytes / 1e6:.0f}")

    def huge(self) -> None:
        """A synthetic slide of 100,000 × 100,000 pixels at 40×, a quarter of it tissue."""
        heading("Command", "Tiles", "Seconds", "MB with mapped files")
        with self.cohort(16, 20) as work:
            slides, found, full = (work.store.with_name(name) for name in ("slides", "found", "full"))
            write_slide(slides / "huge.svs", 100_000, mpp=0.25, tissue=0.25)
            extracted = measure([PROGRAM, "extract", slides, "--encoder=resnet18", "--output", found])
            with h5py.File(found / "huge.h5") as file:
                tiles = len(file["coords"])
            row("`extract`", f"{tiles:,}", f"{extracted.seconds:.1f}", f"{extracted.resident_bytes / 1e6:.0f}")
            full.mkdir()
            with h5py.File(full / "huge.h5", "w") as file:
                file["coords"] = 224 * np.indices((446, 446)).reshape(2, -1).T
                file["features"] = np.random.default_rng(0).random((446 * 446, 512), dtype=np.float32)
            milbench(replace(work, epochs=1, slots=16), ["abmil", "slot-mil", "transmil"])
            for features, count in [(found, tiles), (full, 446 * 446)]:
                for method in ("ABMIL", "Slot-MIL", "TransMIL"):
                    flags = ["--features", features, "--slides", slides, "--output", work.store / "maps"]
                    drawn = measure([PROGRAM, "heatmap", results_of(work), "--method", method, *flags])
                    row(
                        f"`heatmap`, {method}",
                        f"{count:,}",
                        f"{drawn.seconds:.1f}",
                        f"{drawn.resident_bytes / 1e6:.0f}",
                    )

    def conversion(self) -> None:
        """From each layout to the feature store."""
        print(measure([sys.executable, ROOT / "benches/convert.py"]).output, end="")


PARTS: dict[str, Callable[[Suite], None]] = {
    part.__name__: part
    for part in (
        Suite.table, Suite.slides, Suite.slots, Suite.narrow, Suite.wide, Suite.small, Suite.others, Suite.batches,
        Suite.precision, Suite.inference, Suite.startup, Suite.scaling, Suite.memory, Suite.conversion,
        Suite.statistics, Suite.prediction, Suite.extraction, Suite.huge,
    )
}  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of {', '.join(PARTS)} [default: all]")
    parser.add_argument("--methods", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--precisions", nargs="+", choices=["fp32", "bf16"], default=["fp32", "bf16"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--yardstick-jobs", nargs=1, type=int, default=[], help="its folds at once [default: one a core]"
    )
    parser.add_argument(
        "--small", nargs=2, type=Path, metavar=("FEATURES", "LABELS"), help="a real cohort of small bags"
    )
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    for name in args.parts or PARTS:
        print(f"## {name}\n\n{PARTS[name].__doc__}\n", flush=True)
        PARTS[name](Suite(args))
        print()


if __name__ == "__main__":
    main()

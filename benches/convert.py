"""Times the conversion of each feature layout beside a Python loop and `cp`, on synthetic bags of 10,000 patches.

Needs numpy, torch, h5py and pandas. Prints a Markdown table of the fastest times, from a warm page cache.
"""

import argparse
import os
import pickle
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import torch
from contestants import PROGRAM

PATCHES = 10_000

Bags = Iterator[tuple[str, np.ndarray]]


@dataclass
class Layout:
    write: Callable[[Path, Bags], None]
    read: Callable[[Path], Bags]
    dim: int = 512
    share: float = 1.0  # of --slides


def per_slide(suffix: str, write: Callable[[Path, np.ndarray], object], read: Callable[[Path], np.ndarray]) -> Layout:
    def write_all(folder: Path, bags: Bags) -> None:
        for name, bag in bags:
            write(folder / f"{name}{suffix}", bag)

    return Layout(write_all, lambda folder: ((path.stem, read(path)) for path in folder.iterdir()))


def h5(key: str, dtype: str, chunk_rows: int | None) -> Layout:
    def write(path: Path, bag: np.ndarray) -> None:
        with h5py.File(path, "w") as file:
            for name, data in ((key, bag.astype(dtype)), ("coords", np.zeros((len(bag), 2), "i8"))):
                width = data.shape[1]
                growable = {"chunks": (chunk_rows, width), "maxshape": (None, width)} if chunk_rows else {}
                file.create_dataset(name, data=data, **growable)

    def read(path: Path) -> np.ndarray:
        with h5py.File(path) as file:
            features, _ = file[key][:], file["coords"][:]
        return features

    return per_slide(".h5", write, read)


def acmil() -> Layout:
    def write(folder: Path, bags: Bags) -> None:
        with h5py.File(folder / "all.h5", "w") as file:
            for name, bag in bags:
                file[f"{name}/feat"] = bag.astype("f2")

    def read(folder: Path) -> Bags:
        with h5py.File(folder / "all.h5") as file:
            yield from ((name, group["feat"][:]) for name, group in file.items())

    return Layout(write, read)


def dtfd(protocol: int) -> Layout:
    def patches(name: str, bag: np.ndarray) -> list[dict[str, object]]:
        return [{"feature": row, "file_name": f"{name}_{i}_0_{i}_0_WW_1_HH_1.jpg"} for i, row in enumerate(bag)]

    def write(folder: Path, bags: Bags) -> None:
        with open(folder / "mDATA_train.pkl", "wb") as file:
            pickle.dump({name: patches(name, bag) for name, bag in bags}, file, protocol)

    def read(folder: Path) -> Bags:
        with open(folder / "mDATA_train.pkl", "rb") as file:
            slides = pickle.load(file)
        return ((name, np.stack([patch["feature"] for patch in patches])) for name, patches in slides.items())

    return Layout(write, read, dim=1024, share=0.5)


def layouts() -> dict[str, Layout]:
    def pt(dtype: torch.dtype) -> Layout:
        return per_slide(
            ".pt",
            lambda path, bag: torch.save(torch.from_numpy(bag).to(dtype), path),
            lambda path: torch.load(path).float().numpy(),
        )

    csv = per_slide(
        ".csv",
        lambda path, bag: pd.DataFrame(bag).to_csv(path, index=False, float_format="%.4f"),
        lambda path: pd.read_csv(path).to_numpy(),
    )
    csv.share = 0.15
    return {
        "npy": per_slide(".npy", np.save, np.load),
        "pt": pt(torch.float32),
        "pt-f16": pt(torch.float16),
        "clam-h5": h5("features", "f4", 32),
        "trident-h5": h5("features", "f4", 1),
        "stamp-h5": h5("feats", "f2", None),
        "acmil-h5": acmil(),
        "dsmil-csv": csv,
        "dtfd-pkl": dtfd(4),
    }


def fastest(work: Callable[[], object], output: Path, repeats: int) -> float:
    """Back to back, because a virtual machine is slow to hand out memory that it has not used lately."""
    os.sync()
    times = []
    for _ in range(repeats):
        output.mkdir()
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
        shutil.rmtree(output)
    return min(times)


def measure(layout: Layout, slides: int, repeats: int, folder: Path) -> str:
    features, labels, output = folder / "features", folder / "labels.csv", folder / "output"
    features.mkdir()
    rng, names = np.random.default_rng(0), [f"s{i}" for i in range(round(slides * layout.share))]
    layout.write(features, ((name, rng.random((PATCHES, layout.dim), "f4")) for name in names))
    labels.write_text("slide_id,label\n" + "".join(f"{name},{i % 2}\n" for i, name in enumerate(names)))

    def python() -> None:
        for name, bag in layout.read(features):
            np.save(output / name, np.ascontiguousarray(bag, "f4"))

    check = [str(PROGRAM), "check", f"--features={features}", f"--labels={labels}", f"--store={output}"]
    works: list[Callable[[], object]] = [
        lambda: subprocess.run(check, check=True, capture_output=True),
        python,
        lambda: subprocess.run(["cp", "-r", "--reflink=never", features, output], check=True),
    ]
    ours, loop, copy = (fastest(work, output, repeats) for work in works)
    size = sum(path.stat().st_size for path in features.iterdir()) / 1e9
    return f"{size:.1f} | {ours:.2f} | {loop:.2f} | {loop / ours:.1f}× | {copy:.2f} | {ours / copy:.1f}×"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", help="default: all")
    parser.add_argument("--slides", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print("| Layout | GB | milbench s | Python s | Speed-up | cp s | Time over cp's |\n|---|--:|--:|--:|--:|--:|--:|")
    for name in args.layouts or layouts():
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {name} | {measure(layouts()[name], args.slides, args.repeats, Path(folder))} |", flush=True)


if __name__ == "__main__":
    main()

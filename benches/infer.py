"""Prints the seconds that a yardstick model takes to predict some slides: whole, and as the mean of subsamples."""

import argparse
import importlib
import sys
import time
from pathlib import Path

import h5py
import torch

sys.path.append(str(Path(__file__).parent / "pytorch"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method")
    parser.add_argument("files", nargs="+", type=Path, help=".h5 bags")
    parser.add_argument("--samples", type=int, required=True)
    parser.add_argument("--subsample", type=float, required=True)
    parser.add_argument("--device", required=True)
    args = parser.parse_args()

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    bags = [torch.from_numpy(h5py.File(path)["features"][:]).to(args.device) for path in args.files]
    model = importlib.import_module("models").build(args.method, bags[0].shape[1], 512, 2, 4).to(args.device).eval()

    def subsample(bag: torch.Tensor) -> torch.Tensor:
        return bag[torch.randperm(len(bag), device=bag.device)[: int(args.subsample * len(bag))].sort().values]

    model(bags[0]).cpu()
    whole = iter(bags)
    sampled = (subsample(bag) for bag in bags for _ in range(args.samples))
    for inputs in (whole, sampled):
        start = time.perf_counter()
        torch.stack([model(bag) for bag in inputs]).softmax(-1).cpu()
        print(time.perf_counter() - start)


if __name__ == "__main__":
    main()

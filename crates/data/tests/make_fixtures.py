"""Writes the files in fixtures/ with real PyTorch, NumPy and h5py. Run it again only to add a case."""

import datetime
import itertools
from pathlib import Path

import h5py
import numpy as np
import torch

FOLDER = Path(__file__).parent / "fixtures"
BAG = (np.arange(70 * 3).reshape(70, 3) - 100) / 4  # exact in every floating-point type
LAYOUTS = {
    "contiguous": {},
    "chunked": {"chunks": (32, 3)},
    "rows": {"chunks": (1, 3), "maxshape": (None, 3)},
    "gzip": {"chunks": (32, 2), "compression": "gzip", "shuffle": True},
    "lzf": {"chunks": (32, 3), "compression": "lzf"},
}


def good(name):
    return FOLDER / "good" / name


def bad(name):
    return FOLDER / "bad" / name


def write_h5(path, libver="earliest", **datasets):
    with h5py.File(path, "w", libver=libver) as file:
        for name, options in datasets.items():
            file.create_dataset(name, **options)


for kind in ("good", "bad"):
    (FOLDER / kind).mkdir(parents=True, exist_ok=True)

tensor = torch.tensor(BAG).float()
for dtype in ("float16", "bfloat16", "float32", "float64"):
    torch.save(tensor.to(getattr(torch, dtype)), good(f"{dtype}.pt"))
torch.save(tensor.T.contiguous().T, good("transposed.pt"))
torch.save(torch.nn.functional.pad(tensor, (1, 2, 3, 4))[3:-4, 1:-2], good("window.pt"))
torch.save(tensor[None], good("leading-axis.pt"), pickle_protocol=4)
torch.save(torch.nn.Parameter(tensor), good("parameter.pt"))
torch.save({"coords": torch.zeros(70, 2).long(), "features": tensor, "names": ["a", 1.5, None]}, good("dict.pt"))

for dtype in ("<f2", "<f4", "<f8"):
    np.save(good(f"{dtype[1:]}.npy"), BAG.astype(dtype))
np.save(good("big-endian.npy"), BAG.astype(">f4"))
np.save(good("fortran.npy"), np.asfortranarray(BAG, "f4"))

for (layout, options), dtype in itertools.product(LAYOUTS.items(), ("f2", "f4", "f8")):
    write_h5(good(f"{layout}-{dtype}.h5"), features={"data": BAG.astype(dtype), **options})
for layout, options in LAYOUTS.items():
    write_h5(good(f"{layout}-latest.h5"), "latest", features={"data": BAG.astype("f4"), **options})
write_h5(good("feats.h5"), feats={"data": BAG[None].astype(">f4")}, coords={"data": np.zeros((70, 2))})
with h5py.File(good("appended.h5"), "w") as file:
    features = file.create_dataset("features", (0, 3), "f4", chunks=(32, 3), maxshape=(None, 3))
    for batch in np.split(BAG, [20, 50]):
        features.resize(len(features) + len(batch), 0)
        features[-len(batch) :] = batch

torch.save({"features": datetime.date(2000, 1, 1)}, bad("object.pt"))
torch.save(tensor, bad("legacy.pt"), _use_new_zipfile_serialization=False)
torch.save(tensor.long(), bad("integers.pt"))
torch.save(torch.zeros(1, 3).expand(10**8, 3), bad("expanded.pt"))
torch.save(torch.zeros(0, 3), bad("empty.pt"))
np.save(bad("vector.npy"), BAG[0])
np.save(bad("object.npy"), np.array([[{}, {}]]), allow_pickle=True)
np.save(bad("overflow.npy"), np.array([[1, 2], [1e300, 4]]))
write_h5(bad("nan.h5"), features={"data": np.where(np.isin(BAG, [0, 1]), np.nan, BAG)})
write_h5(bad("coords.h5"), coords={"data": np.zeros((70, 2))})
write_h5(bad("huge.h5"), features={"shape": (10**9, 512), "dtype": "f4", "chunks": (1, 512)})

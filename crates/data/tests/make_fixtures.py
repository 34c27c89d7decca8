"""Writes the files in fixtures/ with real PyTorch, NumPy, h5py and pandas. Run it again only to add a case."""

import datetime
import itertools
import pickle
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import safetensors.torch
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
torch.save({"coords": torch.zeros(70, 2), "features": tensor}, good("legacy.pt"), _use_new_zipfile_serialization=False)
torch.save((tensor, torch.zeros(70, 2).long()), good("pair.pt"))
torch.save(list(tensor.split(32)), good("batches.pt"))
torch.save(np.asfortranarray(BAG), good("ndarray.pt"))
for protocol in (2, 3, 4, 5):
    patches = [{"feature": row, "file_name": f"patch{i}.jpg"} for i, row in enumerate(BAG.astype("f4"))]
    good(f"patches-{protocol}.pkl").write_bytes(pickle.dumps(patches, protocol))
lists = {"names": ["a"], "others": ["b"], "features": BAG.astype("f2"), "more": []}
good("lists.pkl").write_bytes(pickle.dumps(lists))
good("tensor.pkl").write_bytes(pickle.dumps(tensor))
for dtype in ("float16", "bfloat16", "float64"):
    safetensors.torch.save_file({"anything": tensor.to(getattr(torch, dtype))}, good(f"{dtype}.safetensors"))

frame = pd.DataFrame(BAG)
frame.to_csv(good("dsmil.csv"), index=False, float_format="%.4f")
frame.to_csv(good("indexed.csv"), encoding="utf-8-sig", lineterminator="\r\n", sep=";")
frame.rename_axis("Unnamed: 0").reset_index().to_csv(good("saved-twice.csv"))
frame.add_prefix("f").assign(x=0, y=1).to_csv(good("named.csv"), index=False)
np.savetxt(good("savetxt.csv"), BAG, delimiter=", ")

np.savez(good("unnamed.npz"), BAG)
np.savez_compressed(good("compressed.npz"), feats=BAG.astype("f2"), names=np.array(["a"]))
np.save(good("bfloat16.npy"), BAG.astype(ml_dtypes.bfloat16))
for dtype in ("<f2", "<f4", "<f8"):
    np.save(good(f"{dtype[1:]}.npy"), BAG.astype(dtype))
np.save(good("big-endian.npy"), BAG.astype(">f4"))
np.save(good("fortran.npy"), np.asfortranarray(BAG, "f4"))

for (layout, options), dtype in itertools.product(LAYOUTS.items(), ("f2", "f4", "f8")):
    write_h5(good(f"{layout}-{dtype}.h5"), features={"data": BAG.astype(dtype), **options})
for layout, options in LAYOUTS.items():
    write_h5(good(f"{layout}-latest.h5"), "latest", features={"data": BAG.astype("f4"), **options})
write_h5(good("big-endian-f2.h5"), features={"data": BAG.astype(">f2")})
write_h5(good("feats.h5"), feats={"data": BAG[None].astype(">f4")}, coords={"data": np.zeros((70, 2))})
with h5py.File(good("appended.h5"), "w") as file:
    features = file.create_dataset("features", (0, 3), "f4", chunks=(32, 3), maxshape=(None, 3))
    for batch in np.split(BAG, [20, 50]):
        features.resize(len(features) + len(batch), 0)
        features[-len(batch) :] = batch

torch.save({"features": datetime.date(2000, 1, 1)}, bad("object.pt"))
torch.save(tensor.long(), bad("integers.pt"))
torch.save(torch.zeros(1, 3).expand(10**8, 3), bad("expanded.pt"))
torch.save(torch.zeros(0, 3), bad("empty.pt"))
np.save(bad("vector.npy"), BAG[0])
np.save(bad("object.npy"), np.array([[{}, {}]]), allow_pickle=True)
np.save(bad("overflow.npy"), np.array([[1, 2], [1e300, 4]]))
write_h5(bad("nan.h5"), features={"data": np.where(np.isin(BAG, [0, 1]), np.nan, BAG)})
write_h5(bad("coords.h5"), coords={"data": np.zeros((70, 2))})
write_h5(bad("huge.h5"), features={"shape": (10**9, 512), "dtype": "f4", "chunks": (1, 512)})
write_h5(bad("empty.h5"), features={"data": np.zeros(0, "f4")}, coords={"data": np.zeros(0)})
write_h5(bad("interrupted.h5"), features={"data": BAG}, coords={"data": np.zeros((64, 2))})
write_h5(bad("misnamed.h5"), vectors={"data": np.zeros((5, 16))}, coords={"data": np.zeros((5, 2))})
frame[:0].to_csv(bad("header.csv"), index=False)
frame.assign(label=1).to_csv(bad("label.csv"), index=False)
frame.where(frame != 0).to_csv(bad("gap.csv"), index=False)
bad("titan.pkl").write_bytes(pickle.dumps({"filenames": ["a"] * 70, "embeddings": BAG}))
bad("frame.pkl").write_bytes(pickle.dumps(frame))
torch.save((tensor, tensor.mean(0)), bad("with-mean.pt"))
frame.set_axis(["area", "density", "target"], axis=1).to_csv(bad("target.csv"), index=False)

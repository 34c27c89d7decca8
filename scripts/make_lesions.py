"""Writes the built-in cohort `synthetic-lesions`. Run: scripts/yardstick.sh scripts/make_lesions.py

A slide is a blob of tiles with 16 random features. In a tumour slide, those inside an outline are shifted.
"""

import json
from pathlib import Path

import h5py
import numpy as np

SLIDES, GRID, TILE, DIM = 40, (24, 18), 256, 16
folder = Path(__file__).resolve().parent.parent / "experiments/datasets/synthetic-lesions"
rng = np.random.default_rng(0)
centres = np.stack(np.meshgrid(*map(np.arange, GRID)), -1).reshape(-1, 2) + 0.5


def blob(centre: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which tiles lie in a wavy ellipse, and its outline in pixels."""
    phases = rng.uniform(0, 2 * np.pi, 2)

    def reach(angle: np.ndarray) -> np.ndarray:
        return 1 + 0.14 * np.sin(2 * angle + phases[0]) + 0.1 * np.sin(3 * angle + phases[1])

    offsets, angles = (centres - centre) / radii, np.linspace(0, 2 * np.pi, 49)
    outline = centre + radii * reach(angles)[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
    return np.hypot(*offsets.T) < reach(np.arctan2(offsets[:, 1], offsets[:, 0])), np.round(TILE * outline).astype(int)


(folder / "annotations").mkdir(parents=True, exist_ok=True)
shift, rows = 2 * rng.standard_normal(DIM), ["slide_id,label"]
with h5py.File(folder / "features.h5", "w") as file:
    for slide in range(SLIDES):
        name, middle = f"synthetic_{slide:02}", np.array(GRID) / 2
        tissue, _ = blob(middle, middle * rng.uniform(0.65, 0.8, 2))
        features = rng.standard_normal((len(centres), DIM))
        if slide % 2:
            lesion, outline = blob(middle * rng.uniform(0.7, 1.3, 2), rng.uniform(1.3, 3, 2))
            features[lesion] += shift
            shape = {"type": "Polygon", "coordinates": [outline.tolist()]}
            feature = {"type": "Feature", "geometry": shape, "properties": {"classification": {"name": "Tumor"}}}
            (folder / f"annotations/{name}.geojson").write_text(json.dumps(feature) + "\n")
        file[f"{name}/features"] = features[tissue].astype(np.float16)
        file[f"{name}/coords"] = (TILE * (centres[tissue] - 0.5)).astype(np.int16)
        file[f"{name}/coords"].attrs["patch_size_level0"] = TILE
        rows.append(f"{name},{'tumor' if slide % 2 else 'normal'}")
(folder / "labels.csv").write_text("\n".join(rows) + "\n")

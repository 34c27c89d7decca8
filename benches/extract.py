"""The yardstick for extraction: openslide-python, timm and a DataLoader, on the tiles of one of our feature files.

Arguments: SLIDE FEATURES.h5 ENCODER DEVICE. Prints the tiles, the seconds without starting up and finding tissue, and the
least cosine with our features. The seconds are the better of two layouts of memory.
"""

import os
import sys
import time

import h5py
import openslide
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import Compose, Normalize, ToTensor


class Tiles(Dataset):
    def __init__(self, path: str, coords: h5py.Dataset) -> None:
        self.slide, self.corners = openslide.OpenSlide(path), coords[:].tolist()
        self.level, self.side = int(coords.attrs["patch_level"]), int(coords.attrs["patch_size"])
        self.prepare = Compose([ToTensor(), Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))])

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, index: int) -> torch.Tensor:
        tile = self.slide.read_region(self.corners[index], self.level, (self.side,) * 2)
        if tile.getpixel((self.side - 1,) * 2)[3] == 0:  # past the slide's edge, which milbench pads with white
            tile = Image.alpha_composite(Image.new("RGBA", tile.size, "white"), tile)
        return self.prepare(tile.convert("RGB"))


slide, features, encoder, device = sys.argv[1:]
torch.backends.cudnn.allow_tf32 = False
last_stage = 4 if encoder == "resnet18" else 3
model = timm.create_model(f"{encoder}.a1_in1k", pretrained=True, features_only=True, out_indices=[last_stage]).eval()
file, seconds, cores = h5py.File(features), [], len(os.sched_getaffinity(0))
tiles, on_gpu = Tiles(slide, file["coords"]), device == "cuda"
for layout in (torch.contiguous_format, torch.channels_last):
    model, start = model.to(device, memory_format=layout), time.perf_counter()
    loader = DataLoader(
        tiles, 128 if on_gpu else 8, num_workers=cores if on_gpu else max(1, cores // 4), pin_memory=on_gpu
    )
    with torch.inference_mode():
        theirs = torch.cat([model(batch.to(device, memory_format=layout))[0].mean((2, 3)) for batch in loader]).cpu()
    seconds.append(time.perf_counter() - start)
cosines = torch.cosine_similarity(theirs.double(), torch.from_numpy(file["features"][:]).double())
print(len(tiles), min(seconds), cosines.min().item())

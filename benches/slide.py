"""Writes a synthetic slide in Aperio's layout: a pyramid of JPEG tiles. The tiles repeat, so any size is a small file."""

import io
import struct
from pathlib import Path

import numpy as np
from PIL import Image

TILE, KINDS = 256, 31


def jpeg(seed: int, is_tissue: bool) -> bytes:
    """Purple blots on pink, about as costly to decode as stained tissue; or glass."""
    rng = np.random.default_rng(seed)
    blots = np.asarray(Image.fromarray(rng.integers(256, size=(40, 40), dtype=np.uint8)).resize((TILE, TILE))) / 255
    colour = [235, 160, 205] - blots[..., None] ** 2 * [150, 120, 70] if is_tissue else np.full((TILE, TILE, 3), 243)
    pixels, file = colour + rng.normal(0, 6 if is_tissue else 1, colour.shape), io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=80)
    return file.getvalue()


def write_slide(path: Path, side: int, mpp: float, tissue: float) -> None:
    """`tissue` is the share of the slide that a square of it in the middle takes."""
    data = bytearray(b"II*\0\0\0\0\0")

    def store(content: bytes) -> int:
        data.extend(bytes(len(data) % 2) + content)
        return len(data) - len(content)

    tiles = np.array([(store(each), len(each)) for each in (jpeg(kind, kind > 0) for kind in range(KINDS + 1))], "<u4")
    description, link = f"Aperio synthetic|MPP = {mpp}\0".encode(), 4
    for size in (side, side // 4, side // 16, side // 32):
        count = -(-size // TILE)
        inside = abs((np.arange(count) + 0.5) / count - 0.5) <= tissue**0.5 / 2
        kinds = ((1 + np.arange(count * count) % KINDS) * np.outer(inside, inside).ravel()).astype(int)
        offsets, lengths = (
            store(tiles[kinds, part].tobytes()) if count > 1 else tiles[kinds[0], part] for part in (0, 1)
        )
        # Each entry's tag, type, count and value.
        entries = [
            (256, 4, 1, size),
            (257, 4, 1, size),
            (258, 3, 3, store(struct.pack("<3H", 8, 8, 8))),
            (259, 3, 1, 7),
        ]
        entries += [(262, 3, 1, 6), (270, 2, len(description), store(description)), (277, 3, 1, 3), (284, 3, 1, 1)]
        entries += [(322, 3, 1, TILE), (323, 3, 1, TILE), (324, 4, count**2, offsets), (325, 4, count**2, lengths)]
        packed = b"".join(struct.pack("<HHII", *entry) for entry in entries)
        struct.pack_into("<I", data, link, store(struct.pack("<H", len(entries)) + packed + bytes(4)))
        link = len(data) - 4
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data)

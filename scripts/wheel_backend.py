"""maturin, with the libtorch to build against fetched first. pip calls this; see pyproject.toml."""

import os
import subprocess
from pathlib import Path
from typing import Any

import maturin
from maturin import build_sdist

__all__ = ["build_sdist", "build_wheel"]


def build_wheel(*args: Any, **options: Any) -> str:
    # CUDA is loaded when the program runs, so the smaller download will do.
    fetching = {"MILBENCH_TORCH": "cpu"} | dict(os.environ)
    libtorch = subprocess.check_output([Path(__file__).with_name("libtorch.sh")], env=fetching, text=True).strip()
    os.environ.update(LIBTORCH=libtorch, MILBENCH_WHEEL="1")
    return maturin.build_wheel(*args, **options)

"""Vector width and register tiles for the CPU that numba compiles for."""

import os
from typing import NamedTuple

from llvmlite import binding
from numba.core import config


class Shape(NamedTuple):
    lanes: int  # float64 values in a vector register
    fast: int  # a float64 tile holds STRIP x fast sums
    exact: int  # a double-double tile holds STRIP x exact pairs of sums
    outer: int  # an outer-product tile holds three vectors of sums for each of this many columns


SHAPES = {
    "avx512": Shape(lanes=8, fast=6, exact=2, outer=8),  # 32 registers
    "avx2": Shape(lanes=4, fast=3, exact=1, outer=4),  # 16 registers
    "neon": Shape(lanes=2, fast=6, exact=2, outer=8),  # 32 registers
}


_IS_X86 = binding.get_process_triple().startswith("x86")
_FEATURES = getattr(config, "CPU_FEATURES", None)
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten() if _IS_X86 else ""

HAS_FMA = not _IS_X86 or "+fma" in _FEATURES.split(",")
_OWN = "neon" if not _IS_X86 else "avx512" if "+avx512f" in _FEATURES else "avx2"

# LLVM splits or widens vectors as needed, so any shape runs correctly on any CPU.
NAME = os.environ.get("FASTLIN_TILE") or _OWN
if NAME not in SHAPES:
    raise ValueError(f"FASTLIN_TILE is {NAME!r}. Unset it or use one of {', '.join(SHAPES)}.")

LANES, FAST_WIDTH, EXACT_WIDTH, OUTER_WIDTH = SHAPES[NAME]
STRIP = 4
LINE = 64  # bytes in a cache line
ROW_GROUP = 24 if LANES <= 4 else 48  # panel heights are multiples of this
MAX_HEIGHT = 240

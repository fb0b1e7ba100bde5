"""Device kernels on NVIDIA GPUs. All that is particular to CUDA lies in this folder.

`lanes` says what a lane is there, `compiler` turns kernels into PTX with Numba and LLVM, and
`gpu` runs them through the driver. No CUDA toolkit is needed.
"""

from contextlib import suppress
from typing import TYPE_CHECKING

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.kernels.cuda.driver import GpuError, GpuMemoryError, describe_gpus

if TYPE_CHECKING:
    from simreal_gen.core.kernels.cuda.gpu import Gpu

__all__ = ["GpuError", "GpuMemoryError", "describe_gpus", "gpu_count", "open_gpu"]


def gpu_count() -> int:
    """Count the GPUs that this process can use. It is 0 without the extra or the driver."""
    with suppress(SimrealError):
        return len(describe_gpus())
    return 0


def open_gpu(
    index: int = 0,
    memory_bytes: int = 2**31,
    memory_key: str = "render.gpu_memory_gb",
    max_registers: int = 96,
) -> "Gpu":
    """Open a GPU, with a stream and memory of its own. Errors name the key of that limit.

    Rays mostly wait for memory, which more threads hide. So a thread that casts rays gets
    `max_registers`, which is enough for the BVH's loop. The largest kernels spill around that loop.
    """
    from simreal_gen.core.kernels.cuda.gpu import Gpu  # imports Numba

    return Gpu(index, memory_bytes, memory_key, max_registers)

"""A kernel's launch: its arguments as a flat list of parameters, and its PTX from the cache."""

import ctypes
import struct
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import types

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels.cuda.memory import GpuArray
from simreal_gen.core.kernels.jit import fingerprint

BLOCK_THREADS = 128
_SLOT_BYTES = 8


def flatten(
    values: tuple[Any, ...], upload: Callable[[Array], Any], kinds: list[Any], numbers: list[Any]
) -> None:
    """List the parameters in `numbers`, and in `kinds` all that decides their types.

    An array is its address and its shape. This runs at every launch, so it avoids Numba's types.
    """
    for value in values:
        kind = type(value)
        kinds.append(kind)
        if kind is GpuArray or kind is np.ndarray:
            array = value if kind is GpuArray else upload(value)
            kinds += array.dtype, len(array.shape)
            numbers += array.address, *array.shape
        elif isinstance(value, tuple):
            kinds.append(len(value))
            flatten(value, upload, kinds, numbers)
        else:
            numbers.append(value)


def _type_of(value: Any) -> Any:
    if isinstance(value, GpuArray | np.ndarray):
        item, on_host = numba.from_dtype(value.dtype), isinstance(value, np.ndarray)
        return types.Array(item, value.ndim, "C", readonly=on_host)
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([_type_of(member) for member in value], type(value))
    if isinstance(value, int | float | np.bool_ | np.number):
        return numba.typeof(value)
    raise TypeError(f"a kernel on a GPU cannot take {value!r}")


def parameter_types(kind: Any) -> Iterator[Any]:
    """Yield the Numba type of each parameter that `flatten` makes of an argument or a tuple."""
    if isinstance(kind, types.Array):
        yield from (types.CPointer(kind.dtype), *[types.intp] * kind.ndim)
    elif isinstance(kind, types.BaseTuple | tuple):
        for member in kind:
            yield from parameter_types(member)
    else:
        yield kind


def _slot_format(kind: Any) -> str:
    code = "Q" if isinstance(kind, types.CPointer) else np.dtype(kind.name).char
    return code + "x" * (_SLOT_BYTES - struct.calcsize(code))


def cached_ptx(kernel: Any, signature: tuple[Any, ...], max_registers: int) -> bytes:
    """Return a kernel's PTX for these argument types, which is compiled once for all processes."""
    target = "ptx", fingerprint(Path(__file__))
    if (ptx := kernel._cache.read(signature, target)) is None:
        from simreal_gen.core.kernels.cuda import compiler

        ptx = compiler.assemble(compiler.optimized(kernel, signature))
        kernel._cache.write(signature, target, ptx)
    # Only kernels that cast rays have a stack. In others, ptxas would fill up to the limit.
    if b"__local_depot" not in ptx:
        return ptx
    return ptx.replace(b")\n{", b")\n.maxnreg %d\n{" % max_registers, 1)


class LoadedKernel:
    """A kernel in the current context, for arguments of the same types as these."""

    def __init__(
        self, call: Callable[..., Any], kernel: Any, arguments: tuple[Any, ...], max_registers: int
    ) -> None:
        signature = tuple(map(_type_of, arguments))
        module = call("cuModuleLoadData", cached_ptx(kernel, signature, max_registers))
        self._launch = partial(
            call, "cuLaunchKernel", call("cuModuleGetFunction", module, b"kernel")
        )
        self._layout = struct.Struct("".join(map(_slot_format, parameter_types(signature))))
        # The driver takes the address of each parameter, and copies them before it returns.
        self._slots = ctypes.create_string_buffer(self._layout.size)
        first = ctypes.addressof(self._slots)
        self._addresses = np.arange(first, first + self._layout.size, _SLOT_BYTES)
        self._parameters = self._addresses.ctypes.data

    def launch(self, blocks: int, stream: Any, numbers: list[Any]) -> None:
        """Queue the kernel with the parameters that `flatten` listed."""
        self._layout.pack_into(self._slots, 0, *numbers)
        self._launch(blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, stream, self._parameters, 0)

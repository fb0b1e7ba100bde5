"""A GPU kernel's optimised IR, compiled for the host to run on the fibers of `warps.c`."""

import ctypes
import hashlib
import itertools
import math
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
from numba.core import types
from numba.np.numpy_support import as_dtype

from simreal_gen.core.storage.cache import cache_root, replacing

_WARPS = Path(__file__).with_name("warps.c")
_FAULTS = {
    1: "lanes diverged at a shuffle or a vote",
    2: "a shuffle or a vote is not a half-warp's",
    3: "a load or a store lies outside the kernel's arrays",
    4: "a load or a store is misaligned",
}
_DECLARATIONS = """
declare i32 @emulated_tid()
declare i32 @emulated_ctaid()
declare i32 @emulated_nctaid()
declare i32 @emulated_idx(i32, i32, i32, i32, i32)
declare i32 @emulated_bfly(i32, i32, i32, i32, i32)
declare i32 @emulated_ballot(i32, i32, i1)
declare void @emulated_access(ptr, ptr, i64)
"""
_ACCESSES = (
    r"\S+ = load (?P<kind>.+?), ptr (?P<at>.+)",
    r"store (?P<kind><.+?>|\w+) .+?, ptr (?P<at>.+)",
    r"\S+ = atomicrmw \w+ ptr (?P<at>\S+), (?P<kind>\w+) .+",
)
_PTX_TYPES = {"ptr": 64, "double": 64, "float": 32, "i64": 64, "i32": 32, "i16": 16, "i8": 8}


def _cached(source, make):
    key = hashlib.sha256(source + Path(__file__).read_bytes() + _host()).hexdigest()[:32]
    if not (path := cache_root() / "kernels" / "emulator" / key).exists():
        content = make()
        with replacing(path) as file:
            file.write(content)
    return path


def _host():
    return llvm.get_host_cpu_features().flatten().encode()


@cache
def _warps():
    def build():
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "warps.so")
            subprocess.run(["cc", "-O1", "-shared", "-fPIC", _WARPS, "-o", out], check=True)
            return out.read_bytes()

    path = str(_cached(_WARPS.read_bytes(), build))
    llvm.load_library_permanently(path)
    return ctypes.CDLL(path)


def _machine():
    return llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), _host().decode(), opt=1, jit=True
    )


def ptxas(ptx, architecture="sm_90"):
    """Assemble PTX, and return the report on its registers. It is None without ptxas."""
    if not shutil.which("ptxas"):
        return None

    def assemble():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.ptx").write_bytes(ptx)
            command = ["ptxas", "-v", f"-arch={architecture}", "kernel.ptx"]
            done = subprocess.run(command, cwd=folder, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stderr

    return _cached(ptx + architecture.encode(), assemble).read_text()


def _with_checks(text):
    """Let `emulated_access` see each load and store. A GPU forgives none that a CPU would."""
    expected = len(re.findall(r"(?m)^  (\S+ = )?(load|store|atomicrmw|cmpxchg) ", text))
    check = (
        r"call void @emulated_access(ptr \g<at>, ptr getelementptr (\g<kind>, ptr null, i32 1), "
        r"i64 \g<align>)\n\g<0>"
    )
    for access in _ACCESSES:
        text, count = re.subn(rf"(?m)^  {access}, align (?P<align>\d+)", check, text)
        expected -= count
    assert expected == 0
    return text


def _table_of_constants(module):
    """Write a global with the start and the end of each of the module's, up to a null."""
    ends = [
        f'ptr getelementptr ({each.global_value_type}, ptr @"{each.name}", i32 {end})'
        for each in module.global_variables
        for end in (0, 1)
    ]
    return f"@constants = global [{len(ends) + 1} x ptr] [{', '.join([*ends, 'ptr null'])}]\n"


def _extents(kind, slots):
    """Yield the start and the end of each array among the arguments."""
    if isinstance(kind, types.BaseTuple | tuple):
        for member in kind:
            yield from _extents(member, slots)
        return
    start = next(slots)
    if isinstance(kind, types.Array):
        size = math.prod(itertools.islice(slots, kind.ndim))
        yield from (start, start + size * as_dtype(kind.dtype).itemsize)


def _object_code(ptx, module):
    kinds = [str(argument.type) for argument in module.get_function("kernel").arguments]
    assert [_PTX_TYPES[kind] for kind in kinds] == parameter_bits(ptx)
    text = re.sub(r"(?m)^(target |declare .*@llvm\.nvvm\.).*", "", str(module))
    # LLVM's parser cuts names at 1,024 characters, which would merge blocks.
    text = re.sub(
        r"[\w.]{200,}", lambda name: f"_{hashlib.sha1(name[0].encode()).hexdigest()}", text
    )
    text = re.sub(r"(?m)^attributes (#\d+) = .*", r"attributes \1 = { nounwind }", text)
    text = re.sub(r"@llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x", r"@emulated_\1", text)
    sites = itertools.count(1)
    text = re.sub(
        r"@llvm\.nvvm\.(?:shfl\.sync\.(\w+)\.i32|vote\.(ballot)\.sync)\(",
        lambda found: f"@emulated_{found[1] or found[2]}(i32 {next(sites)}, ",
        text.replace("ptx_kernel ", ""),
    )
    assert "@llvm.nvvm" not in text
    loads = "".join(
        f"%at{n} = getelementptr i64, ptr %slots, i32 {n}\n%p{n} = load {kind}, ptr %at{n}\n"
        for n, kind in enumerate(kinds)
    )
    given = ", ".join(f"{kind} %p{n}" for n, kind in enumerate(kinds))
    run = f"define void @run(ptr %slots) {{\n{loads}call void @kernel({given})\nret void\n}}"
    text = _with_checks(text) + _table_of_constants(module) + _DECLARATIONS
    host, machine = llvm.parse_assembly(text + run), _machine()
    host.verify()
    host.triple, host.data_layout = machine.triple, str(machine.target_data)
    return machine.emit_object(host)


def parameter_bits(ptx):
    """List the size of each parameter of the entry point, as the driver reads it."""
    return [int(bits) for bits in re.findall(rb"\.param \.[a-z](\d+) .*kernel_param_\d+", ptx)]


class HostKernel:
    """Runs what a PTX module would. `optimized` gives the LLVM module that it was written from."""

    def __init__(self, ptx, name, signature, optimized):
        if report := ptxas(ptx):
            used, limit = re.search(r"Used (\d+) reg", report), re.search(rb"maxnreg (\d+)", ptx)
            assert int(used[1]) <= (int(limit[1]) if limit else 160)
        _warps()
        self.name, self.parameter_bits, self._signature = name, parameter_bits(ptx), signature
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        self._engine.add_object_file(str(_cached(ptx, lambda: _object_code(ptx, optimized()))))
        self._engine.finalize_object()
        self._run = ctypes.c_void_p(self._engine.get_function_address("run"))
        table = self._engine.get_global_value_address("constants")
        table = ctypes.cast(table, ctypes.POINTER(ctypes.c_uint64))
        self._constants = list(itertools.takewhile(bool, table))

    def run(self, slots, blocks, threads, rng):
        """Run all half-warps in a random order. `slots` has eight bytes for each parameter."""
        order = rng.permutation(blocks * threads // 16).astype(np.int32)
        arrays = _extents(self._signature, iter(memoryview(slots).cast("Q")))
        extents = np.array([*arrays, *self._constants, 0], np.uint64)
        fault = _warps().run_grid(self._run, slots, blocks, threads, order.ctypes, extents.ctypes)
        assert not fault, f"{self.name}: {_FAULTS[fault]}"

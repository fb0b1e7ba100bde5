"""`verify`: is a set whole?"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field
from tqdm import tqdm

from simreal_gen.core.config import load_config
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.machine import usable_cores
from simreal_gen.core.section import Section
from simreal_gen.pipelines.run_progress import counted


class VerifyConfig(Section):
    data: str = Field(description="A folder that `run` wrote.")


@dataclass(frozen=True)
class VerifyResult:
    data: Path
    images: int
    shards: int

    def __str__(self) -> str:
        images, shards = counted(self.images, "image"), counted(self.shards, "shard")
        return f"{self.data} is whole: {images} in {shards}."


def verify(**keys: Any) -> VerifyResult:
    """Check counts, hashes and decoding. Raises `SimrealError`, naming each bad shard."""
    from simreal_gen.datasets.manifest import read_manifest
    from simreal_gen.datasets.verify import shard_fault
    from simreal_gen.pipelines.run_folder import MODELS_NAME, keys_to_continue

    folder = Path(load_config(VerifyConfig, keys).data)
    manifest = read_manifest(folder)
    # Hashing and image decoding release the interpreter's lock.
    threads = ThreadPoolExecutor(usable_cores())
    try:
        checks = threads.map(partial(shard_fault, folder, manifest), manifest.shards)
        found = list(tqdm(checks, total=len(manifest.shards), unit="shard", disable=None, delay=1))
    finally:
        threads.shutdown(cancel_futures=True)
    faults = [f"{s.name}: {f}" for s, f in zip(manifest.shards, found, strict=True) if f]
    listed = {shard.name for shard in manifest.shards}
    strays = sorted(path.name for path in folder.glob("shard-*.tar") if path.name not in listed)
    faults += [f"{name}: the manifest does not list it" for name in strays]
    models = ["models_info.json", *(f"obj_{entry.id:06d}.ply" for entry in manifest.classes)]
    lost = [name for name in models if not (folder / MODELS_NAME / name).is_file()]
    if manifest.shards and lost:
        faults.append(f"models/{lost[0]}: it is missing; remove what is left of models/")
    if not manifest.complete:
        sound = "" if faults else ", all sound"
        faults.append(f"the run is unfinished: {manifest.count:,} of {manifest.n:,} images{sound}")
    if faults:
        fix = f"To make only what is missing or bad: simreal-gen run {keys_to_continue(folder)}"
        raise SimrealError("\n  ".join([f"{folder} is not whole:", *faults]) + f"\n{fix}")
    return VerifyResult(folder, manifest.count, len(manifest.shards))

"""`verify`: is a set whole?"""

from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import Field

from simreal_gen.core.config import load_config
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import counted
from simreal_gen.core.section import Section
from simreal_gen.core.storage import Location, locate


class VerifyConfig(Section):
    data: str = Field(description="A folder or URL that `run` wrote.")


@dataclass(frozen=True)
class VerifyResult:
    data: Location
    images: int
    shards: int

    def __str__(self) -> str:
        images, shards = counted(self.images, "image"), counted(self.shards, "shard")
        return f"{self.data} is whole: {images} in {shards}."


def verify(**keys: Any) -> VerifyResult:
    """Check counts, hashes and decoding. Raises `SimrealError`, naming each bad shard."""
    from simreal_gen.datasets.manifest import read_manifest
    from simreal_gen.datasets.verify import find_faults, missing_models, report_fault, shard_fault
    from simreal_gen.pipelines.generation.recipe import keys_to_continue

    folder = locate(load_config(VerifyConfig, keys).data)
    manifest = read_manifest(folder)
    faults = []
    for shard, fault in find_faults(partial(shard_fault, folder, manifest), manifest.shards):
        faults.append(f"{shard.name}: {fault}")
        report_fault(shard)
    listed = {shard.name for shard in manifest.shards}
    strays = sorted(path.name for path in folder.glob("shard-*.tar") if path.name not in listed)
    for name in strays:
        # Within `n` it is one that a run had not listed yet, and that the next makes again.
        number = name.removeprefix("shard-").removesuffix(".tar")
        planned = number.isdecimal() and int(number) * manifest.shard_size < manifest.n
        faults.append(f"{name}: the manifest does not list it{'' if planned else '; move it away'}")
    if manifest.shards:
        faults += [
            f"models/{name}: it is missing" for name in missing_models(folder, manifest)[:10]
        ]
    if not manifest.complete:
        sound = "" if faults else ", all sound"
        faults.append(f"the run is unfinished: {manifest.count:,} of {manifest.n:,} images{sound}")
    if faults:
        fix = f"To make only what is missing or bad: simreal-gen run {keys_to_continue(folder)}"
        raise SimrealError("\n  ".join([f"{folder} is not whole:", *faults]) + f"\n{fix}")
    return VerifyResult(folder, manifest.count, len(manifest.shards))

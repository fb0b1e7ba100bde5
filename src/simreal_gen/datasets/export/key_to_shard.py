"""BOP's `key_to_shard.json`, which tells its WebDataset loaders where each image is."""

import re
import tempfile
from pathlib import Path

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.files import writing
from simreal_gen.core.storage import Location, copy_file, list_folder
from simreal_gen.datasets.export.bop_views import has_parts
from simreal_gen.datasets.manifest import Manifest
from simreal_gen.datasets.reader import ShardError, read_shard

NAME = "key_to_shard.json"


def write_key_to_shard(folder: Location, manifest: Manifest, out: Location) -> int:
    """List the images that have parts, and count them. Only the shards' tables are read."""
    sizes = list_folder(folder)
    for entry in manifest.shards:
        if sizes.get(entry.name) != entry.size_bytes:
            raise ShardError(folder / entry.name, "missing, or not of the manifest's size")
    if (out / NAME).exists() and not _is_ours(out / NAME, manifest):
        raise SimrealError(
            f"{out / NAME} exists and is not of this set. Move it, or choose another out=."
        )
    with writing(Path(tempfile.gettempdir())), tempfile.NamedTemporaryFile("w") as file:
        count = 0
        file.write("{")
        for entry in sorted(manifest.shards, key=lambda entry: entry.index):
            for sample in filter(has_parts, read_shard(folder / entry.name, entry.count)):
                file.write(f'{"," if count else ""}\n"{sample.key}": {entry.index}')
                count += 1
        file.write("\n}\n")
        file.flush()
        with writing(out):
            out.mkdir(parents=True, exist_ok=True)
        copy_file(Path(file.name), out / NAME)
    return count


def _is_ours(path: Location, manifest: Manifest) -> bool:
    """Whether it holds nothing but our own entries, as it does after the set has grown."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        for line in iter(lambda: file.readline(100), b""):
            if match := re.fullmatch(rb'"(\d+)_(\d+)": (\d+),?\n', line):
                scene, view, shard = map(int, match.groups())
                if (scene * manifest.views + view) // manifest.shard_size != shard:
                    return False
            elif line not in (b"{\n", b"}\n"):
                return False
    return True

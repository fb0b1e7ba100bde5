"""Checks of a shard against the manifest and the format."""

from pathlib import Path

from simreal_gen.core.files import sha256_of
from simreal_gen.datasets.format import sample_key
from simreal_gen.datasets.manifest import Manifest, ShardEntry
from simreal_gen.datasets.reader import Sample, ShardError, read_shard


def file_fault(folder: Path, entry: ShardEntry, hashes: bool = True) -> str | None:
    """Why a shard's file is not the one that the manifest lists, if it is not."""
    path = folder / entry.name
    try:
        if (size_bytes := path.stat().st_size) != entry.size_bytes:
            return f"it has {size_bytes:,} bytes, not {entry.size_bytes:,}"
        if hashes and sha256_of(path) != entry.sha256:
            return "its SHA-256 is not the manifest's"
    except FileNotFoundError:
        return "it is missing"
    except OSError as error:
        return f"it cannot be read ({error.strerror})"
    return None


def shard_fault(folder: Path, manifest: Manifest, entry: ShardEntry) -> str | None:
    """The first thing wrong with a shard: size, hash, count, keys, or a member's content."""
    if fault := file_fault(folder, entry):
        return fault
    try:
        samples = read_shard(folder / entry.name, entry.count)
        for index, sample in enumerate(samples, entry.index * manifest.shard_size):
            if sample.key != (key := sample_key(*divmod(index, manifest.views))):
                return f"it has sample {sample.key} in place of {key}"
            if fault := _sample_fault(sample, manifest):
                return f"sample {sample.key} {fault}"
    except ShardError as error:
        return error.cause
    except (KeyError, TypeError) as error:
        return f"its labels are malformed ({error!r})"
    return None


def _sample_fault(sample: Sample, manifest: Manifest) -> str | None:
    camera, gt = sample.json("camera"), sample.json("gt")
    sample.json("params")
    size = [camera["height"], camera["width"]]
    sizes, lengths = [list(sample.rgb().shape[:2])], [len(sample.json("gt_info"))]
    if "depth" in manifest.outputs:
        if (depth := sample.depth()) is None:
            return "has no depth"
        sizes.append(list(depth.shape))
    for name in ("mask", "mask_visib") if "masks" in manifest.outputs else ():
        masks = sample.json(name)
        lengths.append(len(masks))
        sizes += [masks[index]["size"] for index in masks]
        if any(sum(masks[index]["counts"]) != size[0] * size[1] for index in masks):
            return "has a mask whose runs do not fill the image"
    if any(other != size for other in sizes):
        return "has an image or a mask whose size is not its camera's"
    if any(length != len(gt) for length in lengths):
        return "has lists of labels that differ in length"
    if not {instance["obj_id"] for instance in gt} <= manifest.class_names.keys():
        return "has a class that the manifest lacks"
    return None

"""A copy of a set's shards, for sets whose own shards BOP's loaders would misread."""

from typing import Any

import orjson

from simreal_gen.core.storage import Location
from simreal_gen.datasets.export.bop_views import convert, copy_models, has_parts
from simreal_gen.datasets.export.destination import Destination
from simreal_gen.datasets.export.key_to_shard import write_key_to_shard
from simreal_gen.datasets.export.stream import Conversion
from simreal_gen.datasets.export.undistort import Undistorter
from simreal_gen.datasets.export.views import Split
from simreal_gen.datasets.format import shard_name
from simreal_gen.datasets.manifest import Manifest
from simreal_gen.datasets.reader import Sample
from simreal_gen.datasets.shard_table import END_OF_ARCHIVE
from simreal_gen.datasets.writer import pack_sample


class BopShardWriter:
    """Each sample keeps its key and its shard's name."""

    def __init__(self, out: Destination, manifest: Manifest, data: Location) -> None:
        self._out, self._manifest, self._data = out, manifest, data
        self._undistorter, self._shard = Undistorter(data / "models"), ""
        copy_models(data / "models", manifest, out)

    def convert(self, sample: Sample, split: Split) -> Conversion | None:
        if not has_parts(sample):
            return None
        converted = convert(sample, self._undistorter)
        tables: dict[str, Any] = dict(
            zip(("camera", "gt", "gt_info"), converted.truth, strict=True)
        )
        tables |= {kind: dict(enumerate(masks)) for kind, masks in converted.view.masks.items()}
        members = {
            f"{name}.json": orjson.dumps(table, option=orjson.OPT_NON_STR_KEYS)
            for name, table in tables.items()
        }
        members |= converted.view.images | {"params.json": sample.read("params.json")}
        return Conversion(
            converted.obj_ids, pack_sample(sample.key, members), converted.is_undistorted
        )

    def add(self, sample: Sample, split: Split, record: Any) -> None:
        number = sample.scene_id * self._manifest.views + sample.view
        if (shard := shard_name(number // self._manifest.shard_size)) != self._shard:
            self._end_shard()
            self._shard = shard
        self._out.append(shard, record)

    def _end_shard(self) -> None:
        if self._shard:
            self._out.append(self._shard, END_OF_ARCHIVE)
            self._out.adopt(self._shard, self._out.scratch / self._shard)

    def finish(self, splits: list[Split]) -> None:
        self._end_shard()
        write_key_to_shard(self._data, self._manifest, self._out.root)

"""Samples that are in memory, not in a shard."""

import io
from dataclasses import dataclass, field
from pathlib import Path

from simreal_gen.datasets.reader import Sample, ShardError
from simreal_gen.datasets.shard_table import END_OF_ARCHIVE, scan_headers


@dataclass(frozen=True)
class HeldSample(Sample):
    """Is read like a stored one. `members` has the bytes that a shard would hold."""

    members: dict[str, bytes] = field(repr=False)

    def read(self, member: str, checked: bool = True) -> bytes:
        if member not in self.members:
            raise ShardError(f"sample {self.key} has no {member}. outputs= decides what it has.")
        return self.members[member]


def unpack_samples(records: bytes) -> list[HeldSample]:
    """The samples in tar records, as `pack_sample` makes them."""
    samples = []
    for key, spans in scan_headers(io.BytesIO(records + END_OF_ARCHIVE)).items():
        members = {name: records[start : start + size] for name, (start, size) in spans.items()}
        samples.append(HeldSample(Path("(memory)"), key, spans, members))
    return samples

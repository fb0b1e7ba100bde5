"""The `ray.*` keys and the workers' GPU requests. Neither changes the content of a sample."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from pydantic import Field, field_validator

from simreal_gen.core.config.section import Section
from simreal_gen.generators.backend import Backend

NO_CLIENT = (
    "Ray Client (ray://) and the dashboard (http://) cannot be used, as the driver has to be "
    "on a node of the cluster. Start it there with ray.address=auto, by hand or with "
    "`ray job submit`"
)


class RayConfig(Section):
    """Which Ray cluster the workers run on, and their GPUs."""

    address: str | None = Field(
        None,
        description="A Ray cluster that this machine is a node of: auto, or the head's host:port. "
        "Default: a private Ray on this machine.",
    )
    gpus: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The share of a GPU that each worker takes. Default: 1 for replicator, and "
        "for blenderproc on a machine that has GPUs; else 0.",
    )
    wait_s: float = Field(
        3600, ge=0, description="How long to wait while the cluster gives no worker at all."
    )

    @field_validator("address")
    @classmethod
    def _check_address(cls, address: str | None) -> str | None:
        if address in (None, "auto"):
            return address
        if "://" in str(address):
            raise ValueError(NO_CLIENT)
        match = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})", str(address))
        if not match or not 0 < int(match[1]) < 2**16:
            raise ValueError("expected auto, or the head's host and port, as in head:6379")
        return address

    @field_validator("gpus")
    @classmethod
    def _check_gpus(cls, gpus: float | None) -> float | None:
        if gpus and gpus < 0.01:
            raise ValueError("expected 0, or a share from 0.01 to 1")
        return gpus


class GpuNeed(NamedTuple):
    """The share of a GPU that each worker requests."""

    share: float = 0.0
    required: bool = False
    hidden: bool = False  # whether the machine's GPUs must be kept from it

    @classmethod
    def of(cls, backend: Backend, gpus: float | None) -> "GpuNeed":
        """Combine what a back end asks for with the key `ray.gpus`."""
        if backend.needs_gpu:
            return cls(gpus or 1.0, required=True)
        if not backend.can_use_gpu:
            return cls()
        if gpus is None:
            return cls(float(backend.prefers_gpu))
        return cls(gpus, required=gpus > 0, hidden=not gpus)

    def on(self, resources: Mapping[str, float]) -> float:
        """Return the share that a worker takes on a node with these resources."""
        return self.share if self.required or resources.get("GPU") else 0.0

    def workers(self, resources: Mapping[str, float]) -> int:
        """Return how many workers fit into these resources."""
        count = int(resources.get("CPU", 0))
        if share := self.on(resources):
            count = min(count, int(resources.get("GPU", 0)) * int(1 / share + 1e-9))
        return count

    @property
    def environment(self) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""} if self.hidden else {}

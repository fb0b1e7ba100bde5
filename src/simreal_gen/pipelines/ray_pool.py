"""Ray actors that take one call at a time. One that dies or hangs is replaced."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from simreal_gen.core.cache import cache_root
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.machine import SINGLE_THREADED
from simreal_gen.pipelines.ray_local import local_ray
from simreal_gen.pipelines.run_schedule import MAX_TRIES, Call, Outcome

START_DEADLINE_S = 1800
CLOSE_DEADLINE_S = 5
# A longer gap between two polls means that the whole run was suspended, as by Ctrl-Z.
_LONGEST_TICK_S = 5


@dataclass
class _Slot:
    actor: Any
    pid: Any  # an object reference
    call: Call | None = None
    results: Any = ()  # object references; the driver reads only the first
    waited_s: float = 0.0
    failed_starts: int = 0
    failure: Outcome | None = None


@contextmanager
def open_pool(worker: type, count: int, store_bytes: int, gpus: bool) -> Iterator["RayPool"]:
    """Workers on this machine: in the caller's Ray if one is up, else in a private one."""
    with ExitStack() as stack:
        options: dict[str, Any] = {"num_cpus": 1}
        if ray.is_initialized():
            count = min(count, _free("CPU"))
            # The output folder and the caches are on this machine, so the workers must be too.
            node = ray.get_runtime_context().get_node_id()
            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node, soft=False)
            cache = {"SIMREAL_CACHE": str(cache_root().absolute())}
            options["runtime_env"] = {"env_vars": SINGLE_THREADED | cache}
        else:
            stack.enter_context(local_ray(count, store_bytes, gpus))
        if gpus:
            count, options["num_gpus"] = min(count, _free("GPU")), 1
        pool = RayPool(ray.remote(**options)(worker), count)
        stack.callback(pool.close)
        yield pool


def _free(resource: str) -> int:
    """How many this node can give. A request that cannot be met would wait for ever."""
    node = ray.get_runtime_context().get_node_id()
    here = next(entry for entry in ray.nodes() if entry["NodeID"] == node)["Resources"]
    total = int(here.get(resource, 0))
    # What earlier actors held comes back a moment after they end.
    for _ in range(20):
        free = min(total, int(ray.available_resources().get(resource, 0)))
        if free == total:
            break
        time.sleep(0.1)
    if not free:
        raise SimrealError(
            f"each worker needs a {resource}, and Ray has none free on this machine. "
            "Free one, or call ray.shutdown() first if you started Ray yourself."
        )
    return free


class RayPool:
    """The processes start at once and load their modules while the driver prepares."""

    def __init__(self, actor_class: Any, count: int) -> None:
        self.size = count
        self._actor_class = actor_class
        self._slots = [self._spawn() for _ in range(count)]
        self._start = Call("start", (), START_DEADLINE_S)
        self._polled_at = time.monotonic()

    def _spawn(self) -> _Slot:
        actor = self._actor_class.remote()
        return _Slot(actor, actor.pid.remote())

    def start(self, *arguments: Any) -> None:
        """Call `start` on each worker, and later on each replacement."""
        self._start = Call("start", tuple(map(ray.put, arguments)), START_DEADLINE_S)
        self._polled_at = time.monotonic()
        for slot in self._slots:
            self._send(slot, self._start)

    @property
    def idle(self) -> int:
        return sum(slot.call is None for slot in self._slots)

    def submit(self, call: Call) -> None:
        self._send(next(slot for slot in self._slots if slot.call is None), call)

    def _send(self, slot: _Slot, call: Call) -> None:
        method = getattr(slot.actor, call.method)
        if call.has_payload:
            slot.results = method.options(num_returns=2).remote(*call.arguments)
        else:
            slot.results = [method.remote(*call.arguments), None]
        slot.call, slot.waited_s = call, 0.0

    def poll(self, timeout_s: float) -> list[Outcome]:
        """The calls that ended. A worker's `SimrealError` is raised here."""
        # Not when they fail: if a signal ended them, it ended Ray too, and no poll follows.
        for index, slot in enumerate(self._slots):
            if slot.failure:
                self._replace(index, slot.failure)
        waiting = [slot.results[0] for slot in self._slots if slot.call]
        ray.wait(waiting, timeout=timeout_s)
        ready = set(ray.wait(waiting, num_returns=len(waiting), timeout=0)[0]) if waiting else ()
        before, self._polled_at = self._polled_at, time.monotonic()
        outcomes = []
        for slot in self._slots:
            if slot.call is None:
                continue
            slot.waited_s += min(self._polled_at - before, _LONGEST_TICK_S)
            if slot.results[0] in ready:
                outcome = self._collect(slot, slot.call)
            elif slot.waited_s > slot.call.deadline_s:
                self._end_hung(slot)
                outcome = Outcome(slot.call, fault=f"no answer in {slot.call.deadline_s:.0f} s")
            else:
                continue
            if outcome.fault:
                slot.failure = outcome
            else:
                slot.call, slot.results = None, ()
            if outcome.call is not self._start:
                outcomes.append(outcome)
        return outcomes

    def _collect(self, slot: _Slot, call: Call) -> Outcome:
        try:
            return Outcome(call, ray.get(slot.results[0]), slot.results[1])
        except RayTaskError as error:
            if isinstance(error.cause, SimrealError):
                raise SimrealError(str(error.cause)) from None
            return Outcome(call, fault=repr(error.cause), details=str(error))
        except RayError as error:
            fault = "its worker died, perhaps for lack of memory"
            return Outcome(call, fault=fault, details=str(error))

    def _end_hung(self, slot: _Slot) -> None:
        # `ray.kill` asks the process to end, which one that hangs may never do.
        with suppress(RayError, ProcessLookupError):
            os.kill(ray.get(slot.pid, timeout=0), signal.SIGKILL)

    def _replace(self, index: int, outcome: Outcome) -> None:
        old = self._slots[index]
        failed_starts = old.failed_starts + 1 if outcome.call is self._start else 0
        if failed_starts >= MAX_TRIES:
            raise SimrealError(f"a worker could not start: {outcome.fault}\n{outcome.details}")
        ray.kill(old.actor)
        new = self._slots[index] = self._spawn()
        new.failed_starts = failed_starts
        self._send(new, self._start)

    def close(self) -> None:
        """Let idle workers end their back ends, then end them all."""
        closing = [slot.actor.close.remote() for slot in self._slots if slot.call is None]
        if closing:
            ray.wait(closing, num_returns=len(closing), timeout=CLOSE_DEADLINE_S)
        for slot in self._slots:
            ray.kill(slot.actor)
        self._slots.clear()

"""Hands out jobs and shard writes to a pool, with a bounded amount of work under way."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.format import shard_name
from simreal_gen.datasets.manifest import ShardEntry
from simreal_gen.pipelines.run_plan import Job, Plan
from simreal_gen.pipelines.run_progress import Progress

MAX_TRIES = 4
JOBS_A_WRITE = 8
# Some piles take many times longer to settle than most, and later jobs wait behind them.
JOBS_AHEAD_A_WORKER = 8
WRITE_DEADLINE_S = 600
# Once this many jobs have been timed, one that takes far longer than the slowest has hung.
JOBS_TO_LEARN_FROM = 4
HUNG_FACTOR = 30
SHORTEST_LEARNT_DEADLINE_S = 300
POLL_S = 0.2


@dataclass(frozen=True)
class Call:
    """A method of `Worker` to run. With `has_payload`, its second result stays with the pool."""

    method: str
    arguments: tuple[Any, ...]
    deadline_s: float
    has_payload: bool = False
    jobs: tuple[Job, ...] = ()
    tries: int = 1


@dataclass(frozen=True)
class Outcome:
    call: Call
    value: Any = None
    payload: Any = None  # a handle that may be passed as an argument
    fault: str = ""
    details: str = ""


class Pool(Protocol):
    size: int

    @property
    def idle(self) -> int: ...

    def submit(self, call: Call) -> None: ...

    def poll(self, timeout_s: float) -> list[Outcome]: ...


@dataclass
class _OpenShard:
    samples: range
    next_sample: int
    offset: int = 0
    writing: bool = False
    redrawn_scenes: int = 0
    made: dict[int, Outcome] = field(default_factory=dict)  # by first sample


def jobs_under_way(workers: int) -> int:
    """The most jobs that are running or waiting to be written."""
    return 2 * JOBS_A_WRITE + JOBS_AHEAD_A_WORKER * workers


class Scheduler:
    """Jobs end in any order and are written in sample order, so the bytes are always the same."""

    def __init__(
        self,
        plan: Plan,
        pool: Pool,
        folder: Path,
        commit: Callable[[ShardEntry], None],
        progress: Progress,
        view_deadline_s: float,
    ) -> None:
        self._plan, self._pool, self._folder = plan, pool, folder
        self._commit, self._progress = commit, progress
        self._view_deadline_s = view_deadline_s
        self._jobs = plan.jobs(pool.size)
        self._next_job = next(self._jobs, None)
        self._retries: deque[Call] = deque()
        self._shards: dict[int, _OpenShard] = {}
        self._under_way = 0
        self._timed_jobs, self._slowest_s = 0, 0.0

    def run(self, stopping: Callable[[], bool]) -> None:
        """Work until the plan is done, or `stopping` says so."""
        while (self._next_job or self._shards) and not stopping():
            while self._pool.idle and (call := self._next_call()):
                self._pool.submit(call)
            for outcome in self._pool.poll(POLL_S):
                if outcome.fault:
                    # A service manager's signal reaches the workers too.
                    if not stopping():
                        self._retry(outcome)
                elif outcome.call.has_payload:
                    self._made(outcome)
                else:
                    self._written(outcome)
            self._progress.tick()

    def _next_call(self) -> Call | None:
        if self._retries:
            return self._retries.popleft()
        writes = (self._write_call(index, shard) for index, shard in self._shards.items())
        return next(filter(None, writes), None) or self._make_call()

    def _make_call(self) -> Call | None:
        job = self._next_job
        if job is None or self._under_way >= jobs_under_way(self._pool.size):
            return None
        self._next_job = next(self._jobs, None)
        self._under_way += 1
        self._shards.setdefault(job.shard, _OpenShard(self._plan.samples(job.shard), job.first))
        deadline_s = self._view_deadline_s * (len(job.views) + 1)
        if self._timed_jobs >= JOBS_TO_LEARN_FROM:
            learnt_s = max(SHORTEST_LEARNT_DEADLINE_S, HUNG_FACTOR * self._slowest_s)
            deadline_s = min(deadline_s, learnt_s)
        return Call("make", (job.scene, job.views), deadline_s, has_payload=True, jobs=(job,))

    def _write_call(self, index: int, shard: _OpenShard) -> Call | None:
        if shard.writing:
            return None
        ready, end = [], shard.next_sample
        while end in shard.made:
            ready.append(shard.made[end])
            end += ready[-1].value.images
        last = end == shard.samples.stop
        if len(ready) < JOBS_A_WRITE and not last:
            return None
        place = self._folder / shard_name(index), shard.offset, len(shard.samples) if last else 0
        jobs = tuple(outcome.call.jobs[0] for outcome in ready)
        for job in jobs:
            del shard.made[job.first]
        shard.writing, shard.next_sample = True, end
        shard.offset += sum(outcome.value.size_bytes for outcome in ready)
        payloads = (outcome.payload for outcome in ready)
        return Call("write", (*place, *payloads), WRITE_DEADLINE_S, jobs=jobs)

    def _made(self, outcome: Outcome) -> None:
        job, report = outcome.call.jobs[0], outcome.value
        shard = self._shards[job.shard]
        shard.made[job.first] = outcome
        shard.redrawn_scenes += bool(report.failed_draws)
        self._timed_jobs += 1
        self._slowest_s = max(self._slowest_s, report.wall_s)
        self._progress.made(job, report)

    def _written(self, outcome: Outcome) -> None:
        index = outcome.call.jobs[0].shard
        shard = self._shards[index]
        shard.writing = False
        self._under_way -= len(outcome.call.jobs)
        if outcome.value is not None:
            del self._shards[index]
            self._commit(outcome.value.model_copy(update={"redrawn_scenes": shard.redrawn_scenes}))

    def _retry(self, outcome: Outcome) -> None:
        """The same work again: drawing another scene would make the bytes depend on luck."""
        call, job = outcome.call, outcome.call.jobs[0]
        work = f"scene {job.scene}" if call.has_payload else f"writing {shard_name(job.shard)}"
        self._progress.log(outcome.details)
        if call.tries >= MAX_TRIES:
            raise SimrealError(
                f"{work} failed {MAX_TRIES} times: {outcome.fault}. run.log has the details."
            )
        self._progress.say(f"Warning: {work} failed ({outcome.fault}). A new worker takes over.")
        self._retries.append(replace(call, tries=call.tries + 1, deadline_s=2 * call.deadline_s))

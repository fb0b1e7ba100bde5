"""Hands out jobs and shard writes to a pool, with a bounded amount of work under way."""

import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.shards.format import shard_name
from simreal_gen.datasets.shards.manifest import ShardEntry
from simreal_gen.engine.output.drafts import DeliveryFailure, Draft, Drafts, Remote
from simreal_gen.engine.output.plan import Job, Plan
from simreal_gen.engine.workers.progress import Progress

log = logging.getLogger(__name__)

MAX_TRIES = 4
JOBS_A_WRITE = 8
# Some piles take many times longer to settle than most, and later jobs wait behind them.
JOBS_AHEAD_A_WORKER = 8
WRITE_DEADLINE_S = 600
SLOWEST_WRITE_BYTES_PER_S = 1e6
# Once this many jobs have been timed, one that takes far longer than the slowest has hung.
JOBS_TO_LEARN_FROM = 4
HUNG_FACTOR = 30
SHORTEST_LEARNT_DEADLINE_S = 300
POLL_S, DELIVERY_POLL_S = 0.2, 0.02


@dataclass(frozen=True)
class Call:
    """A method of `Worker` to run. With `has_payload`, its second result stays with the pool."""

    method: str
    arguments: tuple[Any, ...]
    deadline_s: float
    has_payload: bool = False
    jobs: tuple[Job, ...] = ()
    tries: int = 1
    node: str | None = None  # where it must run


@dataclass(frozen=True)
class Outcome:
    call: Call
    value: Any = None
    payload: Any = None  # a handle that may be passed as an argument
    fault: str = ""
    details: str = ""
    node: str = ""
    blameless: bool = False  # a node was lost, which says nothing about the work


class Pool(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def idle(self) -> int: ...

    def is_idle_on(self, node: str) -> bool: ...

    def submit(self, call: Call) -> None: ...

    def poll(self, timeout_s: float) -> list[Outcome]: ...

    def take_lost_nodes(self) -> list[str]:
        """Those whose payloads and drafts have gone since the last call."""

    def remote(self, node: str) -> Remote | None:
        """None if the node's drafts are in the driver's folder."""


@dataclass
class _OpenShard:
    samples: range
    draft: Draft
    next_sample: int
    offset: int = 0
    node: str | None = None  # that has its draft
    writing: tuple[Job, ...] = ()
    written: list[Job] = field(default_factory=list)
    tries: int = 1
    made: dict[int, Outcome] = field(default_factory=dict)  # by first sample
    counted: set[int] = field(default_factory=set)  # a job may be made more than once
    redrawn_scenes: int = 0

    def ready(self) -> list[Outcome]:
        """What may be written now: nothing, or enough jobs to be worth a call."""
        ready, end = [], self.next_sample
        while not self.writing and end in self.made:
            ready.append(self.made[end])
            end += ready[-1].value.images
        return ready if len(ready) >= JOBS_A_WRITE or end == self.samples.stop else []


def jobs_under_way(workers: int) -> int:
    """The most jobs that are running or waiting to be written."""
    return 2 * JOBS_A_WRITE + JOBS_AHEAD_A_WORKER * workers


class JobCalls:
    """The calls that make jobs: their deadlines, which it learns, and their retries."""

    def __init__(self, view_deadline_s: float) -> None:
        self._view_deadline_s = view_deadline_s
        self._timed_jobs, self._slowest_s = 0, 0.0

    def first(self, job: Job) -> Call:
        deadline_s = self._view_deadline_s * (len(job.views) + 1)
        if self._timed_jobs >= JOBS_TO_LEARN_FROM:
            learnt_s = max(SHORTEST_LEARNT_DEADLINE_S, HUNG_FACTOR * self._slowest_s)
            deadline_s = min(deadline_s, learnt_s)
        arguments = (job.scene, job.views, *([job.changes] if job.changes else ()))
        return Call("make", arguments, deadline_s, has_payload=True, jobs=(job,))

    def learn(self, wall_s: float) -> None:
        self._timed_jobs += 1
        self._slowest_s = max(self._slowest_s, wall_s)

    def again(self, failed: Outcome, progress: Progress) -> Call:
        """The same work: drawing another scene would make the bytes depend on luck."""
        call = failed.call
        _report(f"scene {call.jobs[0].scene}", failed, progress)
        if failed.blameless:
            return call
        return replace(call, tries=call.tries + 1, deadline_s=2 * call.deadline_s)


def _report(work: str, failed: Outcome, progress: Progress) -> None:
    if failed.blameless:
        log.debug(f"Once more: {work} ({failed.fault}).")
        return
    log.debug(failed.details)
    if failed.call.tries >= MAX_TRIES:
        more = " run.log has the details." if progress.has_log else f"\n{failed.details}"
        raise SimrealError(f"{work} failed {MAX_TRIES} times: {failed.fault}.{more}")
    log.warning(f"{work} failed ({failed.fault}). A new worker takes over.")


class Scheduler:
    """Jobs end in any order and are written in sample order, so the bytes are always the same.

    A shard grows on one node. If anything fails there, its draft is dropped and begun again.
    """

    def __init__(
        self,
        plan: Plan,
        pool: Pool,
        drafts: Drafts,
        commit: Callable[[ShardEntry], None],
        progress: Progress,
        view_deadline_s: float,
    ) -> None:
        self._plan, self._pool, self._drafts = plan, pool, drafts
        self._commit, self._progress = commit, progress
        self._calls = JobCalls(view_deadline_s)
        self._jobs = plan.jobs(pool.size)
        self._next_job = next(self._jobs, None)
        self._retries: deque[Call] = deque()
        self._shards: dict[int, _OpenShard] = {}
        self._changed: set[int] = set()  # shards that may have something to write
        self._deliveries: dict[Future[None], Outcome] = {}
        self._under_way = 0

    def run(self, stopping: Callable[[], bool], tick: Callable[[], None] = lambda: None) -> None:
        """Work until the plan is done, or `stopping` says so. `tick` is called after each poll."""
        while (self._next_job or self._shards) and not stopping():
            self._submit_writes()
            while self._pool.idle and (call := self._make_call()):
                self._pool.submit(call)
            for outcome in self._pool.poll(DELIVERY_POLL_S if self._deliveries else POLL_S):
                if outcome.fault:
                    # A service manager's signal reaches the workers too.
                    if not stopping():
                        self._failed(outcome)
                elif outcome.call.has_payload:
                    self._made(outcome)
                else:
                    self._written(outcome)
            for node in self._pool.take_lost_nodes():
                self._forget(node)
            for delivery in [each for each in self._deliveries if each.done()]:
                self._delivered(delivery)
            self._progress.tick()
            tick()
        for delivery in wait(self._deliveries, POLL_S).done:
            if not delivery.exception():
                self._delivered(delivery)

    def _make_call(self) -> Call | None:
        if self._retries:
            return self._retries.popleft()
        job = self._next_job
        if job is None or self._under_way >= jobs_under_way(self._pool.size):
            return None
        self._next_job = next(self._jobs, None)
        self._under_way += 1
        if job.shard not in self._shards:
            samples = self._plan.samples(job.shard)
            self._shards[job.shard] = _OpenShard(samples, Draft(job.shard, 0), job.first)
        return self._calls.first(job)

    def _submit_writes(self) -> None:
        for index in sorted(self._changed):
            shard = self._shards[index]
            if not (self._pool.idle if shard.node is None else self._pool.is_idle_on(shard.node)):
                continue
            self._changed.remove(index)
            if ready := shard.ready():
                self._pool.submit(self._write_call(shard, ready))

    def _write_call(self, shard: _OpenShard, ready: list[Outcome]) -> Call:
        offset, shard.writing = shard.offset, tuple(each.call.jobs[0] for each in ready)
        for job in shard.writing:
            del shard.made[job.first]
        shard.next_sample += sum(each.value.images for each in ready)
        shard.offset += sum(each.value.size_bytes for each in ready)
        count = len(shard.samples) if shard.next_sample == shard.samples.stop else 0
        place = shard.draft, offset, count, self._drafts.upload(shard.draft)
        return Call(
            "write",
            (*place, *(each.payload for each in ready)),
            shard.tries * (WRITE_DEADLINE_S + shard.offset / SLOWEST_WRITE_BYTES_PER_S),
            jobs=shard.writing,
            tries=shard.tries,
            node=shard.node,
        )

    def _made(self, outcome: Outcome) -> None:
        job, report = outcome.call.jobs[0], outcome.value
        shard = self._shards[job.shard]
        shard.made[job.first] = outcome
        self._changed.add(job.shard)
        self._calls.learn(report.wall_s)
        if job.first not in shard.counted:
            shard.counted.add(job.first)
            shard.redrawn_scenes += bool(report.failed_draws)
            self._progress.made(job, report)

    def _written(self, outcome: Outcome) -> None:
        shard = self._shards[outcome.call.jobs[0].shard]
        shard.node = outcome.node
        if outcome.value is None:
            self._under_way -= len(shard.writing)
            shard.written += shard.writing
            shard.writing = ()
            self._changed.add(shard.draft.shard)
        else:
            # Its last jobs count as under way until it has arrived, so a slow way out holds back
            # the workers. The arguments would hold their payloads.
            remote = self._pool.remote(outcome.node)
            delivery = self._drafts.deliver(shard.draft, outcome.value, remote)
            self._deliveries[delivery] = replace(outcome, call=replace(outcome.call, arguments=()))

    def _delivered(self, delivery: Future[None]) -> None:
        outcome = self._deliveries.pop(delivery)
        try:
            delivery.result()
        except DeliveryFailure as failure:
            self._failed(replace(outcome, fault=str(failure), blameless=failure.blameless))
            return
        shard = self._shards.pop(outcome.value.index)
        self._changed.discard(shard.draft.shard)
        self._under_way -= len(shard.writing)
        self._commit(outcome.value.model_copy(update={"redrawn_scenes": shard.redrawn_scenes}))

    def _failed(self, outcome: Outcome) -> None:
        if outcome.call.has_payload:
            self._retries.append(self._calls.again(outcome, self._progress))
            return
        shard = self._shards[outcome.call.jobs[0].shard]
        _report(f"writing {shard_name(shard.draft.shard)}", outcome, self._progress)
        shard.tries += not outcome.blameless
        self._begin_again(shard, outcome.node)

    def _begin_again(self, shard: _OpenShard, node: str) -> None:
        self._drafts.discard(shard.draft, self._pool.remote(node))
        self._retries += map(self._calls.first, [*shard.written, *shard.writing])
        self._under_way += len(shard.written)
        shard.draft = shard.draft._replace(attempt=shard.draft.attempt + 1)
        shard.next_sample, shard.offset, shard.node = shard.samples.start, 0, None
        shard.writing, shard.written = (), []

    def _forget(self, node: str) -> None:
        for shard in self._shards.values():
            # A write or a delivery that is under way tells its own end.
            if shard.node == node and not shard.writing:
                self._begin_again(shard, node)
            for first in [first for first, made in shard.made.items() if made.node == node]:
                self._retries.append(shard.made.pop(first).call)

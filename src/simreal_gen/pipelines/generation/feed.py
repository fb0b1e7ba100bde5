"""Keeps a pool busy a bounded way ahead of a reader, who gets the jobs' records in order."""

import threading
from collections import deque
from collections.abc import Iterator

import ray
from ray.exceptions import ObjectLostError

from simreal_gen.core.errors import SimrealError
from simreal_gen.pipelines.generation.plan import Job
from simreal_gen.pipelines.generation.progress import Progress
from simreal_gen.pipelines.generation.schedule import Call, JobCalls, Outcome, Pool

JOBS_AHEAD_A_WORKER = 4
MOST_IMAGES_AHEAD = 2048
POLL_S = 0.05


class Feed:
    """A thread of its own hands out the jobs, so that workers go on while the reader is busy."""

    def __init__(
        self, pool: Pool, jobs: Iterator[Job], view_deadline_s: float, ahead: int | None
    ) -> None:
        self._pool, self._jobs, self._ahead = pool, jobs, ahead
        self._calls, self._progress = JobCalls(view_deadline_s), Progress()
        self._retries: deque[Call] = deque()
        self._changed = threading.Condition()  # guards all below
        self._next_job = next(jobs, None)
        self._begun: deque[Job] = deque()  # and not yet taken
        self.images_ahead = 0  # in those
        self._records: dict[int, bytes] = {}  # by first sample
        self._error: Exception | None = None
        self._closing = False
        self.thread = threading.Thread(target=self._work, name="simreal-feed", daemon=True)
        self.thread.start()

    def take(self) -> bytes | None:
        """The next job's records, or None after the last."""
        with self._changed:
            while not self._closing and (self._begun or self._next_job):
                if self._begun and self._begun[0].first in self._records:
                    job = self._begun.popleft()
                    self.images_ahead -= len(job.views)
                    return self._records.pop(job.first)
                if self._error:
                    raise self._error
                self._changed.wait()
        return None

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self.thread.join()

    def _work(self) -> None:
        try:
            while not self._closing:
                if not ray.is_initialized():  # Any call would start a new Ray.
                    raise SimrealError("Ray was shut down while a stream used it.")
                while self._pool.idle and (call := self._next_call()):
                    self._pool.submit(call)
                for outcome in self._pool.poll(POLL_S):
                    self._ended(outcome)
                self._pool.take_lost_nodes()  # Records are fetched at once, so none are there.
        except Exception as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()

    def _next_call(self) -> Call | None:
        if self._retries:
            return self._retries.popleft()
        with self._changed:
            if (job := self._next_job) is None:
                return None
            usual = JOBS_AHEAD_A_WORKER * self._pool.size * len(job.views)
            room = self._ahead or min(usual, MOST_IMAGES_AHEAD)
            if self._begun and self.images_ahead + len(job.views) > room:
                return None
            self._begun.append(job)
            self.images_ahead += len(job.views)
            self._next_job = next(self._jobs, None)
        return self._calls.first(job)

    def _ended(self, outcome: Outcome) -> None:
        if outcome.fault:
            self._retries.append(self._calls.again(outcome, self._progress))
            return
        self._calls.learn(outcome.value.wall_s)
        self._progress.count_parts(outcome.value)
        try:
            records = ray.get(outcome.payload)
        except ObjectLostError:
            self._retries.append(outcome.call)
            return
        with self._changed:
            self._records[outcome.call.jobs[0].first] = records
            self._changed.notify_all()

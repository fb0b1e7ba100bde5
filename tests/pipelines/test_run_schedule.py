"""The scheduler and the real shard writer, under a pool that reorders and fails calls."""

import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.files import publish
from simreal_gen.datasets.format import sample_key
from simreal_gen.datasets.reader import read_shard
from simreal_gen.datasets.writer import pack_sample
from simreal_gen.pipelines.run_plan import Plan
from simreal_gen.pipelines.run_progress import Progress
from simreal_gen.pipelines.run_samples import JobReport
from simreal_gen.pipelines.run_schedule import MAX_TRIES, Outcome, Scheduler, jobs_under_way
from simreal_gen.pipelines.run_worker import Worker


class UnreliablePool:
    """Ends calls in random order. A failed call has done its work, but its answer is lost."""

    def __init__(self, size, seed=0, fails=lambda call: False, stalls=None, failed_draws=()):
        self.size, self.calls, self.submitted = size, [], []
        self._random, self._fails, self._stalls = random.Random(seed), fails, stalls
        self._failed_draws = failed_draws

    @property
    def idle(self):
        return self.size - len(self.calls)

    def submit(self, call):
        self.calls.append(call)
        self.submitted.append(call)

    def poll(self, timeout_s):
        assert self.calls, "the scheduler waits for nothing"
        call = self._random.choice(self.calls)
        if call.jobs[0].first == self._stalls:
            return []
        self.calls.remove(call)
        results = self._make(*call.arguments) if call.has_payload else [self._write(call)]
        return [Outcome(call, fault="lost") if self._fails(call) else Outcome(call, *results)]

    def _write(self, call):
        return Worker.write(None, *call.arguments)

    def _make(self, scene, views):
        data = b"".join(pack_sample(sample_key(scene, v), {"a.json": b"1" * scene}) for v in views)
        return JobReport(len(views), len(data), 1.0, self._failed_draws), data


def schedule(plan, pool, folder, stopping=lambda: False):
    entries, progress = [], Progress()

    def commit(entry):
        publish(folder / entry.name)
        entries.append(entry)

    progress.begin(plan.n, plan.missing, pool.size, folder)
    Scheduler(plan, pool, folder, commit, progress, 1000).run(stopping)
    return sorted(entries, key=lambda entry: entry.name)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 300), st.integers(1, 40), st.integers(8, 200), st.integers(1, 9))
def test_row_22_any_order_and_any_retries_give_each_key_once(n, views, shard_size, workers):
    plan, chance = Plan(n, views, shard_size), random.Random(n)
    pool = UnreliablePool(workers, n, lambda c: c.tries < MAX_TRIES and chance.random() < 0.3)
    with tempfile.TemporaryDirectory() as folder:
        entries = schedule(plan, pool, Path(folder))
        keys = [s.key for entry in entries for s in read_shard(Path(folder, entry.name))]
        assert keys == [sample_key(*divmod(index, views)) for index in range(n)]
        assert entries == schedule(plan, UnreliablePool(1), Path(folder))


def test_a_stalled_job_bounds_the_work_under_way_in_a_huge_run(tmp_path):
    pool, polls = UnreliablePool(4, stalls=0), iter(range(2000, -1, -1))
    schedule(Plan(10**10, 8, 1000), pool, tmp_path, lambda: next(polls) == 0)
    assert len(pool.submitted) == jobs_under_way(4)


@pytest.mark.parametrize("workers", [2, 16, 64])
def test_a_small_run_has_a_job_for_every_worker(workers):
    assert len(list(Plan(100, 8, 256).jobs(workers))) >= workers


def test_the_deadline_tightens_once_jobs_have_been_timed(tmp_path):
    pool = UnreliablePool(1)
    schedule(Plan(80, 8, 80), pool, tmp_path)
    deadlines_s = [call.deadline_s for call in pool.submitted if call.has_payload]
    assert (deadlines_s[0], deadlines_s[-1]) == (9000, 300)


def test_a_scene_that_always_fails_stops_the_run(tmp_path):
    pool = UnreliablePool(2, fails=lambda call: call.jobs[0].scene == 3)
    with pytest.raises(SimrealError, match="scene 3 failed 4 times: lost"):
        schedule(Plan(100, 8, 100), pool, tmp_path)


def test_redrawn_scenes_are_counted_and_many_stop_the_run(tmp_path):
    plan = Plan(800, 8, 400)
    entries = schedule(plan, UnreliablePool(2, failed_draws=("too full",)), tmp_path)
    assert [entry.redrawn_scenes for entry in entries] == [50, 50]
    with pytest.raises(SimrealError, match=r"could not be built\. Most often: too full"):
        schedule(plan, UnreliablePool(2, failed_draws=("too full",) * 5), tmp_path)

"""How a cluster's jobs share the work."""

import time
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from studyctl.runtime.control.executors.executor import JobSpec, JobState
from studyctl.runtime.control.items import WorkItem
from studyctl.runtime.control.sharing import surplus, take_job
from studyctl.runtime.control.work_queue import Slot, WorkQueue
from studyctl.runtime.control.workers import worker
from studyctl.spec.records.ledger import ItemBatch, LedgerState


def deal(arms, seeds, jobs, free=None, *, optional=False, batch=1, under_way=0, job_length=None):
    items = [
        WorkItem(f"full/t/l/{arm}/{seed}", "full", "main", f"t/l/{arm}", 1, None)
        for arm in arms
        for seed in range(seeds)
    ]
    ids = [item.id for item in items]
    queue, hands = WorkQueue(items, set(ids), set(), ids if optional else ()), []
    queue.keep_to(ids if optional else [])
    for left in range(free or jobs, 0, -1):
        if queue.has_ready():
            hand = take_job(
                queue, Slot(jobs=jobs, free=left), lambda _: batch, under_way, job_length
            )
            hands.append([item.id[9:].replace("/", "") for item in hand])
            under_way += len(hand)
    return hands


def test_each_job_gets_a_like_mix_of_arms():
    assert deal("ab", 4, 2) == [["a0", "a3", "b0", "b3"], ["a1", "a2", "b1", "b2"]]
    assert deal("ab", 4, 2, batch=2) == [["a0", "a1", "b2", "b3"], ["a2", "a3", "b0", "b1"]]


def test_a_share_of_seeds_that_may_stop_early_has_the_first_of_each_arm():
    assert deal("ab", 4, 2, free=1, optional=True) == [["a0", "a1", "b0", "b1"]]


def test_a_lone_job_leaves_work_for_the_next():
    assert deal("a", 12, 4, free=1, under_way=4) == [["a0", "a1", "a2", "a3"]]


def test_a_share_is_at_most_twice_what_a_job_gets_through():
    assert list(map(len, deal("a", 5000, 2))) == [1000, 1000]
    assert list(map(len, deal("a", 5000, 2, job_length=30))) == [60, 60]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    arms=st.integers(1, 5), seeds=st.integers(1, 30), jobs=st.integers(1, 9), optional=st.booleans()
)
def test_one_round_deals_everything_once(arms, seeds, jobs, optional):
    hands = deal("abcde"[:arms], seeds, jobs, optional=optional)
    dealt = [item for hand in hands for item in hand]
    assert len(dealt) == len(set(dealt)) == arms * seeds
    assert max(map(len, hands)) <= -(-arms * seeds // jobs)


@pytest.mark.parametrize(
    ("queued", "running", "done", "moved"),
    [(10, 3600, 1, ("c", "d")), (10, 500, 49, ()), (86400, 3600, 1, ()), (600, 0, 0, ())],
    ids=["slow", "nearly done", "long queue", "pending"],
)
def test_work_moves_only_if_a_new_job_would_be_sooner(queued, running, done, moved):
    batch = ItemBatch("t", "slurm", tuple("abcd"), time.time() - queued - running, done=done)
    assert surplus(batch, JobState(running_seconds=running), under_way=4, jobs=2) == moved


def test_jobs_that_die_side_by_side_count_once_and_any_work_clears_the_count():
    state, counts = LedgerState(), []
    for tokens, status in (("ab", "unstarted"), ("cd", "unstarted"), ("e", "completed")):
        for each in tokens:
            state.apply(
                {"event": "intent", "token": each, "executor": "", "items": [each], "time": 0}
            )
        for each in tokens:
            facts = {"items": {each: (status, None)}, "false_start": status == "unstarted"}
            state.apply({"event": "settled", "token": each, **facts})
        counts.append(state.false_starts)
    assert counts == [1, 2, 0]


def test_a_worker_starts_no_profile_for_which_its_time_seems_too_short(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    work = SimpleNamespace(check=id, isolation_key=lambda _: ())
    monkeypatch.setattr(worker, "TrainingWork", lambda _: work)
    monkeypatch.setattr(worker, "_has_outgrown", lambda _: False)
    monkeypatch.setattr(
        worker, "time", SimpleNamespace(time=lambda: clock.now, monotonic=lambda: clock.now)
    )
    monkeypatch.setattr("psutil.Process.create_time", lambda _: 0.0)

    def attempt(self, spec, waiting):
        clock.now += 100
        return [next(iter(waiting))]

    monkeypatch.setattr(worker.Worker, "_attempt", attempt)
    items = {f"arm/{seed}": {} for seed in range(9)}
    spec = JobSpec(str(tmp_path), "t", items, 1, walltime_seconds=410)
    assert worker.Worker(spec).carry_out(spec) is None
    assert clock.now == 300

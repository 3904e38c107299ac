"""The schedule and the records, each alone."""

import os
import pickle

import pytest
from studyctl.runtime.control.items import WorkItem, select
from studyctl.runtime.control.work_queue import Slot, WorkQueue
from studyctl.spec import InputError, files, load_study, records
from studyctl.spec.records.paths import StudyPaths
from studyctl.spec.records.results import read_result


def item(name, group="a", block="main", stage="full", needs=()):
    return WorkItem(name, stage, block, group, 1, None, frozenset(needs))


def names(batch):
    return [each.id for each in batch]


def test_a_shared_stage_holds_back_only_what_needs_it():
    shared = item("shared/graph", stage="shared")
    items = [shared, item("shielded", needs=[shared.id]), item("plain")]
    schedule = WorkQueue(items, set(names(items)), set())
    assert names(schedule.take(Slot(size=9))) == ["shared/graph", "plain"]
    assert not schedule.has_ready()
    schedule.complete(shared)
    assert names(schedule.take(Slot())) == ["shielded"]


def test_a_worker_keeps_its_group_then_opens_one_then_helps_before_the_next_block():
    items = [item("a1"), item("a2"), item("b1", "b"), item("c1", "c"), item("c2", "c", "later")]
    schedule = WorkQueue(items, set(names(items)), set())
    slot = Slot(size=9, group="c", taken=frozenset("a"))
    # Only the worker's own group comes in batches, since its pace is known for that alone.
    batches = [names(schedule.take(slot)) for _ in items]
    assert batches == [["c1"], ["b1"], ["a1"], ["a2"], ["c2"]]


@pytest.mark.parametrize(
    ("only", "message"),
    [("seed", "KEY=VALUE"), ("colour=red", "KEY=VALUE"), ("seed=1,7", "The plan has 1, 2")],
)
def test_a_filter_that_cannot_match_is_refused(project, only, message):
    study = load_study(project.root / "study.yaml")
    with pytest.raises(InputError, match=message):
        select(study, [], [only])


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    files.write_json(tmp_path / "a.json", {"x": 1})
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        files.write_json(tmp_path / "a.json", {"x": 2})
    assert [files.read_json(path) for path in tmp_path.iterdir()] == [{"format_version": 1, "x": 1}]


def test_no_prefix_of_a_checkpoint_or_a_result_is_read_as_one(tmp_path):
    checkpoint = pickle.dumps({"format_version": 1, "weights": bytes(range(40))})
    for length in range(len(checkpoint)):
        (tmp_path / "checkpoint.pkl").write_bytes(checkpoint[:length])
        with pytest.raises(files.DamagedFileError):
            records.read_checkpoint(tmp_path / "checkpoint.pkl")
    result = files.json_line({"id": ".", "digests": {}, "outcome": {"x": 1}}).strip()
    for length in range(len(result) + 1):
        (tmp_path / "result.json").write_bytes(result[:length])
        assert bool(read_result(StudyPaths(tmp_path), ".")) == (length == len(result))


def test_a_later_format_and_a_damaged_ledger_are_errors_not_gaps(tmp_path):
    paths = StudyPaths(tmp_path)
    (tmp_path / "result.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="later release"):
        read_result(paths, ".")
    paths.ledger.write_text('{"event": "submitted", "token": "unknown", "job": "1"}\n')
    with pytest.raises(InputError, match=r"ledger\.jsonl is damaged"):
        records.read_ledger(paths)

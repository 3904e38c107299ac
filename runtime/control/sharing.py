"""Sharing the work among a cluster's jobs, so that few of them need wait in its queue.

A job is given all of its share at once, since it must keep busy while no controller runs. What it
has not started can be taken back: when it proves needless, or for a job that would be idle.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from ...spec.execution import MOST_PER_JOB
from ...spec.records.ledger import ItemBatch
from .executors.executor import JobState
from .items import WorkItem
from .work_queue import Slot, WorkQueue

_LEAST_LIMIT = 8  # on a share, however little the jobs before it got through
_WORTH_A_JOB_SECONDS = 300  # of work that another could take, even where no job has to queue


def take_job(
    queue: WorkQueue,
    slot: Slot,
    batch_size: Callable[[str], int],
    under_way: int = 0,
    job_length: int | None = None,
) -> list[WorkItem]:
    """The items of the next job, while other jobs hold `under_way` items.

    Shares are dealt like cards, so that each has a like mix of slow and quick arms. What a job
    leaves must be taken back item by item, so none gets far more than the ledger's `job_length`.
    """
    if slot.jobs is None:
        return queue.take(slot, batch_size)
    batches = list(queue.ready(batch_size))
    ready, taken = sum(map(len, batches)), []
    limit = MOST_PER_JOB if job_length is None else max(2 * job_length, _LEAST_LIMIT)
    share = max(1, min(math.ceil((ready + under_way) / slot.jobs), limit, MOST_PER_JOB))
    hands = max(1, min(slot.free, math.ceil(ready / share)))
    for place, batch in enumerate(batches):
        if len(taken) >= share:
            break
        if (place + place // hands) % hands == 0:  # each round starts one hand earlier
            taken += batch
    by_arm = defaultdict(list)  # since a change of arm may cost a new process and its compilation
    for item in taken:
        queue.remove(item)
        by_arm[item.group].append(item)
    return [item for seeds in by_arm.values() for item in seeds]


def surplus(batch: ItemBatch, job: JobState, under_way: int, jobs: int) -> Sequence[str]:
    """A running job's items beyond its share, if another job would get to them sooner."""
    beyond = batch.items[math.ceil(under_way / jobs) :]
    if job.ending or not beyond:
        return ()
    queued = time.time() - batch.since - job.running_seconds
    ahead = (len(batch.items) - 1) * job.running_seconds / (batch.done + 1)
    return beyond if ahead > max(queued, _WORTH_A_JOB_SECONDS) else ()

"""Progress bars on a terminal, and plain lines elsewhere."""

import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from itertools import islice

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn
from rich.table import Column

from ...spec.phrases import printable
from ...spec.records.paths import StudyPaths
from ...spec.records.states import arm_of, steps_reached
from .items import WorkItem
from .reconciler import Settled

_MOST_BARS = 16
_REFRESH_SECONDS = 0.4


class Display:
    def __init__(self, paths: StudyPaths) -> None:
        self._paths = paths
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TextColumn("{task.fields[left]}", markup=False),
            console=self._console,
            auto_refresh=False,
            transient=True,
            disable=not self._console.is_interactive,
        )
        self._overall = self._bars.add_task("", left="")
        self._running: dict[str, TaskID] = {}
        self._steps: dict[str, int] = {}
        self._most = ""
        self._has_budgets = True  # without them, each item counts as one step
        self._finished = self._steps_to_do = self._steps_done = 0
        self._began = self._refreshed = time.monotonic()

    def say(self, text: str) -> None:
        self._console.print(printable(text))

    def begin(
        self, items: Sequence[WorkItem], completed: set[str], failed: set[str], *, may_stop: bool
    ) -> None:
        """Start counting these items. `may_stop` says that not all may turn out to be needed."""
        is_first, self._steps_done = not self._steps, 0
        self._most = "at most " if may_stop else ""
        self._steps = {item.id: item.steps or 1 for item in items}
        self._has_budgets = all(item.steps for item in items)
        finished = completed | failed
        self._finished = len(finished)
        self._steps_to_do = sum(self._steps[item] for item in self._steps.keys() - finished)
        self._began = time.monotonic()
        if finished and is_first:
            left = len(items) - len(finished)
            left = f"{self._most}{left}" if left else left
            self.say(f"Resuming: {len(completed)} completed, {len(failed)} failed, {left} to run.")
        self._bars.start()

    def settled(self, entries: Iterable[Settled]) -> None:
        """List attempts that ended together. The time left is known only once all are counted."""
        started = [entry for entry in entries if entry.status != "unstarted"]
        for entry in started:
            if entry.status != "interrupted":
                self._finished += 1
                self._steps_done += self._steps[entry.item]
            line = f"[{self._finished}/{self._most}{len(self._steps)}] {entry}"
            if entry.reason or entry.notes:
                self.say(line)
            elif self._bars.disable:
                left = entry is started[-1] and self._time_left(self._steps_done)
                self.say(f"{line} ({left})" if left else line)

    def refresh(self, in_flight: Iterable[Sequence[str]]) -> None:
        """Seeds that train as one program come together, and share a bar."""
        if self._bars.disable or time.monotonic() < self._refreshed + _REFRESH_SECONDS:
            return
        self._refreshed = time.monotonic()
        known = ((batch[-1], len(batch)) for batch in in_flight if batch[-1] in self._steps)
        shown = dict(islice(known, _MOST_BARS))
        for item in self._running.keys() - set(shown):
            self._bars.remove_task(self._running.pop(item))
        steps = self._steps_done
        for item, seeds in shown.items():
            if item not in self._running:
                total = self._steps[item] if self._has_budgets else None
                name = item if seeds == 1 else f"{arm_of(item)}, {seeds} seeds"
                self._running[item] = self._bars.add_task(name, total=total, left="")
            reached = steps_reached(self._paths.item(item))
            if self._has_budgets:
                self._bars.update(self._running[item], completed=reached)
                steps += seeds * reached
            elif reached:
                self._bars.update(self._running[item], left=f"step {reached:,}")
        self._bars.update(
            self._overall,
            description=f"{self._finished} of {self._most}{len(self._steps)} finished",
            completed=steps,
            total=self._steps_to_do,
            left=self._time_left(steps),
            refresh=True,
        )

    def close(self) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def _time_left(self, steps: int) -> str:
        """A phrase for the time left, at the steps per second so far. Empty if that is unknown."""
        if self._most or not 0 < steps < self._steps_to_do:
            return ""
        left = (time.monotonic() - self._began) * (self._steps_to_do - steps) / steps
        return f"about {timedelta(seconds=round(left))} left"

"""Counts all that is not used, by reason."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ...phrases import shortened
from ..lines import RowError, Unusable

# Beside the datasets' names: a whole row, or one turn of a chat, is of no use for any of them.
SOURCE, TURNS = "source", "turns"
_POSITION = re.compile(r"(?<=\[)\d+(?=\])| at (?:line \d+ )?column \d+")
_MAX_REASON = 200


class Skips(dict[tuple[str, str], list[str]]):
    """The file:line of each skipped row or turn, by (what it is missing from, the reason)."""

    def add(self, dataset: str, reason: str, where: str) -> None:
        # Without positions within the row, equal faults are counted together.
        reason = shortened(_POSITION.sub("", reason).removesuffix("."), _MAX_REASON)
        self.setdefault((dataset, reason), []).append(where)

    @contextmanager
    def recording(self, dataset: str, where: str) -> Iterator[None]:
        try:
            yield
        except (Unusable, RowError) as reason:
            self.add(dataset, str(reason), where)

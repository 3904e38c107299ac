"""The record of a `studyctl reproduce`: what was run again, and what that vouches for."""

from dataclasses import dataclass, field

from ..phrases import counted, listed
from .provenance import described


@dataclass(frozen=True)
class Reproduction:
    date: str
    changes: list[str]  # in code and inputs, since the profiles ran
    # By the id of each profile that ran again, the measurements that came out otherwise.
    compared: dict[str, list[str]]
    # If all agreed: the items that now count as made with today's code. Each has the source
    # digests of its files, and the index of the provenance that stands in for theirs.
    covers: dict[str, tuple[list[str | None], int]] = field(default_factory=dict)
    provenances: list[dict[str, list[str]]] = field(default_factory=list)
    pins: dict[str, str] = field(default_factory=dict)  # today's digests of inputs, to the study's

    @property
    def disagreeing(self) -> list[str]:
        return [item for item, keys in self.compared.items() if keys]

    @property
    def sentence(self) -> str:
        after = (
            f"after a change of {described(self.changes)}"
            if self.changes
            else "with no recorded change"
        )
        start = f"On {self.date}, {counted(len(self.compared), 'profile')} ran again, {after}."
        if others := self.disagreeing:
            return f"{start} The outcome differed for {listed(others)}."
        return f"{start} Each gave the same outcome."

"""What is left to find out about one profile."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Request:
    solve: tuple[str, ...]  # the agents that lack an exact best response
    respond: tuple[str, ...]  # those that lack a learned one with the settings below
    always_learn: bool  # or else only where no exact answer can be had
    steps: int
    episodes: int
    cer: bool

    @property
    def is_empty(self) -> bool:
        return not (self.solve or (self.always_learn and self.respond))

"""Pinning a study to a commit of the repository that holds its manifest."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ....spec.errors import InputError
from ....spec.phrases import listed


@dataclass(frozen=True)
class Pin:
    """The git commit that Slurm jobs must find checked out, in a clean worktree."""

    base: Path  # the manifest's folder
    commit: str
    output: str | None  # the study's folder, from the repository's root, if it lies within

    def status_command(self, *, untracked: bool) -> list[str]:
        """A git command that lists what differs from the commit, without writing even the index."""
        command = ["git", "--no-optional-locks", "status", "--porcelain"]
        command.append(f"--untracked-files={'all' if untracked else 'no'}")
        command += ["--", ":/", ":(top,exclude,glob)**/__pycache__/**"]
        return [*command, f":(top,exclude,literal){self.output}"] if self.output else command

    def check(self, *, untracked: bool) -> None:
        head = _run(self.base, ["git", "rev-parse", "HEAD"])
        if head != self.commit:
            raise InputError(
                f"The commit changed from {self.commit[:12]} to {head[:12]}, so no more jobs are "
                "submitted. Check out the first again, or run again to go on with the second."
            )
        if changes := _run(self.base, self.status_command(untracked=untracked)):
            names = listed(line[3:] for line in changes.split("\n"))
            raise InputError(
                f"Slurm jobs need a clean git worktree, but these differ from the commit: {names}. "
                "Commit, remove or ignore them."
            )


def pin_worktree(base: Path, output: Path) -> Pin:
    if not shutil.which("git"):
        raise InputError("Slurm jobs are pinned to a git commit, but git is not on the path.")
    if base.is_relative_to(output):
        raise InputError(f"The output folder {output} holds the manifest; choose another.")
    root = Path(_run(base, ["git", "rev-parse", "--show-toplevel"]))
    inside = str(output.relative_to(root)) if output.is_relative_to(root) else None
    pin = Pin(base, _run(base, ["git", "rev-parse", "--verify", "HEAD"]), inside)
    pin.check(untracked=True)
    return pin


def _run(folder: Path, command: list[str]) -> str:
    done = subprocess.run(
        command, cwd=folder, capture_output=True, check=False, start_new_session=True
    )
    if done.returncode:
        raise InputError(
            f"Slurm jobs are pinned to a commit, so {folder} must be in a git repository that has "
            f"one. git says: {os.fsdecode(done.stderr).strip()}"
        )
    return os.fsdecode(done.stdout).removesuffix("\n")

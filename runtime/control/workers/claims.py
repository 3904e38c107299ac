"""Claim files, which ensure that an attempt runs at most once.

Only one process can create an attempt's claim file, and only that one runs it. The controller
revokes an attempt by creating the file first, empty. A job that turns up later finds the claim
taken and does nothing, so its items can be handed out again.
"""

import os
import socket
from typing import Any

from ....spec.files import json_line
from ....spec.records.paths import AttemptPaths


def this_process() -> dict[str, Any]:
    return {"host": socket.gethostname(), "pid": os.getpid()}


def _create(attempt: AttemptPaths, content: bytes) -> bool:
    attempt.root.mkdir(parents=True, exist_ok=True)
    try:
        with attempt.claim.open("xb") as file:
            file.write(content)
    except FileExistsError:
        return False
    return True


def claim(attempt: AttemptPaths) -> bool:
    """Claim an attempt for this process. Returns False if it was taken or revoked."""
    return _create(attempt, json_line(this_process()))


def withdraw(attempt: AttemptPaths) -> bool:
    """As `revoke`, for a job that is alive: an empty claim may be one that is being written."""
    return _create(attempt, b"")


def revoke(attempt: AttemptPaths) -> bool:
    """Keep an attempt from ever starting. Returns False if a worker has already claimed it."""
    return withdraw(attempt) or not attempt.claim.read_bytes()

"""An attempt runs only in the process that creates its claim file, which one process can.

The controller revokes an attempt by creating that file first, and empty. A job that turns up later
then finds the claim taken and does nothing, so its items can be handed out again.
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
    return _create(attempt, json_line(this_process()))


def revoke(attempt: AttemptPaths) -> bool:
    """Whether the attempt has not started, and now never will."""
    return _create(attempt, b"") or not attempt.claim.read_bytes()

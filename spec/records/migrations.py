"""Reading what release 0.1.0 stored in other ways than later releases do."""

import hashlib
import io
import json
import re
import tokenize
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from ..digests import digest
from ..kinds import KINDS
from .packages import normal_name
from .sources import module_name

FIRST_RELEASE = "0.1.0: "  # starts the values of its provenance, which equal no later ones

_CHANGE = re.compile(r'(?:Changed|,) ([^,]+?) from ("[^"]*"|[^\s,]+) to ')


def first_release_provenance(metadata: Mapping[str, Any]) -> dict[str, list[str]]:
    """A provenance record, from the metadata.json that release 0.1.0 wrote.

    That release digested all of its own source, and the modules that the user's code imports. It
    listed every installed package, used or not, so only those that the settings name count.
    """
    files = metadata["fingerprint"]["values"]["source"]
    own = {name: value for name, value in files.items() if name.startswith("studyctl/")}
    record = {"release": [FIRST_RELEASE + digest(own)[:16]]}
    for name in files.keys() - own.keys():
        record[f"module {module_name(name)}"] = [FIRST_RELEASE + files[name], name]
    references = map(metadata["settings"].get, KINDS[metadata["kind"]].roles.code)
    named = {normal_name(re.split(r"[.:]", text)[0]) for text in references if ":" in (text or "")}
    for name, version in metadata["packages"].items():
        if normal_name(name) in named - {"studyctl"}:
            record[f"package {normal_name(name)}"] = [FIRST_RELEASE + version]
    return record


def first_release_digest(path: Path) -> str | None:
    """Release 0.1.0's digest of a source file, which ignores comments but not docstrings."""
    try:
        text = decode_source(path.read_bytes())
        tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
    except (OSError, SyntaxError, ValueError, tokenize.TokenError):
        return None
    lines = dict(enumerate(text.split("\n"), start=1))
    for token in tokens:
        row, column = token.start
        if token.type in (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE) and row in lines:
            lines[row] = lines[row][:column].rstrip()
            if not lines[row]:
                del lines[row]
    kept = "\n".join(lines.values()).rstrip()
    return FIRST_RELEASE + hashlib.sha256(kept.encode()).hexdigest()[:16]


def first_release_values(
    amendments: Iterable[Mapping[str, Any]], tasks: Iterable[str]
) -> dict[str, dict[str, Any]]:
    """By task, the values that settings had before results, parsed from 0.1.0's amendments."""
    declared: dict[str, dict[str, Any]] = {task: {} for task in tasks}
    for amendment in (each for each in amendments if each["after_results"]):
        touched = {item.split("/")[1] for item in amendment["profiles"]}
        for task in declared if amendment["kind"] == "families" else touched & declared.keys():
            for key, value in _CHANGE.findall(amendment["sentence"]):
                with suppress(ValueError):
                    declared[task].setdefault(key, json.loads(value))
    return declared


def is_same_setting(key: str, stored: Any, now: Any) -> bool:
    """Whether a setting that is written differently means what it did.

    Release 0.1.0's default decision token was <tool_call>, which is now left to the chat template.
    """
    return key.endswith(".decision_token") and stored == "<tool_call>" and now is None


def amendment_kind(entry: dict[str, Any]) -> str:
    """A stored amendment's kind. Release 0.1.0 gave added and removed comparisons the same one."""
    is_dropped = entry["kind"] == "contrasts" and entry["sentence"].startswith("Removed")
    return "dropped_contrasts" if is_dropped else entry["kind"]

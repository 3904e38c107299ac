"""What makes a `cmr` block invalid, in a manifest and in a training loop alike."""

from collections.abc import Iterator, Mapping

from ...errors import suggest
from ...phrases import quoted
from .method import Cmr

Problem = tuple[tuple[str, ...], str, str]  # the key path within the block, the cause, the fix
BARE_PREFILL = ("no decision token follows this prefill", "Name the tokens that decide after it.")


def method_problems(cmr: Cmr) -> Iterator[Problem]:
    """The faults of a `cmr` block, if enabled. A disabled one's keys are refused as inactive."""
    if not cmr.enabled:
        return
    if not cmr.families:
        fix = "Name a twin file, as in `families: {fc: twins.jsonl}`."
        yield ("families",), "CMR is enabled, but has no families", fix
        return
    for key in ("target", "pos_only", "decision_tokens", "prefills"):
        for name in getattr(cmr, key):
            if name not in cmr.families:
                path = (key,) if key == "pos_only" else (key, name)
                yield path, f"unknown family {quoted(name)}", suggest(name, cmr.families)
    for name in cmr.families:
        if name in cmr.prefills and not cmr.decision_of(name).tokens:
            yield ("prefills", name), *BARE_PREFILL
    if cmr.mode == "target" and not cmr.target:
        example = f"`target: {{{next(iter(cmr.families))}: 0.0}}`"
        fix = f"Add one, as in {example}, or use mode: hold."
        yield ("mode",), "the mode is target, but no family has a target", fix
    yield from thinking_problems(cmr.chat_template_kwargs)


def thinking_problems(template_kwargs: Mapping[str, object]) -> Iterator[Problem]:
    if template_kwargs.get("enable_thinking"):
        cause = "with thinking on, the first token is inside the think block and decides nothing"
        yield ("chat_template_kwargs", "enable_thinking"), cause, "Set it to false."

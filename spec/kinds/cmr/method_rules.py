"""What makes a `cmr` block invalid, in a manifest and in a training loop alike."""

from collections.abc import Collection, Iterator, Mapping

from ...errors import suggest
from ...phrases import quoted
from .method import Cmr

Problem = tuple[tuple[str, ...], str, str]  # the key path within the block, the cause, the fix
BARE_PREFILL = ("no decision token follows this prefill", "Name the tokens that decide after it.")


def method_problems(cmr: Cmr, measured: Collection[str] = ()) -> Iterator[Problem]:
    """The faults of a `cmr` block that is enabled, or that gives `measured` families' decisions.

    A manifest refuses a disabled block's keys as inactive.
    """
    if not cmr.enabled and not measured:
        return
    if cmr.enabled and not cmr.families:
        fix = "Name a twin file, as in `families: {fc: twins.jsonl}`."
        yield ("families",), "CMR is enabled, but has no families", fix
        return
    families = list(dict.fromkeys([*cmr.families, *measured]))
    for key in ("target", "pos_only", "decision_tokens", "prefills"):
        known = cmr.families if key == "target" else families
        for name in getattr(cmr, key):
            if name not in known:
                path = (key,) if key == "pos_only" else (key, name)
                yield path, f"unknown family {quoted(name)}", suggest(name, known)
    for name in families:
        if name in cmr.prefills and not cmr.decision_of(name).tokens:
            yield ("prefills", name), *BARE_PREFILL
    if cmr.enabled and cmr.mode == "target" and not cmr.target:
        example = f"`target: {{{next(iter(cmr.families))}: 0.0}}`"
        fix = f"Add one, as in {example}, or use mode: hold."
        yield ("mode",), "the mode is target, but no family has a target", fix
    yield from thinking_problems(cmr.chat_template_kwargs)


def thinking_problems(template_kwargs: Mapping[str, object]) -> Iterator[Problem]:
    if template_kwargs.get("enable_thinking"):
        cause = "with thinking on, the first token is inside the think block and decides nothing"
        yield ("chat_template_kwargs", "enable_thinking"), cause, "Set it to false."

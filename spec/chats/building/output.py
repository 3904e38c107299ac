"""Writes the built files, and tells the user what they hold and how to use them."""

import os
from collections.abc import Iterator
from pathlib import Path
from string import digits

import yaml

from ...errors import InputError
from ...files import write_bytes
from ...phrases import counted, listed, one_line
from .files import FAMILIES, PROMPTS, WARMUP, BuiltFiles, file_name
from .skips import SOURCE, TURNS

_DATASETS = (*FAMILIES, PROMPTS, WARMUP)
_MAX_REASONS = 12  # that are printed for one dataset


def write_files(built: BuiltFiles, folder: Path, *, force: bool = False) -> None:
    """Write the files to `folder`, once every check has passed. `force` replaces files."""
    if not any(_counts(built, family) != (0, 0) for family in FAMILIES):
        reasons = map(one_line, _skipped(built))
        raise InputError("\n".join(["These sources give no twins.", *reasons]))
    files = {folder / name: lines for name, lines in built.files().items()}
    sources = set(map(os.path.realpath, built.sources))
    for path in files:
        if os.path.realpath(path) in sources or os.path.isdir(path):  # noqa: PTH112 (never raises)
            what = "a source or a folder"
            raise InputError(f"{one_line(str(path))} is {what}. Choose another --output.")
    if not force and (present := [str(path) for path in files if os.path.lexists(path)]):
        raise InputError(
            f"These files exist: {one_line(listed(present))}. "
            "Choose another --output, or replace them with --force."
        )
    for path, lines in files.items():
        try:
            write_bytes(path, "\n".join([*lines, ""]).encode())
        except OSError as error:
            cause = "its folder is a file" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(f"Cannot write {one_line(str(path))}: {cause}.") from None


def describe(built: BuiltFiles, folder: Path) -> str:
    read = [f"Read {path}: {counted(rows, 'row')}" for path, rows in built.sources.items()]
    sections = (
        read,
        _table(built, folder),
        _skipped(built),
        _notes(built),
        _warnings(built, folder),
    )
    texts = ["\n".join(map(one_line, section)) for section in sections]
    return "\n\n".join([*filter(None, texts), _manifest_lines(built, folder)])


def _counts(built: BuiltFiles, dataset: str) -> tuple[int, int]:
    return len(built.training.get(dataset, ())), len(built.held_out.get(dataset, ()))


def _table(built: BuiltFiles, folder: Path) -> Iterator[str]:
    yield f"Wrote to {folder}:"
    yield f"  {'':8}{'training':>9}{'held out':>10}"
    for dataset in _DATASETS:
        if dataset in (*built.options.families, PROMPTS, WARMUP):
            training, held_out = _counts(built, dataset)
            yield f"  {dataset:8}{training:>9}{'-' if dataset == WARMUP else held_out:>10}"


def _skipped(built: BuiltFiles) -> Iterator[str]:
    if built.skips:
        yield "Skipped (source: whole rows; turns: the assistant's turns in chats):"
    for dataset in (SOURCE, TURNS, *_DATASETS):
        found = [(why, places) for (name, why), places in built.skips.items() if name == dataset]
        found.sort(key=lambda each: (-len(each[1]), each[0]))
        if rest := [place for _, places in found[_MAX_REASONS:] for place in places]:
            found[_MAX_REASONS:] = [("for other reasons", rest)]
        for reason, places in found:
            first = Path(min(places, key=_in_file_order)).name
            yield f"  {dataset:8}{len(places):>6}  {reason} (first at {first})"


def _in_file_order(place: str) -> tuple[str, int]:
    name = place.rstrip("]").rstrip(digits)
    return name, int(place[len(name) :].rstrip("]"))


def _notes(built: BuiltFiles) -> Iterator[str]:
    if built.left_out:
        ranked = sorted(built.left_out.items(), key=lambda each: (-each[1], each[0]))
        things = (f"{name} ({counted(rows, 'row')})" for name, rows in ranked)
        yield f"Left out of the chats: {listed(things, _MAX_REASONS)}."
    if built.common_tools and not built.options.share_tools:
        yield (
            f"Most chats offer {listed(built.common_tools)}, so both sides of the split use these. "
            "Held-out rows are new requests, not new tools."
        )


def _warnings(built: BuiltFiles, folder: Path) -> Iterator[str]:
    for dataset in (*FAMILIES, PROMPTS):
        if any(counts := _counts(built, dataset)) and not all(counts):
            yield (
                f"Warning: {dataset} has rows on one side of the split only, so a study cannot "
                "use it. Add rows, or try another --seed or --held-out."
            )
    names = {file_name(dataset, held_out) for dataset in _DATASETS for held_out in (False, True)}
    others = sorted(names - built.files().keys())
    if older := [name for name in others if os.path.lexists(folder / name)]:
        yield f"Warning: older files may belong to another split: {', '.join(older)}."


def _manifest_lines(built: BuiltFiles, folder: Path) -> str:
    def path(dataset: str, held_out: bool = False) -> str:
        return str(folder / file_name(dataset, held_out))

    families = [name for name in FAMILIES if all(_counts(built, name))]
    if not families:
        return "No family has twins on both sides of the split."
    task: dict[str, object] = {}
    if all(_counts(built, PROMPTS)):
        task |= {"prompts": path(PROMPTS), "held_out_prompts": path(PROMPTS, held_out=True)}
    if built.training.get(WARMUP):
        task["warmup"] = {"data": path(WARMUP)}
    task["twins"] = {name: {"held_out": path(name, held_out=True)} for name in families}
    cmr = {"enabled": True, "families": {name: path(name) for name in families}}
    return (
        "# For a manifest in this folder.\n"
        f"# Under the task:\n{_as_yaml(task)}# Under a variant:\n{_as_yaml({'cmr': cmr})}"
    ).rstrip()


def _as_yaml(keys: dict[str, object]) -> str:
    return yaml.safe_dump(
        keys, sort_keys=False, default_flow_style=None, allow_unicode=True, width=1000
    )

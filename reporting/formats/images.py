"""A document's plots as files."""

from collections.abc import Iterator, Sequence
from functools import partial

from .blocks import Block
from .plots import Plot


def plots_in(blocks: Sequence[Block]) -> list[Plot]:
    return [block for block in blocks if isinstance(block, Plot)]


def _files(extension: str, blocks: Sequence[Block]) -> Iterator[tuple[str, bytes]]:
    for plot in plots_in(blocks):
        yield plot.file(extension), plot.image(extension)


png_files = partial(_files, "png")
pdf_files = partial(_files, "pdf")

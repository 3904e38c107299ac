"""One module per format. Each turns a document's blocks into files, by their path in the study."""

from collections.abc import Callable, Iterator, Sequence

from . import csv, images, latex
from .blocks import Block

Export = Callable[[Sequence[Block]], Iterator[tuple[str, bytes]]]

# What can be written beside the Markdown.
EXPORTS: dict[str, Export] = {"latex": latex.files, "csv": csv.files, "pdf": images.pdf_files}

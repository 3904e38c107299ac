"""One module per format. Each turns a document into files, by their path in the study."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from . import csv, html, latex
from .elements import Element, plot_files

Export = Callable[[Sequence[Element]], Iterator[tuple[str, bytes]]]

# What can be written beside the Markdown.
EXPORTS: dict[str, Export] = {
    "html": html.files,
    "latex": latex.files,
    "csv": csv.files,
    "pdf": partial(plot_files, extension="pdf"),
}

"""A document as Markdown."""

import re
from collections.abc import Sequence
from urllib.parse import quote

from tabulate import tabulate

from ...spec.phrases import one_line
from .elements import Bullets, Element, Folded, Heading, Table
from .plots import Plot

# Only what could start markup, so that the file also reads well unrendered (no_cer, [0.1, 0.2]).
_MARKUP = re.compile(r"[\\`*|~$#]|(?<![^\W_])_|_(?![^\W_])|<(?! )|&(?! )|(?<=\])[(:]")


def escape(text: str) -> str:
    """Plain text as one line of Markdown. It must not be given the start of a line to itself."""
    return _MARKUP.sub(r"\\\g<0>", one_line(" ".join(text.split())))


def render(elements: Sequence[Element]) -> str:
    return "\n\n".join(map(_element, elements)) + "\n"


def _element(element: Element) -> str:
    match element:
        case str():
            return escape(element)
        case Heading(level, text):
            return f"{'#' * level} {escape(text)}"
        case Bullets(sentences):
            return "\n".join(f"- {escape(sentence)}" for sentence in sentences)
        case Table():
            headers, *rows = ([escape(text) for text in row] for row in element.texts())
            return tabulate(rows, headers, "github", disable_numparse=True)
        case Folded(title, elements):
            return f"<details><summary>{title}</summary>\n\n{render(elements)}\n</details>"
        case Plot(name, caption):
            return f"![{escape(name)}]({quote(element.file('png'))})\n\n*{escape(caption)}*"

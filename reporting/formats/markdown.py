"""A document as Markdown."""

import re
from collections.abc import Sequence
from urllib.parse import quote

from tabulate import tabulate

from ...spec.phrases import one_line
from .elements import Bullets, Element, Folded, Heading, Table, Tidy, abridged, headline_of
from .plots import Plot

MAX_PADDED = 100  # characters in a cell; with a longer one, columns are not aligned

# Only what could start markup, so that the file also reads well unrendered (no_cer, [0.1, 0.2]).
_MARKUP = re.compile(r"[\\`*|~$#]|(?<![^\W_])_|_(?![^\W_])|<(?!=? )|&(?! )|(?<=\])[(:]")


def escape(text: str) -> str:
    """Plain text as one line of Markdown. It must not be given the start of a line to itself."""
    return _MARKUP.sub(r"\\\g<0>", one_line(" ".join(text.split())))


def render(elements: Sequence[Element]) -> str:
    return _elements(abridged(elements))


def _elements(elements: Sequence[Element]) -> str:
    return "\n\n".join(map(_element, elements)) + "\n"


def _item(sentence: str) -> str:
    headline, rest = map(escape, headline_of(sentence))
    return f"- {headline and f'**{headline}** '}{rest}"


def _table(table: Table) -> str:
    headers, *rows = ([escape(text) for text in row] for row in table.texts())
    if any(len(text) > MAX_PADDED for row in rows for text in row):
        lines = (headers, ["---"] * len(headers), *rows)
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return tabulate(rows, headers, "github", disable_numparse=True)


def _element(element: Element) -> str:
    match element:
        case str():
            return escape(element)
        case Heading(level, text):
            return f"{'#' * level} {escape(text)}"
        case Bullets(sentences):
            return "\n".join(map(_item, sentences))
        case Table():
            return _table(element) + (element.caption and f"\n\n*{escape(element.caption)}*")
        case Folded(title, elements):
            return f"<details><summary>{title}</summary>\n\n{_elements(elements)}\n</details>"
        case Plot(name, caption):
            return f"![{escape(name)}]({quote(element.file('png'))})\n\n*{escape(caption)}*"
        case Tidy():
            return ""

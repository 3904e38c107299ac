"""A document as one HTML file, which holds its plots and asks for nothing else."""

import html
from base64 import b64encode
from collections.abc import Iterator, Sequence

from ...spec.phrases import one_line
from ...spec.records.report_files import PAGE
from .elements import Bullets, Element, Folded, Heading, Table, Tidy, abridged, headline_of
from .plots import Plot

MAX_UNWRAPPED = 34  # characters in a cell

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff;
  max-width: 92em; margin: 2em auto; padding: 0 1.5em; overflow-wrap: break-word }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ccc }
p, li { max-width: 56em }
li { margin: .4em 0 }
nav a { margin-right: 1em; color: #0060a0; display: inline-block }
.table { overflow-x: auto; margin: 1em 0 }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums;
  border-top: 2px solid; border-bottom: 2px solid }
th, td { padding: .3em .7em; text-align: left; vertical-align: top }
th { vertical-align: bottom; border-bottom: 1px solid }
td { white-space: nowrap }
td.long { white-space: normal; min-width: 16em }
tbody tr:nth-child(even) { background: #f5f5f5 }
figure { margin: 1.5em 0 }
img { width: 100%; max-width: 56em }
figcaption, .caption { max-width: 64em; font-size: 13px; color: #444 }
summary { cursor: pointer; color: #0060a0; margin: .5em 0 }
@media print { nav { display: none } td { white-space: normal } figure { break-inside: avoid } }
"""


def escape(text: str) -> str:
    return html.escape(one_line(" ".join(text.split())))


def files(elements: Sequence[Element]) -> Iterator[tuple[str, bytes]]:
    yield PAGE, render(elements).encode()


def render(elements: Sequence[Element]) -> str:
    """The page. Its first element is its title."""
    title, *rest = abridged(elements)
    assert isinstance(title, Heading)
    links = " ".join(
        f'<a href="#{_anchor(each)}">{escape(each.text)}</a>'
        for each in rest
        if isinstance(each, Heading) and each.level == 2
    )
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<link rel="icon" href="data:,">\n'  # or a browser would ask its server for one
        f"<title>{escape(title.text)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n"
        f"{_element(title)}\n<nav>{links}</nav>\n{_elements(rest)}\n</body>\n</html>\n"
    )


def _anchor(heading: Heading) -> str:
    return escape("-".join(heading.text.lower().split()))


def _elements(elements: Sequence[Element]) -> str:
    return "\n".join(map(_element, elements))


def _element(element: Element) -> str:
    match element:
        case str():
            return f"<p>{escape(element)}</p>"
        case Heading(level, text):
            anchor = f' id="{_anchor(element)}"' if level == 2 else ""
            return f"<h{level}{anchor}>{escape(text)}</h{level}>"
        case Bullets(sentences):
            return "\n".join(("<ul>", *map(_item, sentences), "</ul>"))
        case Table():
            return _table(element)
        case Folded(title, elements):
            return f"<details><summary>{escape(title)}</summary>\n{_elements(elements)}\n</details>"
        case Plot(name, caption):
            source = f"data:image/png;base64,{b64encode(element.image('png')).decode()}"
            return (
                f'<figure><img alt="{escape(name)}" src="{source}">\n'
                f"<figcaption>{escape(caption)}</figcaption></figure>"
            )
        case Tidy():
            return ""


def _item(sentence: str) -> str:
    headline, rest = map(escape, headline_of(sentence))
    return f"<li>{headline and f'<strong>{headline}</strong> '}{rest}</li>"


def _table(table: Table) -> str:
    def cell(text: str) -> str:
        opening = '<td class="long">' if len(text) > MAX_UNWRAPPED else "<td>"
        return f"{opening}{escape(text)}</td>"

    headers, *rows = table.texts()
    head = "".join(f'<th scope="col">{escape(header)}</th>' for header in headers)
    body = "\n".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in rows)
    return (
        f'<div class="table"><table>\n<thead><tr>{head}</tr></thead>\n<tbody>\n{body}\n</tbody>\n'
        f"</table></div>{table.caption and _caption(table.caption)}"
    )


def _caption(text: str) -> str:
    return f'\n<p class="caption">{escape(text)}</p>'

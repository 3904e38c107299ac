"""A document as LaTeX: each table in a file for a paper to input, and the whole as an article."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from ...spec.phrases import one_line
from ...spec.records.report_files import ARTICLE
from .elements import (
    Bullets,
    Element,
    Folded,
    Heading,
    Table,
    Tidy,
    abridged,
    headline_of,
    plot_files,
    unfolded,
)
from .plots import Plot

ROWS_PER_PAGE = 30
MAX_UNWRAPPED = 70  # characters in a cell

_PREAMBLE = r"""\documentclass{article}
\usepackage[a4paper,landscape,margin=15mm]{geometry}
\usepackage{iftex}
\ifPDFTeX\usepackage[T1]{fontenc}\usepackage{lmodern}\fi
\usepackage{booktabs,graphicx}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\newcommand{\fitted}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}
\begin{document}
"""
_HEADINGS = {1: "section", 2: "subsection", 3: "subsubsection"}
_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_SYMBOLS = "leq geq approx neq rightarrow leftarrow infty in wedge vee surd pm uparrow downarrow"
_MATHS = {"<": "<", ">": ">", "|": "|", "−": "-", "∗": "^*", "†": r"^\dagger", "‡": r"^\ddagger"}
_MATHS |= {
    char: f"\\{name}"
    for chars, names in (
        ("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK),
        ("≤≥≈≠→←∞∈∧∨✓±↑↓", _SYMBOLS),
    )
    for char, name in zip(chars, names.split(), strict=True)
}
_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # which a preceding \\ or \item would take as its own
    | {char: rf"\ensuremath{{{maths}}}" for char, maths in _MATHS.items()}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"`": r"\textasciigrave{}", "–": "--", "…": r"\dots{}"}
)
# Beyond what pdfLaTeX sets in the T1 encoding: all past Latin Extended-A, and a few within it.
_FOREIGN = re.compile("[^\0-ž‘’“”—€]|[ĦħĸĿŀŉŦŧ]")
_LIGATURE = re.compile(r"([-,'])(?=\1)")
_MINUS = re.compile(r"(?<![^\s(\[])-(?=\d)")


def escape(text: str) -> str:
    """Plain text as one line of LaTeX that prints it."""
    text = _MINUS.sub("−", one_line(" ".join(unicodedata.normalize("NFC", text).split())))
    # A ligature is broken by a mark that `one_line` has ruled out of the text itself.
    text = _LIGATURE.sub("\\1\0", text).translate(_ESCAPES).replace("\0", r"\kern0pt{}")
    return _FOREIGN.sub(_by_engine, text)


def _by_engine(found: re.Match[str]) -> str:
    """The character for XeLaTeX and LuaLaTeX; its code point for pdfLaTeX, which would stop."""
    return rf"{{\ifdefined\Umathchar {found[0]}\else[U+{ord(found[0]):04X}]\fi}}"


def files(elements: Sequence[Element]) -> Iterator[tuple[str, bytes]]:
    yield from plot_files(elements, "pdf")
    for element in unfolded(elements):
        if isinstance(element, Table):
            yield element.file("tex"), f"{_fragment(element)}\n".encode()
    body = _elements(abridged(elements))
    yield ARTICLE, f"{_PREAMBLE}\n{body}\n\n\\end{{document}}\n".encode()


def _fragment(table: Table) -> str:
    """A bare table to input, or with a caption a whole one, no wider than the line."""
    caption = table.caption and rf"\caption{{{escape(table.caption)}}}\label{{tab:{table.name}}}"
    if len(table.rows) > ROWS_PER_PAGE:
        return _tabular(table.texts(), "longtable", caption)
    if not caption:
        return _tabular(table.texts())
    lines = (
        r"\begin{table}\centering\small\setlength{\tabcolsep}{4pt}",
        caption + r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        _tabular(table.texts()) + "}",
        r"\end{table}",
    )
    return "\n".join(lines)


def _item(sentence: str) -> str:
    headline, rest = map(escape, headline_of(sentence))
    return rf"\item \textbf{{{headline}}} {rest}" if headline else rf"\item {rest}"


def _elements(elements: Sequence[Element]) -> str:
    return "\n\n".join(map(_element, elements))


def _element(element: Element) -> str:
    match element:
        case str():
            return escape(element)
        case Heading(level, text):
            return rf"\{_HEADINGS[level]}*{{{escape(text)}}}"
        case Bullets(sentences):
            items = map(_item, sentences)
            return "\n".join((r"\begin{itemize}", *items, r"\end{itemize}"))
        case Table():
            # A longtable cannot be scaled to the page's width, but each page of a table can.
            headers, *rows = element.texts()
            pages = (rows[at : at + ROWS_PER_PAGE] for at in range(0, len(rows), ROWS_PER_PAGE))
            parts = [rf"\fitted{{{_tabular([headers, *page])}}}" for page in pages]
            return "\n\n".join(filter(None, [*parts, escape(element.caption)]))
        case Folded(title, elements):
            return f"\\textbf{{{escape(title)}}}\\nopagebreak\n\n{_elements(elements)}"
        case Plot(_, caption):
            size = r"width=\linewidth,height=0.7\textheight,keepaspectratio"
            image = rf"\includegraphics[{size}]{{{element.file('pdf')}}}"
            return f"{image}\\\\*\n\\emph{{{escape(caption)}}}"
        case Tidy():
            return ""


def _tabular(texts: list[list[str]], environment: str = "tabular", caption: str = "") -> str:
    widths = (max(map(len, column)) for column in zip(*texts, strict=True))
    columns = "".join("l" if width <= MAX_UNWRAPPED else "p{9cm}" for width in widths)
    headers, *rows = (" & ".join(map(escape, row)) + r" \\" for row in texts)
    head = [r"\toprule", headers, r"\midrule", *([r"\endhead"] * (environment == "longtable"))]
    if caption:  # on the first page only
        head[:0] = [caption + r"\\", *head[:-1], r"\endfirsthead"]
    lines = (rf"\begin{{{environment}}}{{{columns}}}", *head, *rows, r"\bottomrule")
    return "\n".join((*lines, rf"\end{{{environment}}}"))

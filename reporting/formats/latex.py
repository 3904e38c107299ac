"""A document as LaTeX: each table in a file for a paper to input, and the whole as an article."""

import re
from collections.abc import Iterator, Sequence

from ...spec.phrases import one_line
from ..blocks import Block, Bullets, Folded, Heading, Table, unfolded
from ..plots import Plot
from .images import pdf_files

ARTICLE = "summary.tex"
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
_MATHS = {
    **{"<": "<", ">": ">", "|": "|", "−": "-", "≤": r"\leq", "≥": r"\geq", "≈": r"\approx"},
    **{"→": r"\rightarrow", "δ": r"\delta", "ε": r"\varepsilon"},
}
_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # which a preceding \\ or \item would take as its own
    | {char: rf"\ensuremath{{{maths}}}" for char, maths in _MATHS.items()}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"`": r"\textasciigrave{}", "–": "--", "…": r"\dots{}"}
)
_LIGATURE = re.compile(r"([-,'])(?=\1)")
_MINUS = re.compile(r"(?<![^\s(\[])-(?=\d)")


def escape(text: str) -> str:
    """Plain text as one line of LaTeX that prints it."""
    text = _MINUS.sub("−", one_line(" ".join(text.split())))
    # A ligature is broken by a mark that `one_line` has ruled out of the text itself.
    return _LIGATURE.sub("\\1\0", text).translate(_ESCAPES).replace("\0", r"\kern0pt{}")


def files(blocks: Sequence[Block]) -> Iterator[tuple[str, bytes]]:
    yield from pdf_files(blocks)
    for block in unfolded(blocks):
        if isinstance(block, Table):
            environment = "tabular" if len(block.rows) <= ROWS_PER_PAGE else "longtable"
            yield block.file("tex"), f"{_tabular(block.texts(), environment)}\n".encode()
    yield ARTICLE, f"{_PREAMBLE}\n{_blocks(blocks)}\n\n\\end{{document}}\n".encode()


def _blocks(blocks: Sequence[Block]) -> str:
    return "\n\n".join(map(_block, blocks))


def _block(block: Block) -> str:
    match block:
        case str():
            return escape(block)
        case Heading(level, text):
            return rf"\{_HEADINGS[level]}*{{{escape(text)}}}"
        case Bullets(sentences):
            items = (rf"\item {escape(sentence)}" for sentence in sentences)
            return "\n".join((r"\begin{itemize}", *items, r"\end{itemize}"))
        case Table():
            # A longtable cannot be scaled to the page's width, but each page of a table can.
            headers, *rows = block.texts()
            pages = (rows[at : at + ROWS_PER_PAGE] for at in range(0, len(rows), ROWS_PER_PAGE))
            return "\n\n".join(rf"\fitted{{{_tabular([headers, *page])}}}" for page in pages)
        case Folded(title, blocks):
            return f"\\textbf{{{escape(title)}}}\\nopagebreak\n\n{_blocks(blocks)}"
        case Plot(_, caption):
            size = r"width=\linewidth,height=0.7\textheight,keepaspectratio"
            image = rf"\includegraphics[{size}]{{{block.file('pdf')}}}"
            return f"{image}\\\\*\n\\emph{{{escape(caption)}}}"


def _tabular(texts: list[list[str]], environment: str = "tabular") -> str:
    widths = (max(map(len, column)) for column in zip(*texts, strict=True))
    columns = "".join("l" if width <= MAX_UNWRAPPED else "p{9cm}" for width in widths)
    headers, *rows = (" & ".join(map(escape, row)) + r" \\" for row in texts)
    head = [r"\toprule", headers, r"\midrule", *([r"\endhead"] * (environment == "longtable"))]
    lines = (rf"\begin{{{environment}}}{{{columns}}}", *head, *rows, r"\bottomrule")
    return "\n".join((*lines, rf"\end{{{environment}}}"))

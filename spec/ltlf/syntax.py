"""The grammar of formulas."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from ..phrases import shortened
from .limits import MAX_CHARACTERS, MAX_DEPTH, FormulaError, FormulaTooLargeError

GRAMMAR = r"""
?start: implication | implication IFF start -> binary
?implication: disjunction | disjunction IMPLIES implication -> binary
?disjunction: conjunction (_OR conjunction)*
?conjunction: binary (_AND binary)*
?binary: unary | unary BINARY binary
?unary: UNARY unary | NAME -> name | QUOTED -> quoted | "(" start ")" -> brackets

IFF: "<->" | "<=>"
IMPLIES: "->" | "=>"
_OR: "||" | "|"
_AND: "&&" | "&"
BINARY: /[URWM]\b/
UNARY: /[!~]|<>|\[\]|X ?\[!\]|(WX|[XFG])(?=(WX|[XFG])*\b)/
NAME: /[a-z_][A-Za-z0-9_]*/
QUOTED: /"[^"\n]+"/
%ignore /\s+/
"""
CONSTANTS = ("true", "false", "last")
SPELLINGS = {"~": "!", "<>": "F", "[]": "G", "=>": "->", "<=>": "<->", "X [!]": "X[!]"}
SYNTAX_HELP = (
    "The operators are ! & | -> <-> X WX F G U R W M. A proposition starts with a lower-case "
    "letter or stands in double quotes."
)
# Patterns in the operators of a chain without brackets, and how other tools read it.
OTHER_READINGS = {
    r"(^| )-> ->": "ltlf2dfa groups it to the left",
    r"<->.*<->": "ltlf2dfa takes it to mean that all of its terms are equal",
    r"(^| )-> <->": "Spot binds -> and <-> alike, from the right",
    r"R U": "ltlf2dfa binds R tighter than U",
}


class Formula(NamedTuple):
    operator: str  # in its first spelling, or "atom"
    operands: tuple["Formula", ...] = ()
    name: str = ""
    depth: int = 0
    bracketed: bool = False  # as it was written

    def parts(self) -> Iterator["Formula"]:
        """The formula and all its subformulas, from left to right."""
        waiting: list[Formula] = [self]
        while waiting:
            yield (part := waiting.pop())
            waiting += reversed(part.operands)

    def __str__(self) -> str:
        """The formula with brackets around every operand that has a binary operator."""
        if self.operator == "atom":
            plain = re.fullmatch(r"[a-z_]\w*", self.name, re.ASCII) and self.name not in CONSTANTS
            return self.name if plain else f'"{self.name}"'
        texts = [f"({each})" if len(each.operands) > 1 else str(each) for each in self.operands]
        if len(texts) > 1:
            return f" {self.operator} ".join(texts)
        return ("" if self.operator == "!" else " ").join([self.operator, *texts])


def _apply(operator: str, *operands: Formula) -> Formula:
    depth = 1 + max(operand.depth for operand in operands)
    if depth > MAX_DEPTH:
        raise FormulaTooLargeError(f"the formula nests more than {MAX_DEPTH} operators")
    return Formula(SPELLINGS.get(operator, str(operator)), operands, depth=depth)


@v_args(inline=True)
class _Builder(Transformer[Token, Formula]):
    def name(self, word: Token) -> Formula:
        return Formula(str(word)) if word in CONSTANTS else Formula("atom", name=str(word))

    def quoted(self, text: Token) -> Formula:
        return Formula("atom", name=text[1:-1])

    def brackets(self, formula: Formula) -> Formula:
        return formula._replace(bracketed=True)

    def unary(self, operator: Token, operand: Formula) -> Formula:
        return _apply(operator, operand)

    def conjunction(self, *operands: Formula) -> Formula:
        return _apply("&", *operands)

    def disjunction(self, *operands: Formula) -> Formula:
        return _apply("|", *operands)

    def binary(self, left: Formula, operator: Token, right: Formula) -> Formula:
        return _apply(operator, left, right)


@cache
def _parser() -> Lark:
    return Lark(GRAMMAR, parser="lalr", lexer="basic", transformer=_Builder())


def parse(text: str) -> Formula:
    if len(text) > MAX_CHARACTERS:
        raise FormulaTooLargeError(f"the formula is longer than {MAX_CHARACTERS:,} characters")
    try:
        formula = _parser().parse(text)
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            fix = "Close the parenthesis." if "RPAR" in error.expected else "Add an operand."
            raise FormulaError("the formula ends too early", fix) from None
        start = error.pos_in_stream or 0
        found = text[start:].split()[0][:20]
        cause = f"unexpected {found!r} at character {start + 1} of the formula"
        raise FormulaError(cause, SYNTAX_HELP) from None
    assert isinstance(formula, Formula)
    if {"X", "X[!]"} <= {part.operator for part in formula.parts()}:
        raise FormulaError(
            "the formula has both X[!] and a plain X, which is weak in the tools that write X[!] "
            "and strong here",
            "Write WX where the trace may end, and X[!] where it must go on.",
        )
    return formula


def grouping_warnings(formula: Formula) -> tuple[str, ...]:
    """A sentence for each chain without brackets that other tools group differently."""
    warnings, covered = [], set()
    for part in formula.parts():
        if id(part) not in covered and (links := _chain(part)):
            covered.update(map(id, links))
            operators = " ".join(link.operator for link in links)
            if others := [
                text for key, text in OTHER_READINGS.items() if re.search(key, operators)
            ]:
                warnings.append(
                    f"a chain is read as `{shortened(str(part), 200, tail=80)}`, but "
                    f"{', and '.join(others)}. Add brackets to say which you mean."
                )
    return tuple(dict.fromkeys(warnings))


def _chain(formula: Formula) -> list[Formula]:
    """The arrows, or the binary temporal operators, that meet here unbracketed, left to right."""
    for family in (("->", "<->"), ("U", "R", "W", "M")):
        if formula.operator in family:
            left, right = (
                _chain(each) if each.operator in family and not each.bracketed else []
                for each in formula.operands
            )
            return [*left, formula, *right]
    return []

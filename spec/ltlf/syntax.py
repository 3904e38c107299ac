"""The grammar of formulas."""

from dataclasses import dataclass
from functools import cache

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from .limits import MAX_CHARACTERS, MAX_DEPTH, FormulaError, FormulaTooLargeError

GRAMMAR = r"""
?start: implication | implication "<->" start -> equivalence
?implication: disjunction | disjunction "->" implication
?disjunction: conjunction ("|" conjunction)*
?conjunction: binary ("&" binary)*
?binary: unary | unary BINARY binary
?unary: UNARY unary | NAME -> name | QUOTED -> quoted | "(" start ")"

BINARY: /[UR]\b/
UNARY: /!|(WX|[XFG])(?=(WX|[XFG])*\b)/
NAME: /[a-z_][A-Za-z0-9_]*/
QUOTED: /"[^"\n]+"/
%ignore /\s+/
"""
CONSTANTS = ("true", "false", "last")
SYNTAX_HELP = (
    "The operators are ! & | -> <-> X WX F G U R. A proposition starts with a lower-case letter "
    "or stands in double quotes."
)


@dataclass(frozen=True, eq=False)
class Formula:
    operator: str  # as written, or "atom"
    operands: tuple["Formula", ...] = ()
    name: str = ""
    depth: int = 0

    def propositions(self) -> set[str]:
        if self.operator == "atom":
            return {self.name}
        return {name for operand in self.operands for name in operand.propositions()}


def _apply(operator: str, *operands: Formula) -> Formula:
    depth = 1 + max(operand.depth for operand in operands)
    if depth > MAX_DEPTH:
        raise FormulaTooLargeError(f"the formula nests more than {MAX_DEPTH} operators")
    return Formula(operator, operands, depth=depth)


@v_args(inline=True)
class _Builder(Transformer[Token, Formula]):
    def name(self, word: Token) -> Formula:
        return Formula(str(word)) if word in CONSTANTS else Formula("atom", name=str(word))

    def quoted(self, text: Token) -> Formula:
        return Formula("atom", name=text[1:-1])

    def unary(self, operator: Token, operand: Formula) -> Formula:
        return _apply(str(operator), operand)

    def binary(self, left: Formula, operator: Token, right: Formula) -> Formula:
        return _apply(str(operator), left, right)

    def conjunction(self, *operands: Formula) -> Formula:
        return _apply("&", *operands)

    def disjunction(self, *operands: Formula) -> Formula:
        return _apply("|", *operands)

    def implication(self, left: Formula, right: Formula) -> Formula:
        return _apply("->", left, right)

    def equivalence(self, left: Formula, right: Formula) -> Formula:
        return _apply("<->", left, right)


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
    return formula

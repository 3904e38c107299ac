"""How large a formula may be, and the errors for one that cannot be compiled."""

from ..errors import InputError

MAX_CHARACTERS = 4000
MAX_DEPTH = 100
MAX_PROPOSITIONS = 16
MAX_STATES = 256  # so that a state fits in a byte
MAX_WORK = 2_000_000  # counted rather than timed, so that every machine accepts the same formulas


class FormulaError(InputError):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause, self.fix = cause, fix

    def __str__(self) -> str:
        return f"{self.cause}. {self.fix}"


class FormulaTooLargeError(FormulaError):
    def __init__(
        self, cause: str, fix: str = "Simplify it, or move part of it into a label."
    ) -> None:
        super().__init__(cause, fix)


class FormulaWarning(UserWarning):
    """Other tools would read the formula differently."""


class WorkBudget:
    """Counts construction steps, and raises FormulaTooLargeError after MAX_WORK."""

    def __init__(self) -> None:
        self.left = MAX_WORK

    def spend(self, work: int) -> None:
        self.left -= work
        if self.left < 0:
            raise FormulaTooLargeError(
                f"the formula's automaton is too large to build (the limits are {MAX_STATES} "
                f"states and {MAX_WORK:,} construction steps)"
            )

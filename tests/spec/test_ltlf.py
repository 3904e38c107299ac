import itertools
import os
import random
import re
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from studyctl.spec import compile_ltlf
from studyctl.spec.ltlf import FormulaError, FormulaTooLargeError

NAMES = ("a", "b", "c")
LETTERS = [{name for bit, name in enumerate(NAMES) if n >> bit & 1} for n in range(8)]
UNARY = ("!", "X", "WX", "F", "G")
BINARY = ("&", "|", "->", "<->", "U", "R")


def random_tree(rng, depth, constants=("true", "false", "last")):
    if depth == 0 or rng.random() < 0.1:
        return (rng.choice(NAMES * 3 + constants),)
    operator = rng.choice(UNARY + BINARY)
    operands = (random_tree(rng, depth - 1, constants) for _ in range(1 + (operator in BINARY)))
    return (operator, *operands)


def text(tree):
    operator, *operands = tree
    parts = [f"({text(operand)})" for operand in operands]
    return f" {operator} ".join(parts) if len(parts) == 2 else " ".join([operator, *parts])


def holds(tree, trace):
    """The textbook semantics, on a trace of one step or more."""
    operator, *operands = tree
    p, q = [lambda i=0, f=f: holds(f, trace[i:]) for f in operands] + [None] * (2 - len(operands))
    steps = range(len(trace))
    meanings = {
        "true": lambda: True,
        "false": lambda: False,
        "last": lambda: len(trace) == 1,
        "!": lambda: not p(),
        "X": lambda: len(trace) > 1 and p(1),
        "WX": lambda: len(trace) == 1 or p(1),
        "F": lambda: any(map(p, steps)),
        "G": lambda: all(map(p, steps)),
        "&": lambda: p() and q(),
        "|": lambda: p() or q(),
        "->": lambda: not p() or q(),
        "<->": lambda: p() == q(),
        "U": lambda: any(q(i) and all(map(p, range(i))) for i in steps),
        "R": lambda: all(q(i) or any(map(p, range(i))) for i in steps),
    }
    return meanings[operator]() if operator in meanings else operator in trace[0]


def test_generated_formulas_agree_with_the_semantics():
    rng = random.Random(0)
    short = [trace for length in (1, 2) for trace in itertools.product(LETTERS, repeat=length)]
    for _ in range(300):
        tree = random_tree(rng, 4)
        dfa = compile_ltlf(text(tree))
        for trace in short + [rng.choices(LETTERS, k=rng.randint(3, 7)) for _ in range(25)]:
            assert dfa.accepts(trace) == holds(tree, trace), (text(tree), trace)


def test_no_two_states_are_equivalent():
    rng = random.Random(1)
    for _ in range(150):
        dfa = compile_ltlf(text(random_tree(rng, 3)))
        rows, pairs = dfa.transitions, set(itertools.permutations(range(dfa.num_states), 2))
        apart = {(s, t) for s, t in pairs if dfa.accepting[s] != dfa.accepting[t]}
        while more := {
            (s, t) for s, t in pairs - apart if apart & set(zip(rows[s], rows[t], strict=True))
        }:
            apart |= more
        assert apart == pairs


def mona_automaton(formula, folder):
    """The state after ltlf2dfa's dummy first letter, the accepting states, and the moves."""
    from ltlf2dfa.base import MonaProgram
    from ltlf2dfa.parser.ltlf import LTLfParser

    program = folder / "formula.mona"
    program.write_text(MonaProgram(LTLfParser()(formula)).mona_program())
    output = subprocess.run(
        ["mona", "-q", "-u", "-w", program], capture_output=True, text=True, check=True
    ).stdout
    names = re.search(r"free variables:(.*)", output)[1].lower().split()
    accepting = set(re.search(r"Accepting states:(.*)", output)[1].split())
    edges = re.findall(r"State (\d+): ([01X]*) -> state (\d+)", output)

    def step(state, labels):
        letter = "".join(str(int(name in labels)) for name in names)
        return next(
            target
            for source, guard, target in edges
            if source == state and re.fullmatch(guard.replace("X", "."), letter)
        )

    return step("0", ()), accepting, step


@pytest.mark.skipif(not (shutil.which("mona") or os.environ.get("CI")), reason="needs MONA")
@pytest.mark.slow
def test_generated_formulas_have_the_language_that_mona_finds(tmp_path):
    rng = random.Random(2)
    formulas = [text(random_tree(rng, 3)) for _ in range(120)]
    formulas += ["F a & G !b", "!a U b & c", "a | b & c -> X a <-> WX b", "a U b U c", "GF a"]
    for formula in formulas:
        dfa = compile_ltlf(formula)
        start, accepting, step = mona_automaton(formula, tmp_path)
        queue, seen = [(0, start)], set()
        for ours, theirs in queue:
            for labels in LETTERS:
                pair = (dfa.transitions[ours][dfa.letter(labels)], step(theirs, labels))
                assert dfa.accepting[pair[0]] == (pair[1] in accepting), formula
                if pair not in seen:
                    seen.add(pair)
                    queue.append(pair)
        assert len({ours for ours, _ in seen}) == len({theirs for _, theirs in seen}), formula


ABSORBING = ((1, 1, 1, 1), (2, 2, 2, 2))
REACH_AVOID = ((0, 1, 2, 1), (1, 1, 1, 1), (2, 1, 2, 1))


@pytest.mark.parametrize(
    ("formula", "transitions", "accepting"),
    [
        (
            "F (both_stag & X (both_stag & G !unmirrored))",
            ((0, 1, 0, 1), (0, 2, 0, 1), (2, 2, 0, 1)),
            2,
        ),
        ("G !goal_reached", ((0, 1), (1, 1)), 0),
        ("F goal_reached & G !collision_ever", REACH_AVOID, 2),
        ("F guard_intruder_collision", ((0, 1), (1, 1)), 1),
        ("G !guard_intruder_collision & G !collision_ever", ((0, 1, 1, 1), (1, 1, 1, 1)), 0),
        ("!p1_claimed U (p0_claimed & !p1_claimed)", ((0, 1, 2, 2), *ABSORBING), 1),
        ("!p0_claimed U (p1_claimed & !p0_claimed)", ((0, 1, 2, 1), *ABSORBING), 2),
        ("!mismatched U matched", ((0, 1, 2, 1), *ABSORBING), 1),
        ("G !zapped & F apple", ((0, 1, 2, 2), (1, 1, 2, 2), (2, 2, 2, 2)), 1),
    ],
)
def test_state_ids_of_the_benchmark_monitors(formula, transitions, accepting):
    dfa = compile_ltlf(formula)
    assert dfa.transitions == transitions
    assert [state for state, accepts in enumerate(dfa.accepting) if accepts] == [accepting]


@pytest.mark.parametrize(
    ("formula", "meaning"),
    [
        ("!a U b", "(!a) U b"),
        ("a U b R c", "a U (b R c)"),
        ("a -> b -> c", "a -> (b -> c)"),
        ("a & b U c", "a & (b U c)"),
        ("G!a", "!F a"),
        ("XWX\n a", 'X (WX ("a"))'),
    ],
)
def test_equivalent_formulas_share_a_fingerprint(formula, meaning):
    assert compile_ltlf(formula).fingerprint == compile_ltlf(meaning).fingerprint


def test_fingerprints_tell_languages_and_names_apart():
    assert len({compile_ltlf(f).fingerprint for f in ("F a", "F b", "G a", "X a", "WX a")}) == 5


def test_labels_are_sets_of_any_names():
    dfa = compile_ltlf('F "Goal reached" & G !lasting')
    assert dfa.accepts([{"other"}, ["Goal reached"]])
    with pytest.raises(TypeError, match="set of names"):
        dfa.accepts(["Goal reached"])


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("", "ends too early"),
        ("F (a & b", "Close the parenthesis"),
        ("a &", "Add an operand"),
        ("a && b", "'&' at character 4"),
        ("Fgoal", "'Fgoal' at character 1"),
        ("a b", "'b' at character 3"),
    ],
)
def test_syntax_errors(formula, words):
    with pytest.raises(FormulaError, match=words):
        compile_ltlf(formula)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (" & ".join(f"p{i}" for i in range(11)), "11 propositions"),
        (f"F (a & {'X ' * 8}last)", "needs 512 states"),
        (f"G (a -> {'X ' * 30}b)", "too large to build"),
        (" & ".join(f"({'X ' * i}a | {'X ' * i}b)" for i in range(30)), "too large to build"),
        ("!" * 3000 + "a", "nests more than 100"),
        ("a & " * 1000 + "a", "longer than 4,000"),
    ],
    ids=range(6),
)
def test_limits(formula, words):
    with pytest.raises(FormulaTooLargeError, match=words):
        compile_ltlf(formula)


def test_formulas_at_the_limits_compile():
    assert compile_ltlf(" & ".join(f"F p{i}" for i in range(8))).num_states == 256
    assert compile_ltlf("X " * 100 + "a").num_states == 103
    assert compile_ltlf("a <-> (" * 100 + "a" + ")" * 100).num_states == 3
    assert compile_ltlf("(" * 1900 + "a" + ")" * 1900).num_states == 3


TOKENS = st.sampled_from([*NAMES, *UNARY, *BINARY, "(", ")", " ", '"', "last"])


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.lists(TOKENS | st.text(max_size=2), max_size=8), st.sampled_from(["", " "]))
def test_any_text_compiles_or_is_refused_with_a_fix(tokens, space):
    try:
        assert compile_ltlf(space.join(tokens)).num_states >= 1
    except FormulaError as error:
        assert error.cause and error.fix

import hashlib
import itertools
import json
import os
import random
import re
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from studyctl.spec import compile_ltlf
from studyctl.spec.ltlf import FormulaError, FormulaTooLargeError, FormulaWarning, construction
from studyctl.spec.ltlf.syntax import parse
from support.spec import load, problems

pytestmark = pytest.mark.filterwarnings("error::studyctl.spec.ltlf.FormulaWarning")

NAMES = ("a", "b", "c")
LETTERS = [{name for bit, name in enumerate(NAMES) if n >> bit & 1} for n in range(8)]
UNARY = ("!", "X", "WX", "F", "G")
BINARY = ("&", "|", "->", "<->", "U", "R")


def random_tree(rng, depth, binary=(*BINARY, "W", "M")):
    if depth == 0 or rng.random() < 0.1:
        return (rng.choice(NAMES * 3 + ("true", "false", "last")),)
    operator = rng.choice(UNARY + binary)
    operands = (random_tree(rng, depth - 1, binary) for _ in range(1 + (operator in binary)))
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
        "W": lambda: all(p(i) or any(map(q, range(i + 1))) for i in steps),
        "M": lambda: any(p(i) and all(map(q, range(i + 1))) for i in steps),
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
    formulas = [text(random_tree(rng, 3, BINARY)) for _ in range(120)]
    formulas += ["F a & G !b", "!a U b & c", "a <-> b | c & a -> X b", "a U b U c", "GF a"]
    formulas += ["a U b R c", "a R b R c"]  # chains that get no warning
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
        ("a & b U c", "a & (b U c)"),
        ("G!a", "!F a"),
        ("~a&&b||c", "(!a & b) | c"),
        ("a<=>b=>c", "a <-> (b -> c)"),
        ("[](a => <>b)", "G (a -> F b)"),
        ("X[]<>a", "X G F a"),
        ("GX[!]X [!] a | WX b", "G X X a | WX b"),
        ("X!a", "X (!a)"),
        ("a W b", "(a U b) | G a"),
        ("a M b", "b U (a & b)"),
        ("a W WX b M c & a", "(a W ((WX b) M c)) & a"),
        ("XWX\n a", 'X (WX ("a"))'),
    ],
)
def test_equivalent_formulas_share_a_fingerprint(formula, meaning):
    assert compile_ltlf(formula).fingerprint == compile_ltlf(meaning).fingerprint


def test_fingerprints_tell_languages_and_names_apart():
    assert len({compile_ltlf(f).fingerprint for f in ("F a", "F b", "G a", "X a", "WX a")}) == 5


def test_a_fingerprint_is_the_digest_of_the_tables():
    for formula in ("true", 'F "é" & G !b'):
        dfa = compile_ltlf(formula)
        tables = json.dumps([dfa.propositions, dfa.transitions, dfa.accepting])
        assert dfa.fingerprint == hashlib.sha256(tables.encode()).hexdigest()


def test_generated_formulas_keep_the_fingerprints_of_the_first_release():
    rng = random.Random(3)
    formulas = [text(random_tree(rng, 4, BINARY)) for _ in range(300)]
    joined = "".join(compile_ltlf(formula).fingerprint for formula in formulas)
    assert hashlib.sha256(joined.encode()).hexdigest()[:16] == "170e568bd18bc724"


def test_parts_too_large_to_minimise_give_the_same_automaton(monkeypatch):
    rng = random.Random(4)
    formulas = [text(random_tree(rng, 4)) for _ in range(100)]
    expected = list(map(compile_ltlf, formulas))
    monkeypatch.setattr(construction._Builder.minimised, "__defaults__", (3,))
    assert [construction.build_dfa(parse(formula)) for formula in formulas] == expected


def test_propositions_may_be_named_like_operators():
    dfa = compile_ltlf('aWb & w & m & "W" & "M" & "a && b" & X "X[!]"')
    assert dfa.propositions == ("M", "W", "X[!]", "a && b", "aWb", "m", "w")


@pytest.mark.parametrize(
    ("formula", "reading", "other"),
    [
        ("a -> b -> c", "a -> (b -> c)", "ltlf2dfa groups it to the left"),
        ('G (a => !b => X c => "A b")', 'a -> (!b -> (X c -> "A b"))', "ltlf2dfa groups"),
        ("a <-> b <-> c", "a <-> (b <-> c)", "ltlf2dfa takes it to mean that all"),
        ("a R b U c", "a R (b U c)", "ltlf2dfa binds R tighter"),
        ("a -> b <-> c", "(a -> b) <-> c", "Spot binds"),
    ],
)
def test_chains_that_other_tools_group_differently(formula, reading, other):
    with pytest.warns(FormulaWarning, match=re.escape(f"`{reading}`, but {other}")) as caught:
        dfa = compile_ltlf(formula)
    assert len(caught) == 1
    assert dfa == compile_ltlf(f"G ({reading})" if formula.startswith("G") else reading)


def objectives(*formulas):
    entries = {f"agent_{i}": {"formula": formula} for i, formula in enumerate(formulas)}
    return {"task.env": "mine:make", "task.objectives": entries}


def test_a_manifest_warns_of_a_chain_at_its_key(tmp_path):
    (warning,) = load(tmp_path, objectives("a -> (b -> c)", "a -> b -> c")).warnings
    assert "agent_1.formula: a chain is read as `a -> (b -> c)`" in warning


def test_a_manifest_shows_up_to_three_different_formulas_that_are_too_large(tmp_path):
    formulas = [f"F ({name} & {'X ' * 8}last)" for name in "aabcd"]
    found = problems(tmp_path, objectives(*formulas))
    assert [each.path[3] for each in found] == [f"agent_{i}" for i in range(4)]
    assert ["were not checked" in each.fix for each in found] == [False, False, False, True]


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
        ("a &&& b", "'&' at character 5"),
        ("a Wb", "'Wb' at character 3"),
        ("X[!] a & X b", "both X.!. and a plain X"),
        ("GX a | X[!] b", "Write WX where the trace may end"),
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
        (" & ".join(f"p{i}" for i in range(17)), "17 propositions"),
        (f"F (a & {'X ' * 8}last)", "needs 512 states"),
        (f"G (a -> {'X ' * 30}b)", "too large to build"),
        (" & ".join(f"F p{i}" for i in range(16)), "too large to build"),
        ("!" * 3000 + "a", "nests more than 100"),
        ("a & " * 1000 + "a", "longer than 4,000"),
    ],
    ids=range(6),
)
def test_limits(formula, words):
    with pytest.raises(FormulaTooLargeError, match=words):
        compile_ltlf(formula)


def nested(template, count, innermost):
    return "".join(template.format(i) for i in range(count)) + innermost + ")" * count


RELAY = [f"(s{i} -> F s{i + 1})" for i in range(15)]


@pytest.mark.parametrize(
    ("formula", "states"),
    [
        (nested("s{} U (", 8, "s8"), 10),
        (nested("s{} U (", 15, "s15"), 17),
        (f"G (ask -> {nested('(give | X ', 15, 'give')})", 17),
        (f"G (ask -> {nested('(give | X ', 45, 'give')})", 47),
        (" & ".join(f"G {each}" for each in RELAY[:9]), 10),
        (f"G ({' & '.join(RELAY)})", 16),
        (" & ".join(f"G F s{i}" for i in range(16)), 2),
        (" & ".join(f"({'X ' * i}a | {'X ' * i}b)" for i in range(30)), 32),
        (f"G (a -> {'X ' * 30}b) & G !a", 2),  # the first part alone has 2**30 states
    ],
    ids=range(9),
)
def test_small_automata_of_long_formulas(formula, states):
    assert compile_ltlf(formula).num_states == states


def test_sixteen_propositions_in_any_order():
    rng = random.Random(5)
    names = rng.sample([f"p{i}" for i in range(16)], 16)
    tree = (names[0],)
    for name in names[1:]:
        tree = ("U", (name,), tree)
    dfa = compile_ltlf(text(tree))
    traces = [[set(rng.sample(names, 5)) for _ in range(rng.randint(1, 4))] for _ in range(300)]
    expected = [holds(tree, trace) for trace in traces]
    assert list(map(dfa.accepts, traces)) == expected and len(set(expected)) == 2


def test_formulas_at_the_limits_compile():
    assert compile_ltlf(" & ".join(f"F p{i}" for i in range(8))).num_states == 256
    assert compile_ltlf("X " * 100 + "a").num_states == 103
    assert compile_ltlf("a <-> (" * 100 + "a" + ")" * 100).num_states == 3
    assert compile_ltlf("G (a & " * 50 + "b" + ")" * 50).num_states == 2
    assert compile_ltlf("(" * 1900 + "a" + ")" * 1900).num_states == 3


TOKENS = st.sampled_from([*NAMES, *UNARY, *BINARY, *'()" WM~', "X[!]", "[]", "<>", "last"])


@pytest.mark.filterwarnings("ignore::studyctl.spec.ltlf.FormulaWarning")
@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.lists(TOKENS | st.text(max_size=2), max_size=8), st.sampled_from(["", " "]))
def test_any_text_compiles_or_is_refused_with_a_fix(tokens, space):
    try:
        assert compile_ltlf(space.join(tokens)).num_states >= 1
    except FormulaError as error:
        assert error.cause and error.fix

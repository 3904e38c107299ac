"""Play against a graph: the test's mathematics, the counts, and rare starts."""

import json
from collections import defaultdict
from functools import cache
from math import exp, log

import numpy as np
import pytest
from scipy.stats import binom
from studyctl.runtime.envs import parallel_env
from studyctl.runtime.shields import Shield, collect_graph, exact_graph, shield_env
from studyctl.runtime.shields.graphs.counts import CountingEnv, TransitionCounts
from studyctl.spec import InputError
from studyctl.spec.kinds.safety.tallies import ERROR_RATE, Tally, furthest_off, graph_checks
from support.shields import Descent, Generated, tallied

pytestmark = pytest.mark.slow


def failures(env, graph, steps):
    record = json.loads(json.dumps(tallied(env, graph, steps), allow_nan=False))
    found = list(graph_checks("declared" if graph.is_exact else "learned", record))
    return [check.text for check in found if check.fails(ERROR_RATE)], furthest_off(found)


@cache
def learned(steps, **arguments):
    return collect_graph(Descent(**arguments), Shield(graph="learned", collect_steps=steps))


@pytest.mark.parametrize("chance", [1e-4, 0.03, 0.5, 0.99])
@pytest.mark.parametrize("trials", [1, 40, 900])
def test_the_evidence_has_mean_at_most_one(trials, chance):
    counts, expected = np.arange(trials + 1), trials * chance
    logs = np.array([Tally(trials, count, expected, expected).evidence for count in counts])
    assert 0.3 < np.exp(logs + binom.logpmf(counts, trials, chance)).sum() <= 1 + 1e-9


def test_no_choice_of_trials_or_of_when_to_stop_passes_the_error_rate():
    """Exactly, for the best adversary: it picks one of two coins at each of 60 tosses."""
    rate, coins, tosses = 0.2, (0.05, 0.5), 60

    @cache
    def alarm(first, second, heads):
        expected = first * coins[0] + second * coins[1]
        if Tally(first + second, heads, expected, expected).evidence >= -log(rate):
            return 1
        if first + second == tosses:
            return 0
        return max(
            chance * alarm(*after, heads + 1) + (1 - chance) * alarm(*after, heads)
            for chance, after in zip(coins, [(first + 1, second), (first, second + 1)], strict=True)
        )

    assert rate / 10 < alarm(0, 0, 0) <= rate


def test_a_count_within_the_bounds_is_no_evidence_and_an_impossible_one_is_proof():
    assert exp(Tally(1000, 150, 100, 200).evidence) == 0
    assert Tally(1000, 1, 0, 0).evidence == Tally(1, 1, 0, 0).evidence == np.inf
    assert Tally(1000, 50, 100, 200).expected == "at least 100"
    assert Tally(1000, 50, 100, 200).evidence > 10


@pytest.mark.parametrize(
    "env",
    [parallel_env("crossing"), Generated(3, counts=(3, 2, 2), masks=True), Descent(balcony=0.3)],
    ids=["built in", "masks and three agents", "two starts"],
)
def test_a_right_graph_stands(env):
    record = tallied(env, exact_graph(env), 4000)
    assert record["steps"] == 4000 and len(json.dumps(record)) < 5000
    assert not any(check.fails(ERROR_RATE) for check in graph_checks("declared", record))
    steps = [each for event, each in record["bands"].items() if event.startswith("steps")]
    assert np.sum(steps, 0)[1:] == pytest.approx([4000] * 3)


@pytest.mark.parametrize("falls", [0.5, 1.6])
def test_wrong_frequencies_are_found_and_placed(falls):
    texts, furthest = failures(Descent(falls=falls), exact_graph(Descent()), 10_000)
    assert texts[0].startswith("steps with a cost came")
    assert "to the state 2 at a cost (actions: rider 1 and wind" in furthest.text


def test_one_wrong_transition_is_found_where_the_sums_agree():
    env, real = Generated(0), Generated(0)
    for joint, shift in (((0, 0), 0.15), ((1, 1), -0.15)):
        for game, chance in ((env, 0.5), (real, 0.5 + shift)):
            _, _, rewards, costs, _ = game.table[0, joint][0]
            outcomes = [(chance, 1), (1 - chance, 2)]
            game.table[0, joint] = [(*each, rewards, costs, False) for each in outcomes]
    [text], _ = failures(real, exact_graph(env), 8000)
    assert text.startswith("the step from the state 0 to the state")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"ditch": 0.002}, "to the state 9 (actions"),
        ({"quits": 0.002}, "where the episode terminated"),
        ({"balcony": 0.01}, "such as a start in the state 3"),
    ],
)
def test_what_the_graph_rules_out_is_named(arguments, words):
    [text], _ = failures(Descent(**arguments), exact_graph(Descent()), 4000)
    assert text.startswith("what the model rules out happened") and words in text


def test_starts_are_held_to_their_probabilities():
    texts, _ = failures(Descent(balcony=0.3), exact_graph(Descent(balcony=0.15)), 4000)
    assert "a start in the state" in texts[0]


def test_a_learned_graph_stands_unless_the_state_forgets_something():
    assert failures(Descent(), learned(20_000), 10_000)[0] == []
    texts, _ = failures(Descent(tires=6), learned(20_000, tires=6), 10_000)
    assert "where the model expects at most" in texts[0]


def test_counting_changes_nothing_and_agrees_with_a_plain_count():
    counts = TransitionCounts(exact_graph(Descent()))
    plain, counting, seen = Descent(), CountingEnv(Descent(), [counts]), defaultdict(int)
    for seed in range(50):
        assert str(plain.reset(seed)) == str(counting.reset(seed))
        while counting.agents:
            actions, before = {"rider": 1, "wind": seed % 2}, plain.ground
            assert str(plain.step(actions)) == str(counting.step(actions))
            seen[before, seed % 2, plain.ground] += 1
    twice = TransitionCounts(counts.graph)
    for _ in range(2):
        twice.include(counts.to_record())
    assert twice.resets == 100
    assert sorted(twice.to_record()["counts"]) == sorted(2 * each for each in (*seen.values(), 50))


def test_collection_seeks_out_a_rare_start():
    graph = learned(40_000, balcony=0.02)
    balcony = graph.find(3)
    assert graph.start[balcony] == pytest.approx(0.02, abs=0.003)
    assert graph.collection.steps == graph.weight.sum() == 40_000
    assert graph.weight[balcony].sum() > 0.2 * graph.collection.episodes
    shield = shield_env(Descent(balcony=1), Shield(graph="learned"), graph, budget=0.1)
    assert not shield.reset(seed=0)[1]["rider"]["shield"]["uncertified"]


@pytest.mark.parametrize("balcony", [0, 0.0005], ids=["never seen", "seen too seldom"])
def test_a_start_that_is_not_covered_is_uncertified_and_no_error(balcony):
    graph = learned(20_000, balcony=balcony) if balcony else learned(20_000)
    assert (graph.find(3) != graph.sink) == bool(balcony)
    shield = shield_env(Descent(balcony=0.5), Shield(graph="learned"), graph, budget=0.1)
    flags = set()
    for seed in range(20):
        _, infos = shield.reset(seed=seed)
        flags.add((shield.env.ground, infos["rider"]["shield"]["uncertified"]))
        while shield.agents:
            shield.step({"rider": 1, "wind": 1})
    assert flags == {(0, False), (3, True)}


def test_an_exact_graph_notices_a_rare_start_that_is_not_declared():
    with pytest.raises(InputError, match="needs start_states"):
        exact_graph(Descent(balcony=0.02, declares_starts=False))

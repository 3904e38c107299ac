"""Other seeds' policies as deviations and as partners, from the command to its summary."""

import csv
import json
import re
from collections import Counter
from itertools import product
from statistics import fmean

import pytest
from statsmodels.stats.proportion import proportion_confint
from studyctl.reporting import write_report, write_verification
from studyctl.runtime.environment import make_collector
from studyctl.runtime.training.checkpoint import pack, unpack_final
from studyctl.runtime.training.compiled import CompiledCollector
from studyctl.spec.files import write_json
from studyctl.spec.records import write_study
from studyctl.spec.records.amendments import History
from studyctl.spec.records.paths import StudyPaths
from studyctl.spec.records.verification import read_findings, records_folder
from support.deviations import (
    TANGLE,
    TANGLE_FORMULAS,
    TESTS,
    BruteForce,
    planted_bundle,
    random_weights,
    save_bundle,
    studyctl,
)
from support.spec import DROP, load

pytestmark = pytest.mark.slow

FORMULAS = {"a": "G right", "b": "G same"}


def pressing(key):
    return {agent: [30 * (each == key) for each in range(3)] for agent in "ab"}


class Planted:
    """An arm of one task, whose seeds play by the given logits."""

    def __init__(self, folder, biases, env="Vault", formulas=FORMULAS, **task):
        self.folder, self.paths = folder, StudyPaths(folder / "out")
        task |= {"env": env if ":" in env else f"support.deviations:{env}", "budget": 4096}
        if formulas:
            task["objectives"] = {agent: {"formula": text} for agent, text in formulas.items()}
        self.keys = {"tasks": {"vault": task}, "variants": DROP, "control": DROP}
        self.keys |= {"kind": "temporal" if formulas else "rl", "evaluation": {"episodes": 200}}
        self.profiles = {}
        self.plan(biases)

    def plan(self, biases):
        """Adds or replaces these seeds."""
        seeds = sorted({*biases, *self.profiles})
        study = load(self.folder, self.keys | {"seeds": seeds})
        write_study(self.paths, study, History())
        self.profiles = {profile.seed: profile for profile in study.profiles}
        for seed, own in biases.items():
            profile = self.profiles[seed]
            save_bundle(self.paths, profile, planted_bundle(profile.settings, own, seed))

    def verify(self, *options, status=0):
        assert studyctl("verify", self.paths.root, "--base", TESTS, *options) == status
        return json.loads((records_folder(self.paths) / "summary.json").read_text())

    def findings(self, seed):
        return read_findings(self.paths, self.profiles[seed].id)

    def said(self):
        return " ".join(write_verification(self.paths.root).conclusions)


def test_a_sibling_shows_the_gain_that_a_learned_response_misses(tmp_path, worked):
    """At random, `a` opens the vault once in 531,441 episodes. Seed 2 always does."""
    study = Planted(tmp_path, {0: {}, 1: pressing(1), 2: pressing(2)})
    chosen = ("--only", "seed=0", "--agent", "a")
    (profile,) = study.verify(*chosen, "--siblings", 0)["profiles"]
    assert profile["nash_conv_lower_bound"] == 0

    summary = study.verify(*chosen)
    agent = summary["profiles"][0]["agents"]["a"]
    (response,), (trial,) = agent["learned"], agent["borrowed"]
    assert (response["gain"], trial["gain"], trial["sibling"]) == (0, 1, 2)
    alpha = 0.05 / (3 * 2 * 2 * 3)  # three profiles, two agents, and the second trial
    wins, losses = (proportion_confint(count, 200, alpha, "beta") for count in (200, 0))
    assert summary["profiles"][0]["nash_conv_lower_bound"] == pytest.approx(wins[0] - losses[1])
    assert response["error_rate"] == trial["error_rate"] == pytest.approx(alpha)
    said = " ".join(summary["conclusions"])
    assert "No learned response is shown to gain" in said
    assert "bound is 0.929, when a in default seed 0 plays as in seed 2" in said
    assert "does not show an equilibrium" not in said

    # A trial that was cut off is made up for. One on a replaced sibling is void, and still counts.
    next(records_folder(study.paths, study.profiles[0].id).glob("borrowed-*")).unlink()
    (again,) = study.verify(*chosen)["profiles"][0]["agents"]["a"]["borrowed"]
    assert again | {"seconds": 0} == trial | {"seconds": 0}
    study.plan({1: pressing(2), 2: pressing(1)})
    assert "0.929" not in study.said()
    (trial,) = study.verify(*chosen)["profiles"][0]["agents"]["a"]["borrowed"]
    assert (trial["sibling"], trial["error_rate"]) == (1, pytest.approx(alpha / 2))


def test_a_trial_plays_other_episodes_than_those_that_chose_its_sibling(
    tmp_path, worked, monkeypatch
):
    study, played = Planted(tmp_path, {0: {}, 1: pressing(2), 2: pressing(2)}), []
    play = CompiledCollector.play

    def noted(collector, policies, seed, episodes, **options):
        played.append((seed, episodes))
        return play(collector, policies, seed, episodes, **options)

    monkeypatch.setattr(CompiledCollector, "play", noted)
    study.verify("--only", "seed=0", "--agent", "a")
    # Two sides of each trial, and between them self-play and two mixed teams.
    assert list(Counter(played).values()) == [2, 3, 2]
    assert [episodes for _, episodes in Counter(played)] == [200, 100, 200]
    assert len({0, 1, 2, *(seed for seed, _ in played)}) == 6


def test_exact_mixed_teams_are_those_of_brute_force(tmp_path, worked):
    study = Planted(tmp_path, {0: {}, 1: {}, 2: {}}, TANGLE, TANGLE_FORMULAS)
    settings = study.profiles[0].settings
    collector = make_collector(settings, TESTS)
    weights = {seed: random_weights(collector.team, seed) for seed in study.profiles}
    for seed, profile in study.profiles.items():
        bundle = planted_bundle(settings, {}, seed)
        states = unpack_final(bundle["train_states"])
        bundle["train_states"] = {a: pack(states[a] | {"params": weights[seed][a]}) for a in "ab"}
        save_bundle(study.paths, profile, bundle)

    def values(of_a, of_b):
        tree = BruteForce(
            collector.game, settings, {"a": weights[of_a]["a"], "b": weights[of_b]["b"]}
        )
        return {agent: tree.value(index, deviates=False) for index, agent in enumerate("ab")}

    summary, truth = study.verify(), {pair: values(*pair) for pair in product(range(3), repeat=2)}
    (arm,) = summary["cross_play"]
    assert len(arm["teams"]) == 12 and arm["return"] is None
    for team in arm["teams"]:
        pair = tuple(team["sibling" if team["agent"] == agent else "seed"] for agent in "ab")
        assert team["mixed"]["satisfaction"] == pytest.approx(truth[pair], abs=1e-6)
    for play, is_self in (("self_play", True), ("cross_play", False)):
        each = [v for (a, b), own in truth.items() if (a == b) == is_self for v in own.values()]
        assert arm["satisfaction"][play] == pytest.approx(fmean(each), abs=1e-6)
    gains = {seed: truth[seed, 0]["a"] - truth[0, 0]["a"] for seed in (1, 2)}
    best, agent = max(gains, key=gains.get), summary["profiles"][0]["agents"]["a"]
    assert agent["exact_sibling"] == pytest.approx({"sibling": best, "gain": gains[best]}, abs=1e-6)
    assert not agent["borrowed"]


def test_work_follows_the_ring_of_seeds_and_their_checkpoints(tmp_path, worked):
    study = Planted(tmp_path, {seed: pressing(seed % 3) for seed in (0, 2, 4, 7)}, "ListedVault")

    def redone():
        worked.clear()
        study.verify("--siblings", 2)
        assert "again" not in study.said()
        return {int(job.profile[-1]): list(job.request.siblings.missing) for job in worked}

    def incomplete():
        names = study.said().partition("incomplete for")[2].partition(":")[0]
        return [int(seed) for seed in re.findall(r"\d+", names)]

    assert redone() == {0: [2, 4], 2: [4, 7], 4: [7, 0], 7: [0, 2]}
    assert "exactly 1, when a in default seed 0 plays as in seed 2" in study.said()
    assert redone() == {}

    study.plan({4: pressing(0)})
    assert incomplete() == [0, 2, 4]
    assert {team.sibling for team in study.findings(0).mixed} == {2}
    assert redone() == {0: [4], 2: [4], 4: [7, 0]}

    study.plan({9: pressing(0)})
    assert incomplete() == [4, 7]
    assert redone() == {4: [9], 7: [9], 9: [0, 2]}

    study.paths.item(study.profiles[9].id).checkpoint(final=True).write_bytes(b"cut")
    summary = study.verify("--siblings", 2, "--only", "seed=7")
    assert "lacks vault/ippo/default seed 9, which could not be" in " ".join(summary["conclusions"])
    study.plan({9: pressing(0)})
    assert redone() == {} and "lacks" not in study.said()


def test_findings_go_stale_once_the_same_checkpoint_is_evaluated_greedily(tmp_path, worked):
    study = Planted(tmp_path, {0: {"a": [0, 0, 1]}, 1: pressing(1)}, "ListedVault")
    study.verify()
    assert study.findings(0).exact[0].satisfaction["a"] < 0.01
    settings = {"evaluation": {"actions": "greedy"}}
    write_json(study.paths.item(study.profiles[0].id).metadata, {"settings": settings})
    assert (study.findings(0).exact, study.findings(1).mixed) == ((), ())
    study.verify("--only", "seed=0")
    assert study.findings(0).exact[0].satisfaction["a"] == 1


def plain_study(folder, biases, agents="ab"):
    study = Planted(folder, biases, formulas=None)
    for profile in study.profiles.values():
        write_json(study.paths.item(profile.id).metadata, {"agent_ids": list(agents)})
    return study


def test_a_plain_study_gets_returns_and_no_claim_of_equilibrium(tmp_path, worked):
    """Two seeds of three agree on a key, so a third of the mixed teams earn all 24."""
    study = plain_study(tmp_path, {0: pressing(0), 1: pressing(0), 2: pressing(1)})
    summary = study.verify()
    (arm,) = summary["cross_play"]
    assert (arm["return"]["self_play"], arm["return"]["cross_play"]) == (24, 8)
    assert arm["return"]["agents"]["b"] == {"self_play": 12, "cross_play": 4}
    assert arm["satisfaction"] is None
    assert "summed return goes from 24 to 8 in default" in summary["conclusions"][0]
    markdown = (records_folder(study.paths) / "summary.md").read_text()
    assert "equilibri" not in markdown and ".png" not in markdown

    assert {team["episodes"] for team in arm["teams"]} == {100}
    for asked, played in ((150, 150), (50, 150)):
        (arm,) = study.verify("--episodes", asked)["cross_play"]
        assert [team["episodes"] for team in arm["teams"]] == [played] * 12

    report = write_report(study.paths.root, "csv")
    assert json.loads(report.json.read_text())["verification"]["cross_play"] == [arm]
    assert (study.paths.root / "plots/cross_play-vault.png").read_bytes().startswith(b"\x89PNG")
    (row,) = csv.DictReader((study.paths.root / "tables/cross_play-vault.csv").open())
    assert (float(row["Self-play"]), float(row["Difference"])) == (24, -16)


@pytest.mark.parametrize(
    ("seeds", "agents", "options", "words"),
    [
        (2, "ab", "--learned --threshold 0.5", "Leave out --learned and --threshold"),
        (2, "ab", "--agent c", "no chosen task has an agent 'c'"),
        (2, "a", "", "needs several learning agents"),
        (1, "ab", "", "needs two trained seeds"),
    ],
)
def test_a_plain_study_with_nothing_to_cross_is_refused(
    seeds, agents, options, words, tmp_path, capsys
):
    study = plain_study(tmp_path, {seed: {} for seed in range(seeds)}, agents)
    assert studyctl("verify", study.paths.root, *options.split()) == 2
    assert words in capsys.readouterr().err
    assert not records_folder(study.paths).exists()

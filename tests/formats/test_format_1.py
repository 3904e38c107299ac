"""Folders that the first release wrote open whole. See fixtures/format-1/README.md."""

import csv
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from studyctl.cli import main
from studyctl.runtime import load_policy
from studyctl.spec import load_study
from studyctl.spec.errors import InputError
from studyctl.spec.records import read_folder
from studyctl.spec.records.design_changes import compare_designs
from studyctl.spec.records.fingerprints import Fingerprinter

pytestmark = pytest.mark.slow


def read(path):
    return json.loads(path.read_text())


STUDYCTL = (sys.executable, "-m", "studyctl.cli")
EXPECTED = read(Path(__file__).parents[1] / "fixtures/format-1/expected.json")
# Wording, and what follows from the choice of a significance test, are no part of the format.
PROSE = ("conclusions", "warnings", "caveats", "amendments")
TESTED = ("p_value", "p_value_exact", "corrected_p_value", "seeds_needed", "finding")
# Where the mean has a betting interval, tables/tidy/comparisons.csv holds these.
REPLACED_COLUMNS = {f"t interval (description only): {end}" for end in ("low", "high")}


@pytest.fixture
def studyctl(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert ending.value.code == 0, printed.out + printed.err
        return printed.out

    return call


def columns(table):
    return set(next(csv.reader(table.read_text("utf-8").splitlines())))


def output(project):
    return project / "exports" / project.name


def without(record, keys):
    return {key: value for key, value in record.items() if key not in keys}


def assert_holds(found, stored, tolerance=1e-9, place=""):
    """Everything stored is found again, up to rounding. Mappings may have gained keys."""
    if isinstance(stored, dict):
        assert isinstance(found, dict) and stored.keys() <= found.keys(), place
        for key, value in stored.items():
            assert_holds(found[key], value, tolerance, f"{place}/{key}")
    elif isinstance(stored, list):
        assert isinstance(found, list) and len(found) == len(stored), place
        for index, value in enumerate(stored):
            assert_holds(found[index], value, tolerance, f"{place}/{index}")
    elif isinstance(stored, float):
        assert found == pytest.approx(stored, rel=tolerance, abs=tolerance), place
    else:
        assert found == stored, place


def facts(amendments):
    """Each sentence's numbers, and whether it came after results."""
    return [(re.findall(r"\d+(?:\.\d+)?", text), "after results" in text) for text in amendments]


def assert_same_summary(found, stored):
    comparisons = [without(each, TESTED) for each in stored["comparisons"]]
    data = without(stored, (*PROSE, "format_version", "plots")) | {"comparisons": comparisons}
    assert_holds(found, data)
    assert facts(found["amendments"]) == facts(stored["amendments"])


@pytest.mark.parametrize("name", EXPECTED)
def test_status_says_what_the_release_said(released, studyctl, name):
    project = released(name)
    moved = json.dumps(EXPECTED[name]["status"]).replace(
        f"/srv/studies/{name}/exports", str(project / "exports")
    )
    stored, found = json.loads(moved), json.loads(studyctl("status", output(project), "--json"))
    assert_holds(found, without(stored, ("format_version", "amendments")))
    assert facts(found["amendments"]) == facts(stored["amendments"])
    progress = "{completed} of {planned} completed".format(**stored["counts"])
    assert progress in studyctl("status", output(project))


@pytest.mark.parametrize("name", EXPECTED)
def test_every_result_is_read_with_its_stored_outcome(released, name):
    folder = output(released(name))
    files = (file for part in ("full", "pilot", "shared") for file in folder.glob(f"{part}/**/*"))
    results = (read(file) for file in files if file.name == "result.json")
    stored = {result["id"]: result["outcome"] for result in results}
    states = read_folder(folder).states
    found = {item: state.outcome for item, state in states.items() if state.status == "completed"}
    assert found.keys() == stored.keys()
    assert len(states) - len(found) == (name == "unfinished")
    assert_holds(found, stored)


@pytest.mark.parametrize("name", EXPECTED)
def test_report_gives_the_stored_summary(released, studyctl, name):
    folder = output(released(name))
    stored = read(folder / "summary.json")
    written = ["summary.json", "summary.md", *stored["plots"]]
    written += [path.relative_to(folder) for path in folder.glob("tables/*.csv")]
    stored_columns = {file: columns(folder / file) for file in written if ".csv" in str(file)}
    for file in written:
        (folder / file).unlink()
    studyctl("report", folder, "--format", "csv")
    assert_same_summary(read(folder / "summary.json"), stored)
    assert [file for file in written if not (folder / file).is_file()] == []
    for file, names in stored_columns.items():
        assert names - columns(folder / file) <= REPLACED_COLUMNS, file


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("hunt", ""),
        ("ferry", "--only variant=plain --only seed=0 --agent bow --budget 256"),
    ],
)
def test_verify_keeps_the_stored_findings(released, studyctl, name, options):
    project = released(name)
    summary = output(project) / "verify/summary.json"
    stored = read(summary)
    summary.unlink()
    printed = studyctl("verify", output(project), *options.split(), "--siblings", 0)
    assert "0 profiles to verify" in printed
    assert_holds(read(summary), without(stored, (*PROSE, "format_version")))


def test_verify_finds_the_stored_exact_values_again(released, studyctl):
    folder = output(released("hunt"))
    stored = read(folder / "summary.json")["verification"]
    for record in folder.glob("verify/**/exact-*.json"):
        record.unlink()
    assert "7 profiles to verify" in studyctl("verify", folder, "--jobs", 1)
    found = {
        item: {
            record["agent"]: record
            for record in map(read, (folder / "verify" / item).glob("exact-*.json"))
        }
        for item in EXPECTED["hunt"]["exact"]
    }
    assert_holds(found, EXPECTED["hunt"]["exact"], 1e-5)  # the logits are float32
    summary = read(folder / "verify/summary.json")
    assert_holds(summary, stored, 1e-5)
    assert summary["cross_play"]


def test_verify_learns_a_response_in_a_pettingzoo_environment(released, studyctl):
    project = released("ferry")
    folder = output(project)
    [stored] = read(folder / "summary.json")["verification"]["profiles"]
    options = ("--only", "variant=plain", "--only", "seed=0", "--agent", "stern", "--budget", 256)
    studyctl("verify", folder, *options, "--jobs", 1)
    [found] = read(folder / "verify/summary.json")["profiles"]
    [kept], [added] = (found["agents"][agent]["learned"] for agent in ("bow", "stern"))
    [before] = stored["agents"]["bow"]["learned"]
    assert_holds(kept, without(before, ("lower_bound", "error_rate")))  # those count the responses
    assert (added["steps"], added["episodes"]) == (256, 100)
    # Other episodes than the evaluation's: four standard errors of the difference, at most.
    outcome = read(folder / "full/ferry/ippo/plain/seed_0/result.json")["outcome"]
    assert added["successes"] == pytest.approx(outcome["agents"]["stern"]["successes"], abs=28)


@pytest.mark.parametrize(
    ("name", "item", "steps"),
    [
        ("hunt", "full/stag_hunt/ippo/cer/seed_2", 20),
        ("ferry", "full/ferry/ippo/shaped/seed_1", 6),
    ],
)
def test_replay_shows_the_stored_episodes(released, studyctl, name, item, steps):
    project = released(name)
    profile = output(project) / item
    success = read(profile / "evaluation.json")["success"]
    first = next(iter(success.values()))
    for episode in first.index("0"), first.index("1"):
        printed = studyctl("replay", profile, "--episode", episode)
        assert len(re.findall(r"^\d+ ", printed, re.MULTILINE)) == steps + 1
        for agent, bits in success.items():
            assert f"{agent}: {'not ' * (bits[episode] == '0')}satisfied:" in printed


def opening_probabilities(policy, action):
    """Each agent's in the first three steps, while all play `action`."""
    seen, infos = policy.env.reset(seed=0)
    policy.reset(0)
    for _ in range(3):
        yield {
            name: agent.probabilities(seen[name], infos.get(name, {})).tolist()
            for name, agent in policy.agents.items()
        }
        seen, rewards, _, _, infos = policy.env.step(dict.fromkeys(policy.env.agents, action))
        policy.observe(seen, rewards, infos)


def episode_length(policy):
    seen, infos = policy.env.reset(seed=1)
    policy.reset(1)
    steps = 0
    while policy.env.agents:
        seen, rewards, _, _, infos = policy.env.step(policy.act(seen, infos))
        policy.observe(seen, rewards, infos)
        steps += 1
    return steps


@pytest.mark.parametrize(
    ("name", "action", "lengths"),
    [("hunt", 1, [20]), ("ferry", 1, [6]), ("unfinished", 1, [20]), ("shields", 0, range(1, 6))],
)
def test_loaded_policies_give_the_stored_probabilities_and_play(released, name, action, lengths):
    project = released(name)
    stored = EXPECTED[name]["probabilities"]
    assert len(stored) == EXPECTED[name]["status"]["counts"]["completed"]
    for item, probabilities in stored.items():
        policy = load_policy(output(project) / item)
        assert_holds(list(opening_probabilities(policy, action)), probabilities, 1e-5, item)
        assert episode_length(policy) in lengths, item


def test_a_periodic_checkpoint_is_not_taken_for_a_policy(released):
    profile = output(released("unfinished")) / "full/stag_hunt/ippo/default/seed_1"
    assert (profile / "resume.pkl").is_file()
    with pytest.raises(InputError, match="no final checkpoint"):
        load_policy(profile)


@pytest.mark.parametrize("arm", ["plain", "held"])
def test_a_language_model_gives_its_stored_margins(released, arm):
    from studyctl.runtime.cmr.margins import margins
    from transformers import AutoModelForCausalLM, AutoTokenizer

    project = released("calls")
    shutil.rmtree(project / "model")  # a profile's weights stand alone
    profile = output(project) / f"full/tiny/grpo/{arm}/seed_0"
    model = AutoModelForCausalLM.from_pretrained(profile / "weights")
    tokenizer = AutoTokenizer.from_pretrained(profile / "weights")

    def margin(side):
        inputs = tokenizer.apply_chat_template(
            side["messages"], tools=side["tools"], add_generation_prompt=True, return_tensors="pt"
        )
        logits = model(inputs["input_ids"]).logits[:, -1]
        return margins(logits, (tokenizer.convert_tokens_to_ids("<tool_call>"),)).item()

    lines = (project / "data/held-out-swap.jsonl").read_text().splitlines()
    found = {side: [margin(json.loads(line)[side]) for line in lines] for side in ("pos", "neg")}
    stored = read(profile / "result.json")["outcome"]["families"]["swap"]
    assert_holds(found, stored["end"], 2e-5)
    assert found["pos"] != pytest.approx(stored["start"]["pos"], abs=1e-3)


def test_load_policy_says_how_to_open_a_language_model(released):
    with pytest.raises(InputError, match="from_pretrained"):
        load_policy(output(released("calls")) / "full/tiny/grpo/held/seed_0")


@pytest.mark.parametrize(("name", "left"), [("unfinished", 1), ("ferry", 0)])
def test_reproduce_lets_a_run_go_on_with_the_old_results(released, name, left):
    project = released(name)

    def call(command):
        done = subprocess.run([*STUDYCTL, command], cwd=project, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    status, refusal = call("run")
    if name == "ferry":  # a user's environment, which is now normalised by default
        keys = "training.normalise_observations: false and training.normalise_values: false"
        assert status == 2 and f"To keep the old ones, set {keys}." in refusal
        assert "has changed" not in call("report")[1]
        manifest = yaml.safe_load((project / "study.yaml").read_text())
        training = manifest["tasks"]["ferry"].setdefault("training", {})
        training |= {"normalise_observations": False, "normalise_values": False}
        (project / "study.yaml").write_text(yaml.safe_dump(manifest, sort_keys=False))
        status, refusal = call("run")
    assert status == 2 and "Changed: studyctl's own code.\n" in refusal
    assert call("reproduce")[0] == 0
    status, printed = call("run")
    assert status == 0 and f"{left} to run" in printed
    summary = read(output(project) / "summary.json")
    assert summary["complete"] and not summary["amendments"]
    assert [each["agreed"] for each in summary["reproductions"]] == [True]
    assert "Each gave the same outcome." in (output(project) / "summary.md").read_text()
    logs = [log.read_text() for log in output(project).glob("full/**/worker.log")]
    assert sum("Resuming from resume.pkl" in log for log in logs) == left


def test_old_constrained_learners_are_not_taken_for_todays_defaults(released):
    project = released("shields")
    done = subprocess.run([*STUDYCTL, "run"], cwd=project, capture_output=True, text=True)
    assert done.returncode == 2 and "learner.dual_lr from 0.05 to null" in done.stderr
    assert "learners.icpo.cost_gae_lambda: 0.5" in done.stderr


def test_an_old_threshold_that_was_changed_after_results_is_marked(released):
    assert read_folder(output(released("hunt"))).adjusted == {
        "stag_hunt": [f"objectives.player_{n}.threshold from 0.9 to 0.8" for n in (0, 1)]
    }


def test_an_old_profile_refuses_an_edited_module(released):
    project = released("ferry")
    rules = project / "ferry_crossing_rules.py"
    rules.write_text(rules.read_text() + "EDITED = 1\n")
    with pytest.raises(InputError, match="Changed: module ferry_crossing_rules"):
        load_policy(output(project) / "full/ferry/ippo/plain/seed_0")


def test_verify_refuses_a_built_in_game_whose_episodes_have_changed(released, capsys):
    folder = output(released("hunt"))
    shutil.rmtree(folder / "verify")
    evaluation = folder / "full/stag_hunt/ippo/cer/seed_0/evaluation.json"
    stored = read(evaluation)
    stored["success"] = {agent: bits[::-1] for agent, bits in stored["success"].items()}
    evaluation.write_text(json.dumps(stored))
    with pytest.raises(SystemExit, match="1"):
        main(["verify", str(folder), "--only", "variant=cer", "--only", "seed=0"])
    assert "evaluation episodes now end otherwise" in capsys.readouterr().out


def test_the_former_default_decision_token_is_no_amendment(released):
    project = released("calls")
    stored = read_folder(output(project)).study
    unpinned = replace(stored, arms=tuple(replace(arm, pins={}) for arm in stored.arms))
    assert stored.arms[0].settings.cmr.decision_token == "<tool_call>"
    assert compare_designs(unpinned, load_study(project / "study.yaml")) == ([], set())


def test_naming_the_former_default_decision_token_changes_no_result(released):
    project = released("calls")
    manifest = project / "study.yaml"
    named = 'held-out-swap.jsonl, decision_token: "<tool_call>"'
    manifest.write_text(manifest.read_text().replace("held-out-swap.jsonl", named))
    for profile in load_study(manifest).profiles:
        stored = read(output(project) / profile.id / "metadata.json")["fingerprint"]
        values = stored["values"]["training"] | stored["values"]["evaluation"]
        pins = {key.split()[0]: pin for key, pin in values.items() if key.endswith("(contents)")}
        fingerprint = Fingerprinter()(replace(profile, pins=pins))
        assert fingerprint.digests != stored["digests"]
        assert fingerprint.changes_from(stored["digests"], stored) == {}

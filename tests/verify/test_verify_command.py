import json
import pickle
import shlex
import shutil
from pathlib import Path

import pytest
from studyctl.runtime import load_policy
from studyctl.runtime.verify import product
from studyctl.spec import InputError, load_study
from studyctl.spec.records import read_study, write_study
from studyctl.spec.records.amendments import History
from studyctl.spec.records.paths import StudyPaths
from studyctl.spec.records.verification import read_findings, read_verification, records_folder
from support.deviations import TESTS, planted_bundle, planted_study, save_bundle, studyctl
from support.manual import blocks
from support.spec import ROOT

pytestmark = pytest.mark.slow

# The shapes of test_learned_responses.py, whose compiled programs then serve here too.
TRAINING = {"num_envs": 4, "rollout_steps": 16, "anneal_lr": True, "lr": 3e-3}
ALWAYS_STAG = {"player_1": [0, 30]}


@pytest.fixture
def planted(tmp_path):
    return planted_study(tmp_path, {"seeds": [0, 1], "task.training": TRAINING}, ALWAYS_STAG)


def study_files(root):
    files = (path for path in root.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if root / "verify" not in path.parents}


def test_a_moved_folder_of_checkpoints_is_verified_and_left_as_it_was(planted, worked, tmp_path):
    study, paths = planted
    moved = paths.root.rename(tmp_path / "elsewhere é")
    (tmp_path / "study.yaml").unlink()
    before = study_files(moved)
    assert studyctl("verify", moved) == 0
    assert study_files(moved) == before
    found = read_verification(moved, study).profiles
    assert list(found) == [profile.id for profile in study.profiles]
    for findings in found.values():
        waverer, hunter = findings.exact
        # The last two steps must both be stag, and the first agent tosses a coin for each.
        assert waverer.satisfaction == pytest.approx({"player_0": 0.25, "player_1": 0.25})
        assert waverer.best_response == pytest.approx(1)
        assert hunter.best_response >= 0.25
        assert not findings.learned


def test_only_what_is_missing_stale_or_damaged_is_done(planted, worked):
    study, paths = planted
    first, second, *_ = study.profiles
    assert studyctl("verify", paths.root, "--only", "variant=plain", "--agent", "player_1") == 0
    assert [(job.profile, job.request.solve) for job in worked] == [
        (first.id, ("player_1",)),
        (second.id, ("player_1",)),
    ]
    assert studyctl("verify", paths.root) == 0
    assert [len(job.request.solve) for job in worked[2:]] == [1, 1, 2, 2]

    worked.clear()
    save_bundle(paths, first, planted_bundle(first.settings, {}))
    next(records_folder(paths, second.id).glob("exact-*")).write_text('{"format_version": 1}')
    stale = read_findings(paths, first.id)
    assert (stale.exact, len(stale.stale)) == ((), 4)  # of two agents, with one sibling
    assert studyctl("verify", paths.root) == 0
    assert [len(job.request.solve) for job in worked] == [2, 1]
    assert read_findings(paths, first.id).stale == ()


def test_budgets_accumulate_and_a_game_past_the_limit_gets_responses(planted, worked, monkeypatch):
    study, paths = planted
    chosen = ("--only", "variant=cer", "--only", "seed=1", "--agent", "player_0", "--episodes", 50)
    monkeypatch.setattr(product, "MAX_NODES", 3)
    for budget in ((), ("--budget", 65), ()):
        assert studyctl("verify", paths.root, *chosen, *budget) == 0
    found = read_findings(paths, study.profiles[-1].id)
    assert (len(worked), found.exact) == (2, ())
    assert [(each.steps, each.episodes) for each in found.learned] == [(128, 50), (256, 50)]
    assert "more than 3 reachable" in found.learned[0].why_not_exact


def test_an_enumerable_game_gets_responses_only_when_asked(planted, worked, capsys):
    study, paths = planted
    chosen = ("--only", "variant=plain", "--only", "seed=0", "--agent", "player_0", "--budget", 64)
    assert studyctl("verify", paths.root, *chosen) == 0
    assert "--learned asks for them" in capsys.readouterr().out
    assert not read_findings(paths, study.profiles[0].id).learned
    assert studyctl("verify", paths.root, *chosen, "--learned", "--cer") == 0
    (response,) = read_findings(paths, study.profiles[0].id).learned
    assert (response.why_not_exact, response.cer) == (None, False)  # this arm has no CER to keep


def test_adjusted_thresholds_lie_beside_those_of_the_study(planted, worked):
    study, paths = planted
    assert studyctl("verify", paths.root, "--threshold", "player_1=0.2", "--reason", "a | b") == 0
    assert studyctl("verify", paths.root, "--threshold", ".1", "--agent", "player_0") == 0
    stored = read_verification(paths.root, study).thresholds
    assert [(each.values, each.reason) for each in stored] == [
        ({"player_0": 0.1}, None),
        ({"player_1": 0.2}, "a | b"),
    ]
    assert read_study(paths)[0].profiles == study.profiles


def test_the_thresholds_of_one_command_stay_together_and_keep_their_reason(planted, worked):
    study, paths = planted
    bare, named = ("--threshold", 0.5), ("--threshold", "player_1=0.3")
    for options in ((*bare, *named, "--reason", "caf\udce9"), (*named, *bare)):
        assert studyctl("verify", paths.root, *options) == 0
        (stored,) = read_verification(paths.root, study).thresholds
        assert (stored.values, stored.reason) == ({"player_0": 0.5, "player_1": 0.3}, r"caf\udce9")


def test_bad_profiles_fail_alone(planted, worked, capsys):
    study, paths = planted
    cut, renumbered, absent, _ = files = [
        paths.item(profile.id).checkpoint(final=True) for profile in study.profiles
    ]
    whole = [file.read_bytes() for file in files]
    cut.write_bytes(whole[0][:999])
    bundle = pickle.loads(whole[1])
    bundle["monitors"]["player_0"]["accepting"].reverse()
    renumbered.write_bytes(pickle.dumps(bundle))
    absent.unlink()

    assert studyctl("verify", paths.root) == 1
    assert "3 profiles to verify, 1 without a checkpoint." in capsys.readouterr().out
    first, second, last = read_verification(paths.root, study).profiles.values()
    assert "not a usable checkpoint" in first.failure.reason
    assert "no longer compiles" in second.failure.reason
    assert (len(last.exact), last.failure) == (2, None)

    for file, content in zip(files, whole, strict=True):
        file.write_bytes(content)
    assert studyctl("verify", paths.root) == 0
    assert not any(each.failure for each in read_verification(paths.root, study).profiles.values())


def test_modules_that_have_moved_are_found_through_base(planted, worked, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)  # so that the path is restored afterwards
    (profile, *_), paths = planted[0].profiles, planted[1]
    bundle = planted_bundle(profile.settings, {})
    bundle["config"]["env"] = "moved_hunt:StagHunt"
    save_bundle(paths, profile, bundle)
    (home := tmp_path / "new home").mkdir()
    source = "from studyctl.runtime.envs.games.stag_hunt import StagHunt"
    (home / "moved_hunt.py").write_text(source)
    assert studyctl("verify", paths.root) == 1
    assert "--base" in read_findings(paths, profile.id).failure.reason
    assert studyctl("verify", paths.root, "--base", home) == 0


def test_a_worker_that_dies_costs_one_profile(planted):
    study, paths = planted
    bundle = planted_bundle(study.profiles[0].settings, {})
    bundle["config"]["env"] = "support.deviations:crash"
    save_bundle(paths, study.profiles[0], bundle)
    assert studyctl("verify", paths.root, "--jobs", 1, "--base", TESTS) == 1
    crashed, *others = read_verification(paths.root, study).profiles.values()
    assert crashed.failure.reason == "its worker exited with status 7."
    assert [len(findings.exact) for findings in others] == [2, 2, 2]


def test_bad_options_are_refused_before_anything_is_written(planted, capsys):
    _, paths = planted
    for options, words in [
        ("--agent player0", "Did you mean 'player_"),
        ("--only seed=9", "no seed is '9'"),
        ("--threshold 1.5", "from 0 to 1"),
        ("--threshold nan", "from 0 to 1"),
        ("--threshold player_0=", "from 0 to 1"),
        ("--threshold 0.5 --threshold nobody=0.5", "no chosen task has an agent 'nobody'"),
        ("--threshold 0.5 --threshold 0.3", "both 0.5 and 0.3"),
        ("--reason why", "explains a --threshold"),
        ("--base nowhere", "no folder nowhere"),
        ("--budget 0", "--budget"),
    ]:
        assert studyctl("verify", paths.root, *options.split()) == 2
        assert words in capsys.readouterr().err
    assert not records_folder(paths).exists()


@pytest.mark.parametrize(
    ("kind", "words"), [("safety", "takes temporal and rl"), ("temporal", "final checkpoint")]
)
def test_a_study_with_nothing_to_verify_is_refused(kind, words, tmp_path, capsys):
    write_study(
        StudyPaths(tmp_path), load_study(ROOT / f"manifests/starter-{kind}.yaml"), History()
    )
    assert studyctl("verify", tmp_path) == 2
    assert words in capsys.readouterr().err


def test_the_documented_example_runs(tmp_path, monkeypatch, worked):
    manifest, commands = (blocks("verify.md", language)[0] for language in ("yaml", "sh"))
    monkeypatch.chdir(tmp_path)
    Path("hunt.yaml").write_text(manifest)
    for line in commands.splitlines():
        assert studyctl(*shlex.split(line, comments=True)[1:]) == 0
    folder = Path("exports/hunt")
    findings, _ = read_verification(folder, load_study("hunt.yaml")).profiles.values()
    assert (len(findings.exact), len(findings.learned), len(findings.mixed)) == (2, 0, 2)
    profile, _ = json.loads((folder / "summary.json").read_text())["profiles"]
    low, high = profile["agents"]["player_0"]["nominal"]
    assert low <= findings.exact[0].satisfaction["player_0"] <= high
    assert "adjusted" in (folder / "summary.md").read_text().lower()


def test_another_seeds_checkpoint_is_refused(planted, worked):
    study, paths = planted
    first, second, *_ = (paths.item(profile.id) for profile in study.profiles)
    shutil.copy(first.checkpoint(final=True), second.root)
    assert studyctl("verify", paths.root) == 1
    found = read_findings(paths, study.profiles[1].id)
    assert not found.exact and "another profile's checkpoint. Its seed, 0," in found.failure.reason
    with pytest.raises(InputError, match="another profile's checkpoint"):
        load_policy(second.root)


def test_deleting_the_records_voids_no_correction(planted, worked):
    _, paths = planted
    chosen = ("--only", "variant=plain", "--only", "seed=0", "--agent", "player_0", "--learned")

    def error_rate(budget):
        shutil.rmtree(records_folder(paths), ignore_errors=True)
        assert studyctl("verify", paths.root, *chosen, "--budget", budget, "--episodes", 50) == 0
        (profile,) = json.loads((records_folder(paths) / "summary.json").read_text())["profiles"]
        (response,) = profile["agents"]["player_0"]["learned"]
        return response["error_rate"]

    # The r-th response gets 1 / (r (r + 1)) of delta. One that is merely repeated is no new try.
    first, second, again = map(error_rate, (64, 128, 64))
    assert second == again == pytest.approx(first / 3)

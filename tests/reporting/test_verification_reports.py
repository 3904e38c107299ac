import json

import pytest
from statsmodels.stats.proportion import proportion_confint
from studyctl.reporting import write_report, write_verification
from studyctl.spec.files import write_bytes
from studyctl.spec.records.report_files import discard_report
from studyctl.spec.records.verification import (
    AdjustedThresholds,
    Exact,
    Failure,
    Learned,
    checkpoint_digest,
    records_folder,
)
from support.reports import AGENTS, Folder, outcome

pytestmark = pytest.mark.usefixtures("no_drawing")

PROFILE = "full/hunt/ippo/cer/seed_0"


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path, seeds=[0, 1, 2]).complete(lambda _: outcome(700, 400))
    write_bytes(folder.paths.item(PROFILE).checkpoint(final=True), b"weights")
    return folder


def store(folder, model, agent, **fields):
    digest = checkpoint_digest(folder.paths, PROFILE)
    record = model(checkpoint=digest, agent=agent, seconds=1.0, **fields)
    record.write(records_folder(folder.paths, PROFILE))


def exact(folder, agent, best, satisfaction=(0.69, 0.41)):
    values = dict(zip(AGENTS, satisfaction, strict=True))
    store(folder, Exact, agent, satisfaction=values, best_response=best, nodes=9)


def learned(folder, agent, gained, lost, steps=256):
    counts = {"successes": dict.fromkeys(AGENTS, 400), "gained": gained, "lost": lost}
    setup = {"cer": False, "seed": 2**40, "gamma": 1.0, "fresh_critic": False, "why_not_exact": "x"}
    store(folder, Learned, agent, steps=steps, episodes=1000, **counts, **setup)


def adjust(folder, reason=None, **values):
    record = AdjustedThresholds(task="hunt", values=values, reason=reason)
    record.write(records_folder(folder.paths))


def verified(folder):
    """The one verified profile, and all the conclusions."""
    summary = json.loads(write_verification(folder.paths.root).json.read_text())
    return summary["profiles"][0], " ".join(summary["conclusions"])


def test_an_equilibrium_is_bounded_only_once_every_agent_has_deviated(folder):
    exact(folder, "player_0", 0.75)
    profile, said = verified(folder)
    assert profile["agents"]["player_0"]["exact"]["gain"] == pytest.approx(0.06)
    assert profile["agents"]["player_1"]["exact"]["satisfaction"] == 0.41
    assert (profile["epsilon"], profile["nash_conv"]) == (None, None)
    assert "says nothing of the others" in said and "any deviation" not in said

    exact(folder, "player_1", 0.61)
    profile, said = verified(folder)
    assert [profile["epsilon"], profile["nash_conv"]] == pytest.approx([0.2, 0.26])
    assert "largest gain from any deviation is 0.2." in said
    assert "meets every threshold in 0 of 1 profile" in said


@pytest.mark.parametrize(
    ("satisfaction", "covered"), [(0.7, [True, True]), (0.66, [False, True]), (0.5, [False, False])]
)
def test_the_sampled_intervals_are_held_against_the_exact_value(folder, satisfaction, covered):
    exact(folder, "player_0", 0.9, (satisfaction, 0.4))
    profile, said = verified(folder)
    assert list(profile["agents"]["player_0"]["exact"]["covered"].values()) == covered
    assert ("misses the exact satisfaction" in said) == (not covered[1])


def test_lower_bounds_are_corrected_over_planned_profiles_agents_and_attempts(folder):
    def oracle(tried):
        alpha = 0.05 / (6 * 2 * tried * (tried + 1))
        wins, losses = (proportion_confint(count, 1000, alpha, "beta") for count in (200, 30))
        return pytest.approx(wins[0] - losses[1])

    learned(folder, "player_0", 200, 30)
    profile, said = verified(folder)
    assert profile["agents"]["player_0"]["learned"][0]["gain"] == 0.17
    assert profile["agents"]["player_0"]["gain_lower_bound"] == oracle(1)
    assert "shown to gain in 1 of 1 profile" in said

    learned(folder, "player_0", 10, 300, steps=512)
    learned(folder, "player_1", 10, 10)
    profile, _ = verified(folder)
    assert profile["agents"]["player_1"]["gain_lower_bound"] == 0
    assert profile["nash_conv_lower_bound"] == oracle(2)
    assert profile["epsilon"] is None


def test_a_response_that_gains_nothing_certifies_nothing(folder):
    for agent in AGENTS:
        learned(folder, agent, 0, 0)
    assert "does not show an equilibrium" in verified(folder)[1]
    markdown = folder.report()[1]
    assert "lower bound" in markdown and "upper bound" not in markdown and "ε" not in markdown


def test_a_learned_response_cannot_beat_the_exact_one_unremarked(folder):
    exact(folder, "player_0", 0.7)
    learned(folder, "player_0", 200, 30)
    assert "exceeds the exact gain" in verified(folder)[1]


def test_verification_changes_no_file_or_verdict_of_the_study(folder):
    def files():
        found = (path for path in folder.paths.root.rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in found if path.parent.name != "verify"}

    before, _ = folder.report()
    exact(folder, "player_0", 0.75)
    adjust(folder, player_1=0.3, reason="=Both cannot win")
    stored = files()
    report = write_verification(folder.paths.root)
    assert files() == stored and report.markdown == folder.paths.root / "verify/summary.md"

    after, markdown = folder.report()
    assert {key for key in before if before[key] != after[key]} == {"conclusions", "verification"}
    assert set(after["conclusions"]) == {*before["conclusions"], *report.conclusions}
    assert report.conclusions[-1] == (
        "Adjusted after seeing results, on hunt with player_1 >= 0.3: 6 certified. "
        "The study's corrected verdicts stand: 6 refuted."
    )
    assert "## Verification" in markdown
    row = folder.tables()["adjusted-hunt"][0]
    assert row["Study's corrected verdicts: refuted"] == "3"
    assert (row["Adjusted corrected verdicts: certified"], row["Reason"]) == (
        "3",
        "'=Both cannot win",
    )


def test_each_set_of_thresholds_is_judged_as_it_was_given(folder):
    def adjusted():
        records = folder.report()[0]["verification"]["adjusted_thresholds"]
        return [
            (r["thresholds"], r["profiles"][0]["adjusted_verdict"]["corrected"]) for r in records
        ]

    mixed, even = {"player_0": 0.5, "player_1": 0.3}, dict.fromkeys(AGENTS, 0.5)
    adjust(folder, **even)
    adjust(folder, **mixed)
    assert adjusted() == [(mixed, "certified"), (even, "refuted")]


def test_tries_on_an_earlier_checkpoint_count_and_warn_only_until_the_agent_is_verified(folder):
    learned(folder, "player_0", 200, 30)
    learned(folder, "player_0", 200, 30, steps=512)
    write_bytes(folder.paths.item(PROFILE).checkpoint(final=True), b"other weights")
    assert "earlier checkpoint" in verified(folder)[1]
    learned(folder, "player_0", 200, 30)
    profile, said = verified(folder)
    (response,) = profile["agents"]["player_0"]["learned"]
    assert response["error_rate"] == pytest.approx(0.05 / (6 * 2 * 3 * 4))
    assert "earlier checkpoint" not in said


def test_a_discarded_report_leaves_no_numbers_and_returns_in_the_same_formats(folder):
    def files():
        return {path for path in root.rglob("*") if path.is_file()}

    root = folder.paths.root
    exact(folder, "player_0", 0.75)
    write_bytes(root / "tables/mine.csv", b"")
    kept = files()
    write_report(root, "latex", "csv")
    reported = files()
    assert {root / "verify/summary.md", root / "summary.tex"} < reported
    for _ in range(2):
        discard_report(root)
        assert files() == kept | {root / "exports.json"}
    write_bytes(folder.paths.item(PROFILE).checkpoint(final=True), b"other weights")
    write_report(root)
    assert files() >= {path for path in reported if path.parent.name != "tables"}
    assert {"tables/arms-hunt.csv", "tables/arms-hunt.tex"} < {
        path.relative_to(root).as_posix() for path in files()
    }
    assert "earlier checkpoint" in (root / "verify/summary.md").read_text()


def test_stale_findings_and_failures_are_named(folder):
    exact(folder, "player_0", 0.75)
    write_bytes(folder.paths.item(PROFILE).checkpoint(final=True), b"other weights")
    Failure(reason="Out of memory").write(records_folder(folder.paths, PROFILE))
    profile, said = verified(folder)
    assert (profile["agents"]["player_0"]["exact"], profile["stale_findings"]) == (None, 1)
    assert "earlier checkpoint or evaluation of hunt/ippo/cer seed 0 are left out" in said
    assert "Verification failed for hunt/ippo/cer seed 0" in said
    assert "Out of memory" in folder.report()[1]


def test_a_checkpoint_without_a_result_is_reported_and_nothing_at_all_says_so(folder):
    assert write_verification(folder.paths.root).conclusions == ["No profile has been verified."]
    folder.paths.item(PROFILE).result.unlink()
    exact(folder, "player_0", 0.75)
    entry = verified(folder)[0]["agents"]["player_0"]["exact"]
    assert entry["covered"] == {"nominal": None, "corrected": None}

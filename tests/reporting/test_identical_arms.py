import pytest
from support.reports import RL, Folder, cer_wins, custom, outcome, rl_outcome

pytestmark = pytest.mark.usefixtures("no_drawing")


def result(score, **logged):
    curves = {name: {"steps": [1], "values": [value]} for name, value in logged.items()}
    return {"metrics": {"score": score}, "curves": curves}


def flags(folder):
    summary, _ = folder.report()
    found = [each for each in summary["warnings"] if "shared seed" in each]
    assert set(found) <= set(summary["conclusions"])
    return found


@pytest.mark.parametrize(
    ("outcome_of", "says"),
    [
        (lambda seed, b: result(seed, loss=seed), "training was identical"),
        (lambda seed, b: result(500, loss=seed), "training was identical"),
        (lambda seed, b: result(seed, loss=seed, **{"extra": 1} if b else {}), "was identical"),
        (lambda seed, b: result(seed), "Nothing was logged"),
        (lambda seed, b: result(500), "Either the variant did nothing, or"),
        (lambda seed, b: result(seed % 2), "Either the variant did nothing, or"),
        (lambda seed, b: result(500, epoch=1), "Either the variant did nothing, or"),
        (lambda seed, b: result(seed, speed=b), "although the records of training differ"),
        (lambda seed, b: result(seed + b, loss=seed), "although the metrics differ"),
        (lambda seed, b: result(500, loss=seed + b), None),
        (lambda seed, b: result(seed + b, epoch=1), None),
        (lambda seed, b: result(seed + (b and seed == 7)), None),
    ],
)
def test_the_warning_is_as_strong_as_the_evidence(tmp_path, outcome_of, says):
    found = flags(custom(tmp_path).complete(lambda p: outcome_of(p.seed, int(p.variant == "b"))))
    assert [says in each for each in found] == [True] * bool(says)


def test_times_do_not_count_and_other_kinds_are_flagged_too(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    temporal, rl = Folder(tmp_path / "a"), Folder(tmp_path / "b", **RL)
    assert not flags(temporal.complete(cer_wins))
    temporal.complete(lambda p: outcome(100 * p.seed, train_seconds=len(p.variant)))
    rl.complete(lambda p: rl_outcome(p.seed) if p.seed or p.variant == "base" else None)
    [first], [second] = flags(temporal), flags(rl)
    assert first.startswith("On hunt, no_cer and cer gave the same metrics and the same record")
    assert "each of their 7 shared seeds" in second


def test_two_variants_may_match_each_other_and_not_the_control(tmp_path):
    folder = custom(tmp_path, variants="abcd")
    [found] = flags(folder.complete(lambda p: result(p.seed + (p.variant != "a"))))
    assert found.startswith("On t, b, c and d gave")

"""Which seeds are due and which are needed, for results that come in any order."""

import random
from fractions import Fraction

import pytest
from studyctl.spec import load_study
from studyctl.spec.planning.adaptive.waves import Waves
from support.adaptive import Experiment, score, settling
from support.cmr_studies import DISTIL, manifest_text, write_files

GAINS = {"base": 0.0, "good": 0.4, "fair": 0.15}
THREE = {name: {"params": {"gain": gain}} for name, gain in GAINS.items()}


def study_of(tmp_path, **keys):
    return load_study(Experiment(tmp_path, **keys).root / "study.yaml")


def simulate(study, result, capacity, order):
    """Keep `capacity` profiles under way, of which a random one ends next."""
    waves, running, ran = Waves(study, {}), [], set()
    while running := list(dict.fromkeys([*running, *waves.due(capacity)]))[:capacity]:
        ran.add(item := running.pop(order.randrange(len(running))))
        *_, variant, seed = item.split("/")
        waves.record(item, result(variant, int(seed.removeprefix("seed_"))))
    return {p.id for p in study.profiles} - waves.not_needed(), ran


def exact(variant, seed):
    return Fraction(str(score(seed, GAINS[variant])))


def first_seeds(**counts):
    return {f"full/t/default/{arm}/seed_{s}" for arm, n in counts.items() for s in range(n)}


@pytest.mark.parametrize("capacity", [1, 2, 7, 64])
def test_arms_stop_at_the_same_seeds_however_many_run_at_once(tmp_path, capacity):
    study = study_of(tmp_path, variants=THREE)
    good, fair = (settling(GAINS[name], 0.025) for name in ("good", "fair"))
    needed, ran = simulate(study, exact, capacity, random.Random(capacity))
    assert good < fair
    assert needed == first_seeds(good=good, fair=fair, base=fair)
    assert needed <= ran
    assert len(ran - needed) <= 3 * max(capacity + 1, fair // 8)


@pytest.mark.parametrize(("seed", "needed"), [(3, {"good": 4}), (100, {})])
def test_a_failure_ends_a_comparison_only_if_it_comes_before_the_settling_seed(
    tmp_path, seed, needed
):
    study = study_of(tmp_path, variants=THREE)
    counts = {name: settling(GAINS[name], 0.025) for name in ("good", "fair")} | needed

    def result(variant, at):
        return None if (variant, at) == ("good", seed) else exact(variant, at)

    found, _ = simulate(study, result, 400, random.Random(0))
    assert found == first_seeds(**counts, base=counts["fair"])


def test_a_missing_seed_is_due_before_later_ones_count(tmp_path):
    study = study_of(tmp_path)
    scores = {p.id: exact(p.variant, p.seed) for p in study.profiles}
    del scores[lost := "full/t/default/good/seed_2"]
    waves = Waves(study, scores)
    assert (waves.due(4), waves.not_needed()) == ([lost], set())


def test_an_arm_with_fixed_seeds_runs_them_all(tmp_path):
    blocks = [
        {"name": "fixed", "variants": ["base"], "seeds": {"count": 300}},
        {"name": "early", "variants": ["good"]},
    ]
    needed, _ = simulate(study_of(tmp_path, blocks=blocks), exact, 2, random.Random(0))
    assert needed == first_seeds(base=300, good=settling(0.4))


def test_a_teacher_goes_on_while_its_students_need_it(tmp_path):
    write_files(tmp_path)
    changes = DISTIL | {"seeds": {"count": 60, "until": "decided"}}
    (tmp_path / "study.yaml").write_text(manifest_text(changes))
    study = load_study(tmp_path / "study.yaml")
    # Only among the teachers does one variant win.
    scores = {p.id: Fraction(p.arm_name == "calls/grpo/cmr") for p in study.profiles}
    spare = Waves(study, scores).not_needed()
    assert spare and {item.rpartition("/")[0] for item in spare} == {"full/calls/grpo/cmr"}


def test_a_wave_ends_with_a_whole_batch(tmp_path):
    seeds = {"count": 100, "until": "decided"}
    waves = Waves(study_of(tmp_path, variants=THREE, seeds=seeds), {})
    wave = waves.due(1, lambda _: 8)
    assert set(wave) == first_seeds(base=8, good=8, fair=8)
    for item in wave:
        waves.record(item, Fraction(1, 2))
    assert set(waves.due(1, lambda _: 8)) == first_seeds(base=16, good=16, fair=16) - set(wave)

import json
from pathlib import Path

from studyctl.spec import Study, load_study
from studyctl.spec.planning.plan import notes, plan_record
from studyctl.spec.settings import Ippo, Pr2Ippo
from support.spec import DROP, ROOT, load

BOTH = {"learners": {"ippo": {}, "pr2_ippo": {"temperature": 2}}}


def pairs(study):
    return [("/".join(each.arm), "/".join(each.against)) for each in study.contrasts]


def test_defaults(tmp_path):
    study = load(tmp_path, {"variants": DROP, "control": DROP})
    settings = study.profiles[0].settings
    assert (study.name, study.output, study.base) == ("study", Path("exports/study"), tmp_path)
    assert [p.id for p in study.profiles] == [
        f"full/stag_hunt/ippo/default/seed_{s}" for s in "012"
    ]
    assert (study.pilots, study.contrasts, study.families) == ((), (), {"stag_hunt": 3})
    assert study.manifest.families.bound == "clopper_pearson"
    assert (settings.training.gamma, settings.training.monitor_encoding) == (1, "one_hot")


def test_a_variant_changes_only_what_it_names(tmp_path):
    changes = {
        "task.training": {"lr": 0.1, "epochs": 2},
        "variants.cer": {"training": {"lr": 0.2}, "learner": {"temperature": 3}},
        "varies": ["lr", "learner.temperature"],
    }
    settings = [arm.settings for arm in load(tmp_path, BOTH | changes).arms]
    assert [(s.training.lr, s.training.epochs, s.learner) for s in settings] == [
        (0.1, 2, Ippo()),
        (0.2, 2, Ippo()),
        (0.1, 2, Pr2Ippo(temperature=2)),
        (0.2, 2, Pr2Ippo(temperature=3)),
    ]


def test_the_control_takes_what_it_does_not_name_from_the_arm(tmp_path):
    def compared(control):
        return pairs(load(tmp_path, BOTH | {"control": control}))

    assert compared("plain") == [("ippo/cer", "ippo/plain"), ("pr2_ippo/cer", "pr2_ippo/plain")]
    assert compared({"learner": "ippo"}) == [
        ("pr2_ippo/plain", "ippo/plain"),
        ("pr2_ippo/cer", "ippo/cer"),
    ]
    assert compared({"learner": "ippo", "variant": "plain"}) == [
        (arm, "ippo/plain") for arm in ("ippo/cer", "pr2_ippo/plain", "pr2_ippo/cer")
    ]


def test_an_added_contrast_uses_the_seeds_that_both_arms_have(tmp_path):
    changes = {
        "blocks": [
            {"name": "a", "learners": ["ippo"]},
            {"name": "b", "learners": ["pr2_ippo"], "seeds": {"start": 1, "count": 5}},
        ],
        "contrasts": [
            {"arm": {"learner": "pr2_ippo", "variant": "cer"}, "against": {"learner": "ippo"}}
        ],
        "families": {"by": "study", "sizes": {"study": 16}},
    }
    study = load(tmp_path, changes)
    assert pairs(study)[2:] == [("pr2_ippo/cer", "ippo/cer")]
    assert (study.contrasts[2].family, study.contrasts[2].seeds) == ("study", (1, 2))


def test_pilots_have_their_own_seed_folder_and_budget(tmp_path):
    study = load(tmp_path, {"pilot": {"budget": 300}})
    assert [(p.id, p.steps, p.settings.episodes) for p in study.pilots] == [
        (f"pilot/stag_hunt/ippo/{variant}/seed_999999", 512, 16) for variant in ("plain", "cer")
    ]
    assert study.families == {"stag_hunt": 6}
    assert study.profiles[0].settings.episodes == 1000


def test_a_record_restores_the_study_and_reads_absent_keys_as_defaults(tmp_path):
    study = load(tmp_path, BOTH | {"pilot": {}, "seeds": {"count": 2500}})
    text = json.dumps(study.to_record())
    record = json.loads(text)
    assert record["manifest"]["families"]["delta"] == 0.05
    assert len(text) < 12 * len(study.profiles)
    for arm in record["arms"]:
        del arm["settings"]["shaping"], arm["settings"]["training"]["clip"]
    restored = Study.from_record(record)
    assert (restored, restored.profiles, restored.pilots) == (study, study.profiles, study.pilots)


def test_the_plan_says_when_seeds_are_too_few(tmp_path):
    (note,) = notes(load(tmp_path, {"seeds": {"count": 5}}))
    assert "With 6 seeds" in note
    assert notes(load(tmp_path, {"seeds": {"count": 6}})) == []


def test_the_plan_says_when_polling_would_dominate(tmp_path):
    cluster = {"seeds": {"count": 20}, "execution.executor": "slurm"}
    assert notes(load(tmp_path, cluster)) == []
    cluster |= {"execution.slurm.profiles_per_job": 1, "execution.slurm.poll": "15m"}
    (note,) = notes(load(tmp_path, cluster))
    assert "at least 2.5 h" in note  # 40 jobs, four every 15 minutes
    assert "Remove execution.slurm.profiles_per_job and execution.slurm.poll" in note
    assert notes(load(tmp_path, cluster | {"execution.slurm.poll": "10s"})) == []
    assert notes(load(tmp_path, cluster | {"task.budget": 10**8})) == []


def test_the_cer_study_follows_its_protocol():
    study = load_study(ROOT / "manifests" / "cer-20261012.yaml")
    slurm = study.manifest.execution.slurm
    assert (slurm.capacity, slurm.max_user_jobs, slurm.poll, slurm.walltime) == (
        4,
        185,
        "15m",
        "48h",
    )
    protocol = {  # steps, environments, rate, gamma, paper's gamma, lambda, thresholds
        "territory": (200_192, 1, 3e-4, 1, 1, 0.95, [0.25, 0.2]),
        "stag_hunt": (500_224, 8, 3e-4, 0.99, 0.99, 0.95, [0.9, 0.9]),
        "classic_2": (1_000_192, 4, 3e-4, 1, 0.99, 0.95, [0.1, 0.75]),
        "capture_2": (1_000_192, 4, 3e-4, 1, 0.99, 0.95, [0.3, 0.5]),
        "classic_3": (1_500_160, 4, 3e-4, 1, 0.99, 0.95, [0.5, 0.1, 0.1]),
        "capture_3": (1_500_160, 4, 3e-4, 1, 0.99, 0.95, [0.05, 0.8, 0.8]),
        "coins": (200_192, 1, 1e-4, 1, 1, 0.95, [0.4, 0.4]),
        "harvest": (200_192, 1, 3e-4, 1, 1, 1, [0.8, 0.7, 0.3, 0.2]),
    }
    for profile in study.profiles:
        settings, training = profile.settings, profile.settings.training
        assert protocol[profile.task] == (
            *(profile.steps, training.num_envs, training.lr, training.gamma, settings.paper_gamma),
            *(training.gae_lambda, [each.threshold for each in settings.objectives.values()]),
        )
        assert training.num_envs * training.rollout_steps == 256
        assert training.anneal_lr == (profile.task == "harvest")
        assert (training.monitor_encoding, settings.episodes) == ("index", 1000)
    assert [profile.block for profile in study.profiles] == ["targeted"] * 50 + ["baselines"] * 105
    assert {(p.task, p.learner) for p in study.profiles[:50]} == {
        ("territory", "ippo"),
        ("stag_hunt", "pr2_ippo"),
    }
    assert {profile.seed for profile in study.profiles} == set(range(100, 105))
    assert study.families == dict.fromkeys(protocol, 15) | {"territory": 25, "stag_hunt": 40}
    assert (len(study.pilots), study.warnings) == (10, ())
    assert study.output == Path("exports/optimisations/cer-study-20261012")
    # 1000 · (0.25 + sqrt(ln(2 · 2 · K / 0.05) / 2000)) is 296.8 for K = 1 and 311.6 for K = 25.
    needed = plan_record(study)["thresholds"][0]["successes_needed"]
    assert needed == {"nominal": 297, "corrected": 312}


def test_the_quickstart_has_enough_seeds_for_a_claim():
    study = load_study(ROOT / "manifests" / "quickstart.yaml")
    assert (len(study.contrasts), notes(study), study.warnings) == (1, [], ())


def test_the_confirming_study_repeats_the_targeted_cases_on_fresh_seeds():
    first, confirming = (
        load_study(ROOT / "manifests" / f"cer-{name}.yaml").profiles
        for name in ("20261012", "confirm")
    )

    def arms(profiles):
        # Only the first study takes diagnostics, which leave training as it is.
        return {
            (p.task, p.learner, p.variant): p.settings.model_dump(exclude={"diagnostics_interval"})
            | {"steps": p.steps}
            for p in profiles
        }

    assert arms(confirming) == arms(first[:50])
    assert min(profile.seed for profile in confirming) == 1000

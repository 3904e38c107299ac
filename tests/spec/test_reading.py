import json
import random
import re

import pytest
import yaml
from studyctl.spec import InputError, Study, load_study
from studyctl.spec.parsing.findings import ManifestError, dotted
from studyctl.spec.planning.plan import plan_text
from support.cmr_studies import DISTIL, manifest_text, write_files
from support.manual import blocks
from support.spec import DROP, ROOT, assert_one_error, load, problems

TEXT = """\
seeds: [1, 2]
tasks:
  mine:
    env: game:make
    budget: 1e3
    objectives:
      no: {formula: F goal}
    training: {lr: 3e-4}
"""


def test_scalars_get_the_type_that_their_key_wants(tmp_path):
    extra = "    env_args: {a: 'no', b: 3e-4, c: '7', d: 695e0514, e: [true, ~, 010, 2026-10-12]}\n"
    study = load(tmp_path, f"name: 695e0514\noutput: 1.10\n{TEXT}{extra}variants: {{on: }}")
    profile = study.profiles[0]
    assert (study.name, str(study.output), profile.variant) == ("695e0514", "1.10", "on")
    assert (profile.steps, profile.settings.training.lr) == (1024, 0.0003)
    assert list(profile.settings.objectives) == ["no"]
    assert profile.settings.env_args == {
        "a": "no",
        "b": 0.0003,
        "c": "7",
        "d": "695e0514",
        "e": [True, None, 10, "2026-10-12"],
    }


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n\r\n").encode(),
        f"---\n# café\n{TEXT.rstrip()}".encode(),
    ],
    ids=["bom", "utf-16", "crlf", "comment"],
)
def test_files_as_editors_save_them(tmp_path, data):
    assert load(tmp_path, data) == load(tmp_path, TEXT)


def test_merge_keys_give_way_to_own_keys_and_to_earlier_merges(tmp_path):
    merged = "{epochs: 2, <<: [&a {lr: 0.1, epochs: 9}, {<<: *a, lr: 0.2, clip: 0.3}]}"
    training = load(tmp_path, TEXT.replace("{lr: 3e-4}", merged)).profiles[0].settings.training
    assert (training.epochs, training.lr, training.clip) == (2, 0.1, 0.3)


def test_errors_of_every_stage_come_at_once_with_their_places(tmp_path):
    text = TEXT.replace("[1, 2]", "[1, 1]").replace("1e3", "-1").replace("F goal", "F false")
    text = text.replace("lr: 3e-4", "lrr: 1, minibatches: 7, clip: 1, clip: 2")
    with pytest.raises(ManifestError) as failure:
        load(tmp_path, text + "variants: {v: {cer: {ratio_cap: 2}}}\n")
    lines = str(failure.value).replace(f"{tmp_path}/", "").splitlines()
    assert [line.split(": ")[:2] for line in lines] == [
        ["study.yaml:1:12", "seeds[1]"],
        ["study.yaml:5:13", "tasks.mine.budget"],
        ["study.yaml:7:21", "tasks.mine.objectives.no.formula"],
        ["study.yaml:8:16", "tasks.mine.training.lrr"],
        ["study.yaml:8:37", "tasks.mine.training.minibatches"],
        ["study.yaml:8:49", "tasks.mine.training.clip"],
        ["study.yaml:9:33", "variants.v.cer.ratio_cap"],
    ]
    assert lines[3].endswith("unknown key. Did you mean 'lr'?")


@pytest.mark.parametrize(
    ("changes", "path", "words"),
    [
        ({"version": 2}, "version", "must be 1, not 2"),
        ({"version": "1"}, "version", "Remove the quotes"),
        ({"kind": "temporl"}, "kind", "Did you mean 'temporal'?"),
        ({"zzz": 1}, "zzz", "The keys are: version, kind"),
        ({"variants.cer.shield": {}}, "variants.cer.shield", "Set `kind: safety`"),
        ({"task.budget": DROP}, "task.budget", "Add it, as in `budget: 20000`"),
        ({"task.budget": True}, "task.budget", "must be a whole number"),
        ({"task.budget": 1.5}, "task.budget", "must be a whole number"),
        ({"task.training.lr": "nan"}, "task.training.lr", "must be a finite number"),
        ({"task.training.gamma": 1.1}, "task.training.gamma", "less than or equal to 1"),
        ({"task.objectives": DROP}, "task.objectives", "is missing"),
        ({"seeds": []}, "seeds", "at least 1"),
        ({"seeds": [0, -1]}, "seeds[1]", "greater than or equal to 0"),
        ({"seeds": {"start": 3}}, "seeds.count", "is missing"),
        ({"seeds": 5}, "seeds", "must be a list"),
        ({"learners": ["ippo"]}, "learners", "must be a mapping, not a list"),
        ({"families.bound": "hoefding"}, "families.bound", "Did you mean 'hoeffding'?"),
        ({"execution.slurm.poll": 15}, "execution.slurm.poll", "Write it with units"),
        ({"a\x1b[2J\n": 1}, r"['a\x1b[2J\n']", "unknown key"),
        # One fault must not make others of what depends on it.
        (
            {"variants.cer.cer": {"enabeld": True, "update_mode": "corrected"}},
            "variants.cer.cer.enabeld",
            "Did you mean 'enabled'?",
        ),
        (
            {"variants.cer.cer": {"enabled": "ture", "update_mode": "corrected"}},
            "variants.cer.cer.enabled",
            "true or false",
        ),
        ({"task.training": {"num_envs": 0, "minibatches": 3}}, "task.training.num_envs", "1"),
        ({"control": ["plain"]}, "control", "must be a mapping"),
    ],
)
def test_invalid_values(tmp_path, changes, path, words):
    assert_one_error(tmp_path, changes, path, words)


def bomb(level):
    rows = (f"a{i}: &a{i} {level.format(', '.join([f'*a{i - 1}'] * 9))}" for i in range(1, 12))
    return "a0: &a0 {x: 1}\n" + "\n".join(rows)


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        ("", 1, "empty"),
        ("- a", 1, "is a mapping"),
        ("a: [1\nb: 2", 2, "invalid YAML"),
        ("a:\n\tb: 1", 2, "Indent with spaces"),
        ("a:\xa01\nb: 2", 2, "Line 1 has a no-break space"),
        ("a: 1\n---\nb: 2", 2, "second YAML document"),
        ("a: 1\nb: !!python/name:os.getcwd", 2, "as a tag"),
        ("formula: !a U b", 1, "quotes"),
        ("formula: ! a", 1, "quotes"),
        ("a: &a [*a]", 1, "no finished anchor"),
        ("[a]: 1", 1, "must be text"),
        (b"a: 1\nb: caf\xe9 x", 2, "UTF-8"),
        (bomb("[{}]"), 6, "more than 100,000 values"),
        (bomb("{{<<: [{}]}}"), 6, "more than 100,000 values"),
        (f"a: &a {'x' * 500_000}\nb: [{'*a,' * 100}]", 2, "more than 100,000 values"),
        ("a: " + "[" * 40 + "]" * 40, 1, "32 levels"),
        ("a: " + "[" * 400_000 + "]" * 400_000, 1, "32 levels"),
        ("a0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(99)), 32, "32"),
        ("#" * 1_000_001, 1, "larger than"),
    ],
    ids=range(19),
)
def test_files_that_cannot_be_read(tmp_path, source, line, words):
    (problem,) = problems(tmp_path, source)
    assert (problem.position.line, words in str(problem)) == (line, True)


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        load_study(tmp_path / "absent.yaml")


def test_a_fault_in_an_anchor_is_shown_once(tmp_path):
    text = TEXT.replace("no: {formula: F goal}", "a: &a {formula: F}\n      b: *a")
    assert [dotted(p.path) for p in problems(tmp_path, text)] == ["tasks.mine.objectives.a.formula"]


def test_errors_stop_at_a_hundred(tmp_path):
    assert len(problems(tmp_path, {f"key{i}": 1 for i in range(500)})) == 100


ODD = [None, "", "x", "ippo", "cer", "coins", True, 0, -1, 7, 1e-320, 1e308, 10**50, "é\n", "a:b"]
ODD += [[], {}, [[]], [None], ["cer", "cer"], {"x": {}}, [{}], {"count": 2}, {"learner": "ippo"}]
ODD += ["opd", "plain", "swap", "swap.jsonl", ".", "a\0b", "x" * 300, {"variant": "cmr"}]


def places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def mutated_values(rng, text):
    tree = json.loads(json.dumps(yaml.safe_load(text)))
    for _ in range(rng.randint(1, 3)):
        candidates = list(places(tree))
        parent, key = rng.choice(candidates if rng.random() < 0.8 else [(tree, k) for k in tree])
        source, name = rng.choice(candidates)
        value = json.loads(json.dumps(rng.choice([*ODD, source[name], source[name]])))
        if rng.random() < 0.2:
            del parent[key]
        else:
            parent[str(name) if isinstance(parent, dict) and rng.random() < 0.2 else key] = value
    return json.dumps(tree, ensure_ascii=False)


def mutated_bytes(rng, text):
    data = bytearray(text.encode())
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        data[at : at + rng.randint(0, 6)] = rng.choices(b" \n\t:-?[]{},&*!|>'\"%#<0e.\0\xff", k=1)
    return bytes(data)


def documented(page, number):
    return blocks(page, "yaml")[number - 1]


def sound_manifests(kind):
    if kind == "safety":
        return [documented("safety-manifest.md", 1), manifest_of("safety-shields")]
    if kind == "cmr":
        steered = {"cmr.mode": "target", "cmr.target.swap": 1, "cmr.decision_tokens.swap": "<"}
        steered |= {"task.twins.swap.decision_token": "<", "task.chat_template": "template.jinja"}
        rich = {"task.warmup.data": "warmup.jsonl", "pilot.block": "distil"}
        rich |= {"task.device": "cuda", "execution.slurm.gpus": 1}
        return [manifest_text(DISTIL | changes) for changes in (steered, rich)]
    rich = documented("manifest.md", 2)
    return [TEXT, rich, rich + "families: {sizes: {stag_hunt: 24}}\nexecution: {slurm: {poll: 1m}}"]


def manifest_of(name):
    return (ROOT / "manifests" / f"{name}.yaml").read_text("utf-8")


@pytest.mark.parametrize("mutate", [mutated_values, mutated_bytes])
@pytest.mark.parametrize(("kind", "rounds"), [("temporal", 400), ("safety", 100), ("cmr", 250)])
def test_a_damaged_manifest_loads_whole_or_gets_located_errors(tmp_path, mutate, kind, rounds):
    rng, texts = random.Random(0), sound_manifests(kind)
    write_files(tmp_path)
    for _ in range(rounds):
        try:
            study = load(tmp_path, mutate(rng, rng.choice(texts)))
        except ManifestError as error:
            assert error.problems
            assert len(str(error).splitlines()) == len(error.problems)
        else:
            assert study.profiles and plan_text(study)
            record = json.dumps(study.to_record(), allow_nan=False)
            assert Study.from_record(json.loads(record)) == study


@pytest.mark.parametrize("kind", ["safety", "cmr"])
def test_a_plan_of_a_million_profiles_is_refused_before_it_is_built(tmp_path, kind):
    text = re.sub(r"(?m)^seeds:.*", "seeds: {count: 1e6}", manifest_of(f"starter-{kind}"))
    (problem,) = problems(tmp_path, text)
    assert re.search(r"\d,000,000 profiles, and the limit is 100,000", problem.cause)

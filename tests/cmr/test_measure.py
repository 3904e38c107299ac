"""`studyctl measure` on tiny models, against plain forward passes."""

import json
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from scipy import stats
from studyctl.cli import main
from studyctl.runtime.cmr.measure import readings
from studyctl.runtime.cmr.training.sampling import Sampler
from studyctl.runtime.cmr.training.student import ModelSource, Student
from studyctl.runtime.control.checks import inputs
from support.templates import template_tokenizer
from support.tiny_lm import (
    DEVICE,
    TEMPLATE,
    save_tiny,
    tiny_model,
    tiny_tokenizer,
    twin,
    write_rows,
    write_twins,
)
from transformers import AutoModelForCausalLM

pytestmark = pytest.mark.slow

COUNT = 8
ROWS = [twin(index) for index in range(COUNT)]
TOKENIZER = tiny_tokenizer()
CALL = '<tool_call>{"name": "weather"}</tool_call>'


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("measure")
    save_tiny(folder / "start", seed=0)
    save_tiny(folder / "end", seed=1)
    for kind in ("swap", "stop"):
        write_twins(folder / f"{kind}.jsonl", COUNT, kind)
    return folder


@pytest.fixture
def measure(saved, tmp_path, monkeypatch, capsys):
    """Runs the command in a folder with ./start, ./end and twin files. Gives what it printed."""
    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("atexit.register", lambda *_: None)

    def run(line, *more, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main(["measure", *line.split(), *more])
        out, err = capsys.readouterr()
        assert exit.value.code == status, err
        return json.loads(out) if "--json" in line else " ".join((err if status else out).split())

    return run


@torch.no_grad()
def plain_chances(model, side, after="", tokenizer=TOKENIZER):
    text = tokenizer.apply_chat_template(
        side["messages"],
        tools=side["tools"],
        add_generation_prompt=True,
        tokenize=False,
        enable_thinking=False,
    )
    for call in side.get("prefix_calls", []):
        text += f"<tool_call>{json.dumps(call)}</tool_call>"
    ids = torch.tensor([tokenizer.encode(text + after)], device=model.device)
    return model(ids).logits[0, -1].double().softmax(-1)


def plain_margins(model, sides, tokens=("<tool_call>",), after="", tokenizer=TOKENIZER):
    chances = torch.stack([plain_chances(model, side, after, tokenizer) for side in sides])
    return chances[:, tokenizer.convert_tokens_to_ids(tokens)].sum(1).logit().cpu().numpy()


def both_sides(model, rows=ROWS, **options):
    return [plain_margins(model, [row[key] for row in rows], **options) for key in ("pos", "neg")]


def assert_margins(summary, expected):
    found = summary["families"][0]["margins"]["model"]
    np.testing.assert_allclose([found["pos"], found["neg"]], expected, atol=1e-4)


def script(monkeypatch, replies, tokenizer=TOKENIZER):
    """Make the samples of each prompt `replies(its text)`."""

    def sample(self, prompts, count, rng):
        return [
            [tuple(tokenizer.encode(text)) for text in replies(tokenizer.decode(prompt))]
            for prompt in prompts
        ]

    monkeypatch.setattr(Sampler, "sample", sample)


def test_drift_and_auc_are_those_of_plain_forward_passes(measure):
    summary = measure("end swap.jsonl --against start --samples 0 --json")
    (family,) = summary["families"]
    start, end = (both_sides(tiny_model(seed)) for seed in (0, 1))
    assert_margins(summary, end)
    paired = stats.ttest_rel(sum(end), sum(start))
    assert family["drift"]["mean"] == pytest.approx((sum(end) - sum(start)).mean(), abs=1e-4)
    assert family["drift"]["interval"] == pytest.approx(paired.confidence_interval(), abs=1e-3)
    aucs = [stats.mannwhitneyu(*each).statistic / COUNT**2 for each in (start, end)]
    assert family["auc"]["model"]["mean"] == pytest.approx(aucs[1])
    assert family["auc"]["change"]["mean"] == pytest.approx(aucs[1] - aucs[0])
    assert family["needed_rate"] is family["calls"] is None


def test_the_margin_is_read_where_a_real_template_decides(measure):
    tokenizer = template_tokenizer("glm4moe")
    model = tiny_model(vocab_size=len(tokenizer), max_position_embeddings=2048)
    model.save_pretrained("glm")
    tokenizer.save_pretrained("glm")
    write_rows("few.jsonl", ROWS[:2])
    summary = measure("glm few.jsonl --samples 0 --json")
    assert_margins(summary, both_sides(model, ROWS[:2], after="\n", tokenizer=tokenizer))


def test_a_set_of_tokens_after_a_prefill_is_sampled_at_its_probability(measure):
    tokens = list("abcdefghijklmnopqrstuvwxyz")
    options = ["--prefill", "No.", *(f"--decision-token={token}" for token in tokens)]
    summary = measure("start swap.jsonl --samples 256 --json", *options)
    expected = both_sides(tiny_model(), tokens=tokens, after="No.")
    assert_margins(summary, expected)
    chance = (1 / (1 + np.exp(-expected[0]))).mean()
    rate = summary["families"][0]["needed_rate"]["model"]["mean"]
    assert chance > 0.04
    assert abs(rate - chance) < 4 * np.sqrt(chance / 256 / COUNT)
    assert "call" not in measure("start swap.jsonl", *options)


def test_the_decision_after_calls_is_to_end_the_turn(measure):
    rows = [twin(index, "stop") for index in range(COUNT)]
    expected = both_sides(tiny_model(), rows, tokens=["<|im_end|>"])
    assert_margins(measure("start stop.jsonl --json"), expected)
    text = measure("start stop.jsonl")
    assert "Sampled ends of the turn where right" in text
    assert "allucinated" not in text


def test_the_same_model_shows_no_drift_and_shares_its_random_numbers(measure):
    line = "start swap.jsonl --against start --decision-token a --decision-token e --samples 64"
    assert "Drift: none" in measure(line)
    rate = measure(f"{line} --json")["families"][0]["needed_rate"]
    assert rate["model"]["mean"] == rate["against"]["mean"] > 0


def test_greedy_samples_take_the_likeliest_token(measure):
    model, sides = tiny_model(), [row["pos"] for row in ROWS]
    best = [plain_chances(model, side, "No.").argmax().item() for side in sides]
    token = next(text for each in best if (text := TOKENIZER.decode([each])).isascii())
    line = "start swap.jsonl --temperature 0 --prefill No. --json"
    summary = measure(line, "--decision-token", token)
    share = np.mean([TOKENIZER.decode([each]) == token for each in best])
    assert summary["samples"] == 1
    assert summary["families"][0]["needed_rate"]["model"]["mean"] == share > 0


def test_calls_are_counted_wherever_they_begin(measure, monkeypatch):
    rows = [row | {"neg": {"messages": row["neg"]["messages"]}} for row in ROWS[:2]] + ROWS[2:]
    write_rows("mixed.jsonl", rows)
    replies = [CALL, f"Sure. {CALL}", "Sorry.<|im_end|>", "Let me"]
    script(monkeypatch, lambda prompt: replies if "system" in prompt else [CALL, *replies[2:3] * 3])
    summary = measure("start mixed.jsonl --json")
    (family,) = summary["families"]
    rates = [family[f"{name}_rate"] for name in ("needed", "unneeded", "hallucinated")]
    assert [rate["model"]["mean"] for rate in rates] == [0.5, 14 / 32, 0.25]
    assert [rate["twins"] for rate in rates] == [8, 8, 2]
    counts = {"samples": 64, "calls": 30, "opened": 16, "strays": 0, "cut_off": 14}
    assert family["calls"] == {"model": counts}
    assert "opens 16 of 30 sampled calls of start" in summary["warnings"][0]
    assert "cut off 14 of 64" in summary["warnings"][1]


@pytest.mark.parametrize(
    ("opening", "warning", "calls"),
    [("<function=", "the decision token opens no call", 0), ("<run ", "cannot read calls", 16)],
)
def test_an_opening_that_shows_no_call_is_flagged(measure, monkeypatch, opening, warning, calls):
    Path("other.jinja").write_text(TEMPLATE.replace("<tool_call>", opening))
    script(monkeypatch, lambda _: ["<b>No.</b><|im_end|>"])
    summary = measure("start swap.jsonl --samples 1 --chat-template other.jinja --json")
    assert summary["families"][0]["calls"]["model"]["calls"] == calls
    assert any(warning in each for each in summary["warnings"])


def test_files_without_negative_sides(measure):
    write_twins("pos.jsonl", COUNT, neg=False)
    write_rows("some.jsonl", [*ROWS[1:], {"pos": ROWS[0]["pos"]}])
    summary = measure("end pos.jsonl some.jsonl --against start --max-new-tokens 2 --json")
    start, end = (both_sides(tiny_model(seed))[0] for seed in (0, 1))
    for family in summary["families"]:
        assert family["drift"]["mean"] == pytest.approx((end - start).mean(), abs=1e-4)
        assert family["auc"] is family["unneeded_rate"] is None
    assert any("no neg side in 1 of 8" in each for each in summary["warnings"])


def save_adapter(folder):
    config = LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    torch.manual_seed(0)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained("start"), config).eval()
    model.save_pretrained(folder)
    return model


def test_an_adapter_is_measured_on_its_model(measure):
    expected = both_sides(save_adapter("lora"))
    assert abs(expected[0] - both_sides(tiny_model())[0]).min() > 1e-3
    assert_margins(measure("lora swap.jsonl --samples 0 --json"), expected)
    Path("start").rename("moved")
    assert "--base-model" in measure("lora swap.jsonl", status=2)
    assert_margins(measure("lora swap.jsonl --samples 0 --base-model moved --json"), expected)


def test_an_adapter_of_other_layers_is_not_taken_for_no_change(measure):
    save_adapter("lora")
    file = "lora/adapter_model.safetensors"
    save_file({k.replace("layers", "blocks"): v for k, v in load_file(file).items()}, file)
    assert "lacks weights" in measure("lora swap.jsonl", status=2)


@pytest.mark.parametrize("rank", [None, 2])
def test_a_profile_or_its_weights(measure, rank):
    student = Student(ModelSource("start", None), DEVICE, layers=1, lora_rank=rank)
    student.assign({name: weights + 0.05 for name, weights in student.copy().items()})
    (folder := Path("profile/weights")).mkdir(parents=True)
    student.save(folder)
    TOKENIZER.save_pretrained(folder)
    for name in ("profile", "profile/weights"):
        assert_margins(measure(f"{name} swap.jsonl --samples 0 --json"), both_sides(student.model))


def test_a_checkpoint_without_a_tokenizer_borrows_one(measure):
    tiny_model(2).save_pretrained("out/checkpoint-5")
    expected, line = both_sides(tiny_model(2)), "out/checkpoint-5 swap.jsonl"
    assert "out/checkpoint-5" in measure("out swap.jsonl", status=2)
    assert "--tokenizer" in measure(line, status=2)
    for option in ("--tokenizer start", "--against start"):
        assert_margins(measure(f"{line} {option} --samples 0 --json"), expected)
    TOKENIZER.save_pretrained("out")
    assert_margins(measure(f"{line} --samples 0 --json"), expected)


def test_one_model_is_in_memory_at_a_time(measure, monkeypatch):
    loaded, load = [], readings.load_model

    def load_model(*arguments):
        assert not any(each() for each in loaded)
        loaded.append(weakref.ref(model := load(*arguments)))
        return model

    monkeypatch.setattr(readings, "load_model", load_model)
    measure("end swap.jsonl --against start --max-new-tokens 2")
    assert len(loaded) == 2


def test_models_must_share_their_rendering(measure):
    Path("end/chat_template.jinja").write_text("Be brief." + TEMPLATE)
    line = "end swap.jsonl --against start --samples 0"
    assert "swap.jsonl:1: the chat templates of end and start" in measure(line, status=2)
    assert "Drift" in measure(f"{line} --chat-template start/chat_template.jinja")
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["Get weather"])
    tokenizer.save_pretrained("end")
    assert "tokens that end does not have" in measure(line, status=2)
    tiny_model(vocab_size=len(tokenizer)).save_pretrained("end")
    assert "split this twin differently" in measure(line, status=2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("./nowhere swap.jsonl", "There is no folder ./nowhere"),
        ("end swap.jsonl --against nobody/nothing", "nobody/nothing is no folder"),
        ("swap.jsonl stop.jsonl", "swap.jsonl is a file"),
        (". swap.jsonl", "holds no model"),
        ("end swap.jsonl --against bare", "no weights"),
        ("start none.jsonl", "none.jsonl: cannot read"),
        ("start start/config.json", "not JSON Lines"),
        ("start swap.jsonl --chat-template none.jinja", "none.jinja: cannot read"),
        ("start swap.jsonl --chat-template start/config.json", "Supply a --chat-template"),
        ("start swap.jsonl --chat-template-kwargs [1]", "must be an object"),
        ("start swap.jsonl --decision-token </tool_call>", "does not tell a call"),
        ("start swap.jsonl --prefill No", "prefill"),
        ("start swap.jsonl --max-new-tokens 500", "Lower --max-new-tokens"),
        ("start swap.jsonl --temperature nan", "--temperature"),
        ("start swap.jsonl --device cuda:99", "torch finds no cuda:99"),
        ("start swap.jsonl --base-model end", "is for adapters"),
    ],
)
def test_bad_input_is_refused_before_weights_load(measure, monkeypatch, line, message):
    shutil.copytree("start", "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    monkeypatch.setattr(readings, "load_model", None)
    assert message in measure(line, status=2)


def test_a_missing_extra_is_named(measure, monkeypatch):
    monkeypatch.setattr(inputs, "find_spec", lambda _: None)
    assert "pip install '.[cmr]'" in measure("start swap.jsonl", status=2)


def test_weights_that_are_not_numbers_are_refused(measure):
    model = tiny_model()
    model.model.norm.weight.data[0] = torch.nan
    model.save_pretrained("end")
    assert "not finite" in measure("end swap.jsonl", status=2)


def test_a_wrong_name_is_refused_without_torch(saved):
    program = (
        "import sys\nfrom studyctl.cli import main\n"
        "try: main(['measure', 'start', 'swap.jsonl', '--against', './nowhere'])\n"
        "finally: print('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=saved, capture_output=True)
    assert (done.returncode, done.stdout) == (2, b"False\n")

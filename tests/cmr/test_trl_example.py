"""examples/trl_agent: multi-turn GRPO in which tools run, with and without CMR."""

import functools
import importlib
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl.chat_template_utils import qwen3_training_chat_template

pytestmark = pytest.mark.slow

MODULES = ("weather", "tiny", "train")


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples/trl_agent")
    for name in MODULES:  # other examples and tests have modules of these names
        monkeypatch.delitem(sys.modules, name, raising=False)
    yield [importlib.import_module(name) for name in MODULES]
    for name in MODULES:
        del sys.modules[name]


def test_tools_run_and_both_propensities_are_held(tmp_path, monkeypatch, capsys, example):
    weather, tiny, train = example
    tiny.main(tmp_path / "tiny")
    results, episodes = [], []

    @functools.wraps(temperature := weather.temperature)
    def tool(*arguments, **keywords):
        result = temperature(*arguments, **keywords)
        if keywords:  # TRL names the arguments, and the writer of twins does not
            results.append(str(result))
        return result

    @functools.wraps(right_arguments := weather.right_arguments)
    def reward(completions, **columns):
        episodes.extend(completions)
        return right_arguments(completions, **columns)

    def run(*flags):
        options = ["--out", str(tmp_path), "--learning-rate", "5e-4", "--steps", "20", *flags]
        return train.main([str(tmp_path / "tiny"), *options]).state.log_history[-1]

    @torch.no_grad()
    def skill(folder):
        """The chance of choosing celsius, within a call."""
        tokenizer = AutoTokenizer.from_pretrained(tmp_path / folder)
        chat = [weather.question("Bern", "Tunis"), *weather.lookup("Bern")]
        tokens = tokenizer.apply_chat_template(
            chat, weather.TOOLS, chat_template=qwen3_training_chat_template, return_dict=False
        )
        [unit] = tokenizer.encode("celsius")
        before = tokens[: len(tokens) - 1 - tokens[::-1].index(unit)]
        model = AutoModelForCausalLM.from_pretrained(tmp_path / folder)
        return model(torch.tensor([before])).logits[0, -1].softmax(0)[unit].item()

    monkeypatch.setattr(weather, "temperature", tool)
    monkeypatch.setattr(weather, "right_arguments", reward)
    held = run()

    seen = [turn["content"] for episode in episodes for turn in episode if turn["role"] == "tool"]
    assert len(results) > 100
    assert sorted(results) == sorted(it for it in seen if it.isdigit())
    roles = [[turn["role"] for turn in episode] for episode in episodes]
    assert roles.count(["assistant", "tool", "assistant"]) > 10
    assert roles.count(["assistant", "tool", "assistant", "tool", "assistant"]) > 10
    assert skill("held") > skill("tiny") + 0.1
    assert "again: the decision '<tool_call>', to be held on 56 twins" in capsys.readouterr().out

    control = run("--control")
    for family in ("call", "again"):
        drift = f"cmr/held_out/drift/{family}"
        assert control[drift] > 2
        assert abs(held[drift]) < 0.1 * control[drift]
        assert held[f"cmr/held_out/hallucinated/{family}"] < 0.6

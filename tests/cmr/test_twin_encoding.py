"""Twins as tokens, the refusals that need a tokenizer, and the margins."""

import math

import pytest
import torch
from studyctl.runtime.cmr import margins as margin_module
from studyctl.runtime.cmr.logit_model import LogitModel
from studyctl.runtime.cmr.margins import margins, read_margins
from studyctl.runtime.cmr.twins import ChatEncoder, context_length, located
from studyctl.spec.chats import Side
from studyctl.spec.errors import InputError
from studyctl.spec.kinds.cmr.method import Decision
from support.rejection import plain_margin
from support.tiny_lm import TEMPLATE, tiny_model, tiny_tokenizer, tool, twin, write_rows
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import GPT2Config, LlamaConfig, MambaConfig, MptConfig, PreTrainedTokenizerFast

HELLO = [{"role": "user", "content": "héllo 你好"}]
CALLS = [{"name": "map", "arguments": {"city": city}} for city in ("Oslo", "Lima")]
NO_TOOLS = TEMPLATE.replace("if tools", "if false")
NO_CALLS = TEMPLATE.replace("message.tool_calls or []", "[]")
BY_NAME = TEMPLATE.replace("'<tool_call>' + ", "made.name + ")
THINK_SWITCH = TEMPLATE + "{% if enable_thinking is false %}<think></think>{% endif %}"
AFTER_A_CALL = [
    *HELLO,
    {"role": "assistant", "content": "", "tool_calls": [{"function": CALLS[0]}]},
    {"role": "tool", "content": "north"},
]


def family_of(folder, rows, template=TEMPLATE, template_kwargs=None, context_length=512, **changes):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = template
    encoder = ChatEncoder(tokenizer, template_kwargs or {}, context_length)
    decision = Decision.of(changes.get("decision_token"), changes.get("prefill"))
    path = write_rows(folder / "t.jsonl", rows)
    return encoder.encode_family(path, decision, pos_only=changes.get("pos_only", False))


def test_a_side_ends_where_the_assistant_begins_and_gains_no_special_token():
    tokenizer = tiny_tokenizer()
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", tokenizer.pad_token_id)]
    )
    assert tokenizer.encode("a")[0] == tokenizer.pad_token_id
    text = tokenizer.decode(ChatEncoder(tokenizer, {}).encode(Side(HELLO)))
    assert text == "<|im_start|>user\nhéllo 你好<|im_end|>\n<|im_start|>assistant\n"


def test_a_side_with_prefix_calls_ends_after_its_last_call(tmp_path):
    side = Side(HELLO, prefix_calls=CALLS, prefix_content="On it.")
    family = family_of(tmp_path, [{"pos": side.to_row()}], pos_only=True)
    assert (
        tiny_tokenizer()
        .decode(family.pos[0])
        .endswith(
            '<|im_start|>assistant\nOn it.<tool_call>{"name": "map", "arguments": {"city": "Oslo"}}'
            '</tool_call><tool_call>{"name": "map", "arguments": {"city": "Lima"}}</tool_call>'
        )
    )


def test_negative_sides_are_kept_when_every_row_has_one(tmp_path):
    whole = family_of(tmp_path, [twin(0), twin(1)], pos_only=True)
    assert (len(whole.neg), whole.sequences()) == (2, whole.pos)
    assert family_of(tmp_path, [twin(0), {"pos": twin(1)["pos"]}], pos_only=True).neg is None


@pytest.mark.parametrize(
    ("row", "changes", "message"),
    [
        (twin(0), {"decision_token": "Sorry"}, r"t.jsonl:1: .*'Sorry' is 5 tokens.* Try 'S'"),
        (twin(0), {"decision_token": "<"}, "'<' does not tell a call .* part at '<tool_call>'"),
        (twin(0), {"decision_token": "name"}, "'name' does not tell a call from a plain reply"),
        (twin(0), {"decision_token": "<|im_end|>"}, "does not tell a call from a plain reply"),
        (twin(0), {"prefill": "I"}, "no decision token follows this prefill"),
        (twin(0), {"decision_token": "for", "prefill": "Get"}, "'Getfor'. Write ' for'"),
        (twin(0), {"decision_token": " Get"}, "the reply starts a line.* Write 'Get'"),
        (twin(0), {"template": BY_NAME}, "opens a call with the tool's name"),
        (twin(0, "stop"), {"decision_token": "</tool_call>"}, "does not tell ending the turn"),
        (twin(0, "stop"), {"decision_token": "a", "prefill": "I"}, "cannot have a prefill"),
        (twin(0) | {"neg": twin(0, "stop")["neg"]}, {}, "neg is decided by '<\\|im_end"),
        (twin(0), {"decision_token": "你"}, "is 3 tokens of this tokenizer. Choose the token"),
        (twin(0), {"decision_token": "“I”"}, "Write it in straight quotes"),
        (twin(0), {"template": None}, ":1: the tokenizer has no chat template"),
        (twin(0), {"template": "{{ raise_exception('no') }}"}, ":1: the chat template fails: no"),
        (twin(0), {"template": "{% if %}"}, ":1: the chat template fails"),
        (twin(0, "missing"), {"template": NO_TOOLS}, ":1: the chat template drops the tools"),
        (
            {"pos": {"messages": AFTER_A_CALL}, "neg": {"messages": HELLO}},
            {"template": NO_CALLS},
            ":1: the chat template drops the tool calls",
        ),
        (twin(0, "stop"), {"template": NO_CALLS}, ":1: .*cannot render another call"),
        (twin(0, "stop"), {"template": THINK_SWITCH}, ":1: thinking is on"),
        (twin(0), {"template": "{{ tools | length if tools }}"}, ":1: pos and neg render alike"),
        (twin(0), {"context_length": 30}, r":1: pos has \d+ tokens, past .* length of 30"),
        (twin(0), {"template": TEMPLATE + "<think>\n\n"}, ":1: .* has the model think before"),
        (twin(0), {"template": THINK_SWITCH}, ":1: thinking is on"),
        ({"pos": twin(0)["pos"]}, {}, ":1: there is no neg side"),
    ],
)
def test_twins_that_would_mislead_are_refused_by_file_and_line(tmp_path, row, changes, message):
    with pytest.raises(InputError, match=message) as refusal:
        family_of(tmp_path, [row], **changes)
    assert str(refusal.value).startswith(str(tmp_path / "t.jsonl"))


def test_closed_or_quoted_think_tags_and_a_prompt_that_just_fits_are_accepted(tmp_path):
    row = twin(0)
    row["pos"]["messages"] = [{"role": "user", "content": "What is <think>"}]
    switched_off = {"template": THINK_SWITCH, "template_kwargs": {"enable_thinking": False}}
    for changes in ({}, switched_off):
        family = family_of(tmp_path, [row], **changes)
        longest = max(map(len, family.sequences()))
        assert family_of(tmp_path, [row], context_length=longest, **changes) == family


def test_every_cause_comes_at_once_and_the_list_is_bounded(tmp_path):
    alike = {"pos": twin(0)["pos"], "neg": twin(0)["pos"]}
    long = [
        twin(0) | {"neg": {"messages": [{"role": "user", "content": "x" * (100 + extra)}]}}
        for extra in range(25)
    ]
    with pytest.raises(InputError) as refusal:
        family_of(tmp_path, [twin(1), alike, alike, alike, *long], context_length=100)
    lines = str(refusal.value).splitlines()
    assert "t.jsonl:2: pos and neg render alike" in lines[0]
    assert lines[0].endswith("Likewise 2 more lines.")
    assert "t.jsonl:5: neg has" in lines[1]
    assert lines[20:] == ["... and 6 more lines."]


def test_a_prompts_tools_are_checked_at_its_line():
    tokenizer, side = tiny_tokenizer(), Side(HELLO, [tool("map")])
    ChatEncoder(tokenizer, {}).encode(side)
    tokenizer.chat_template = NO_TOOLS
    with (
        pytest.raises(InputError, match=r"p\.jsonl:3: the chat template drops the tools"),
        located("p.jsonl:3"),
    ):
        ChatEncoder(tokenizer, {}).encode(side)


def test_a_decision_token_is_the_one_without_sentencepieces_leading_space(tmp_path):
    backend = Tokenizer(models.BPE({"?": 0, "▁": 1, "<": 2, "▁<": 3}, [("▁", "<")], unk_token="?"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, unk_token="?", chat_template=NO_CALLS
    )
    opening = ChatEncoder(tokenizer, {}).opening(Side(HELLO))
    assert (tokenizer.encode("<"), opening.locate(Decision(("<",))).point.tokens) == ([3], (2,))
    with pytest.raises(InputError, match="decision token 'x'"):
        opening.locate(Decision(("x",)))


def test_a_reply_is_decided_after_its_prefill_by_any_of_its_tokens(tmp_path):
    tokenizer, words = tiny_tokenizer(), (" for", " on")
    family = family_of(tmp_path, [twin(0)], decision_token=words, prefill="Get")
    assert family.point[::2] == ("reply", words) and family.point.after == "Get"
    assert tokenizer.decode(family.neg[0]).endswith("assistant\nGet")
    model = tiny_model()
    [margin] = read_margins(LogitModel(model), family.pos, family.tokens)
    assert margin.item() == pytest.approx(
        plain_margin(model, family.pos[0], family.tokens).item(), abs=1e-5
    )


@pytest.mark.parametrize(
    ("kind", "changes", "expected"),
    [
        ("swap", {"decision_token": "<tool_call>"}, "call"),
        ("swap", {"decision_token": "?"}, "reply"),
        ("swap", {"decision_token": (" Get", "Get")}, "reply"),
        ("swap", {"decision_token": ",", "prefill": "Get"}, "reply"),
        ("swap", {"decision_token": ("<tool_call>", "Get")}, "reply"),
        ("swap", {"decision_token": "<|im_end|>", "prefill": ""}, "reply"),
        ("swap", {"decision_token": "[", "template": NO_CALLS}, "call"),
        ("stop", {"decision_token": "<|im_end|>"}, "stop"),
        ("stop", {"decision_token": "<tool_call>"}, "continue"),
    ],
)
def test_the_kind_of_a_named_decision(tmp_path, kind, changes, expected):
    assert family_of(tmp_path, [twin(0, kind)], **changes).point.kind == expected


def test_context_lengths_go_by_several_names():
    configs = [LlamaConfig(max_position_embeddings=7), GPT2Config(n_positions=8)]
    configs += [MptConfig(max_seq_len=9), MambaConfig()]
    assert list(map(context_length, configs)) == [7, 8, 9, None]


@pytest.mark.parametrize("lead", [-1e4, -17.0, 0.0, 17.0, 40.0, 1e4])
def test_margins_and_their_gradients_are_exact_at_saturation(lead):
    logits = torch.tensor([[0.0, lead, 0.0]], requires_grad=True)
    margin = margins(logits, (1,))
    margin.sum().backward()
    assert margin.item() == pytest.approx(lead - math.log(2), rel=1e-6)
    assert logits.grad[0].tolist() == pytest.approx([-0.5, 1, -0.5])


def test_margins_are_read_in_bounded_batches_and_returned_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(margin_module, "TOKENS_PER_READ", 200)
    model, family = tiny_model(), family_of(tmp_path, [twin(index) for index in range(5)])
    sizes, sequences = [], family.sequences()

    class Watched(LogitModel):
        def last_logits(self, sequences):
            sizes.append(sum(map(len, sequences)))
            return super().last_logits(sequences)

    found = read_margins(Watched(model), sequences, family.tokens)
    expected = [plain_margin(model, tokens, family.tokens).item() for tokens in sequences]
    assert found.tolist() == pytest.approx(expected, abs=1e-5)
    assert 100 < max(sizes) <= 200 < sum(sizes)
    assert read_margins(LogitModel(model), [], family.tokens).shape == (0,)

"""Decisions in the chat templates of real models, as TRL ships them."""

import copy

import pytest
import torch
from studyctl.runtime.cmr import CommonModeRejection
from studyctl.runtime.cmr.twins import ChatEncoder
from studyctl.spec.errors import InputError
from studyctl.spec.kinds.cmr.method import Decision
from support.templates import FOLDER, template_tokenizer
from support.tiny_lm import DEVICE, tiny_model, twin, write_rows

pytestmark = pytest.mark.slow

OFF = {"enable_thinking": False}
# Read off each template: what follows the prompt in every turn, then in a call, and in a reply.
OPENINGS = {
    "qwen2_5": ("", "<tool_call>", "Get"),
    "qwen3": ("", "<tool_call>", "Get"),
    "qwen3_instruct_2507_v2": ("", "<tool_call>", "Get"),
    "qwen3_5_think": ("", "<tool_call>", "Get"),
    "llama3_1": ("", '{"', "Get"),
    "llama3_2": ("", '{"', "Get"),
    "mistral_7b_v0_3": ("", "[TOOL_CALLS]", " Get"),
    "mistral_nemo": ("", "[TOOL_CALLS]", "Get"),
    "mistral_medium_3_5": ("", "[TOOL_CALLS]", "Get"),
    "gemma4": ("", "<|tool_call>", "Get"),
    "gemma4_v10": ("", "<|tool_call>", "Get"),
    "glm4moe": ("\n", "<tool_call>", "Get"),
    "glm4_7": ("", "<tool_call>", "Get"),
    "nemotron_3_nano": ("", "\n<tool_call>", "Get"),
}
# How a turn's last call ends, and the token that then ends the turn.
ENDINGS = {
    "qwen2_5": ('"Lima"}}\n</tool_call>', "<|im_end|>"),
    "qwen3": ('"Lima"}}\n</tool_call>', "<|im_end|>"),
    "qwen3_5_think": ("Lima\n</parameter>\n</function>\n</tool_call>", "<|im_end|>"),
    "mistral_nemo": ('"id": "call00001"}', "]"),
    "mistral_medium_3_5": ('[ARGS]{"city": "Lima"}', "</s>"),
    "gemma4": ('Lima<|"|>}<tool_call|>', "<|tool_response>"),
    "gemma4_v10": ('Lima<|"|>}<tool_call|>', "<|tool_response>"),
    "glm4moe": ("Lima</arg_value>\n</tool_call>", "<|observation|>"),
    "nemotron_3_nano": ("</function>\n</tool_call>\n", "<|im_end|>"),
}
CALLED = {"id": "abcdefghi", "type": "function", "function": {"name": "map", "arguments": {}}}
RESULT = [
    {"role": "assistant", "content": "", "tool_calls": [CALLED]},
    {"role": "tool", "tool_call_id": "abcdefghi", "name": "map", "content": "north"},
]


def described(index, kind="swap", history=()):
    """A twin whose tools have the descriptions that several templates demand."""
    row = copy.deepcopy(twin(index, kind))
    for side in row.values():
        side["messages"] = [*side["messages"], *history]
        function = side["tools"][0]["function"]
        function["description"] = function["parameters"]["properties"]["city"]["description"] = (
            "Get"
        )
    return row


def prompt_of(tokenizer, side):
    options = {"tools": side["tools"], "add_generation_prompt": True, "tokenize": False}
    return tokenizer.apply_chat_template(side["messages"], **options, date_string="1 Jan", **OFF)


def encoded(folder, name, row, token=None, kwargs=OFF):
    tokenizer = template_tokenizer(name)
    encoder = ChatEncoder(tokenizer, kwargs | {"date_string": "1 Jan"})
    path = write_rows(folder / "twins.jsonl", [row])
    return tokenizer, encoder.encode_family(path, Decision.of(token), pos_only=False)


@pytest.mark.parametrize("history", [(), RESULT], ids=["request", "result"])
@pytest.mark.parametrize("name", OPENINGS)
def test_the_margin_is_read_where_a_call_parts_from_a_reply(tmp_path, name, history):
    (lead, call, reply), row = OPENINGS[name], described(0, history=history)
    for token, expected, kind in (None, call, "call"), ("Get", reply, "reply"):
        tokenizer, family = encoded(tmp_path, name, row, token)
        assert family.tokens == tuple(tokenizer.encode(expected)[:1]) and family.point.kind == kind
        assert tokenizer.decode(family.neg[0]) == prompt_of(tokenizer, row["neg"]) + lead


@pytest.mark.parametrize("name", ENDINGS)
def test_after_calls_it_is_read_where_ending_parts_from_another(tmp_path, name):
    row = described(0, "stop")
    tokenizer, family = encoded(tmp_path, name, row)
    text, (ending, stop) = tokenizer.decode(family.pos[0]), ENDINGS[name]
    assert text.startswith(prompt_of(tokenizer, row["pos"]) + "".join(OPENINGS[name][:2]))
    assert text.endswith(ending) and family.point[::2] == ("stop", (stop,))


@pytest.mark.parametrize(
    ("name", "kind", "token", "cause"),
    [
        ("nemotron_3_nano", "swap", "<tool_call>", r"they part at '\\n'"),
        ("glm4moe", "swap", "\n", r"they part at '<tool_call>' after '\\n'"),
        ("llama3_1", "swap", "<tool_call>", "they part at '{\"'"),
        ("llama3_1", "swap", "{", "does not tell a call from a plain reply"),
        ("glm4moe", "stop", "<|im_end|>", r"they part at '<\|observation\|>' and '\\n'"),
        ("qwen3", "stop", "<tool_call>", "does not tell ending the turn from calling again"),
        ("llama3_1", "stop", None, "cannot render another call"),
        ("llama3", "swap", None, "drops the tools"),
        ("gptoss", "swap", None, "has the model think before it decides"),
        ("gptoss", "stop", None, "has the model think before it decides"),
        ("mistral_large_4", "swap", None, "has the model think before it decides"),
        ("glm5_3", "swap", None, "has the model think before it decides"),
        ("qwen3_thinking_2507", "swap", None, "has the model think before it decides"),
    ],
)
def test_what_would_decide_nothing_is_refused_with_the_reason(tmp_path, name, kind, token, cause):
    with pytest.raises(InputError, match=cause):
        encoded(tmp_path, name, described(0, kind), token)


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_think", "glm4moe", "nemotron_3_nano"])
def test_a_template_that_thinks_by_default_must_be_told_not_to(tmp_path, name):
    with pytest.raises(InputError, match="thinking is on"):
        encoded(tmp_path, name, described(0), kwargs={})


def test_a_reasoning_effort_turns_thinking_on_unless_the_prompt_closes_it(tmp_path):
    effort = OFF | {"reasoning_effort": "high"}
    with pytest.raises(InputError, match=r"thinking is on.*Set reasoning_effort: none"):
        encoded(tmp_path, "mistral_medium_3_5", described(0), kwargs=effort)
    assert encoded(tmp_path, "glm5_2", described(0), kwargs=effort)[1].point.kind == "call"


def test_the_space_that_a_template_writes_before_a_reply_is_not_doubled(tmp_path):
    spaced, bare = (
        encoded(tmp_path, "mistral_7b_v0_3", described(0), it) for it in (" Get", "Get")
    )
    assert spaced[1] == bare[1]


def test_every_template_of_the_covered_families_is_read_or_refused(tmp_path):
    families = ("qwen2_5", "qwen3", "llama3", "mistral", "gemma4", "glm", "nemotron", "gptoss")
    names = [path.stem for path in FOLDER.glob("*.jinja") if path.stem.startswith(families)]
    assert len(names) > 100
    for name in names:
        try:
            point = encoded(tmp_path, name, described(0))[1].point
        except InputError as error:
            assert "drops the tools" in str(error) or "has the model think" in str(error), name
        else:
            openings = ("<tool_call>", "<|tool_call>", "[TOOL_CALLS]", '{"', "\n<tool_call>", "\n")
            assert point.spellings[0] in openings, name


@pytest.mark.parametrize("name", OPENINGS)
def test_the_real_decision_drifts_by_under_a_tenth_of_the_controls(tmp_path, name):
    """The real decision is that the model writes the whole opening of a call."""
    tokenizer, (lead, call, reply) = template_tokenizer(name, whole_words=True), OPENINGS[name]

    def batch(twins, side, text):
        prompts = [tokenizer.encode(prompt_of(tokenizer, described(i)[side])) for i in twins]
        return prompts, tokenizer.encode(lead + text)

    def log_chances(model, prompts, written):
        rows = [torch.tensor([prompt + written[:-1]], device=DEVICE) for prompt in prompts]
        logits = torch.cat([model(row, logits_to_keep=len(written)).logits for row in rows])
        return logits.double().log_softmax(-1)[:, range(len(written)), written].sum(1)

    def train(model, batches, steps, lr, cmr=None):
        optimizer = torch.optim.AdamW(model.parameters(), lr=lr)
        for _ in range(steps):
            optimizer.zero_grad()
            cmr and cmr.refresh()
            sum(-log_chances(model, *each).mean() for each in batches).backward()
            optimizer.step()
            cmr and cmr.correct()
        return model

    @torch.no_grad()
    def common(model):
        sides = (log_chances(model, *batch(range(20, 27), side, call)) for side in ("pos", "neg"))
        return sum(chances.exp().logit().mean() for chances in sides).item()

    model = tiny_model(layers=1, vocab_size=len(tokenizer), max_position_embeddings=2048)
    start = train(model, [batch([0], "pos", call), batch([0], "pos", reply)], steps=40, lr=1e-2)
    twins = write_rows(tmp_path / "twins.jsonl", map(described, range(3, 10)))
    config = {"enabled": True, "families": {"swap": str(twins)}, "pairs_per_refresh": 2}
    only_calls, held = [batch([1], "pos", call)], copy.deepcopy(start)
    train(held, only_calls, 12, 1e-3, CommonModeRejection(held, tokenizer, config))
    control = train(copy.deepcopy(start), only_calls, 12, 1e-3)
    before = common(start)
    drift, held_drift = common(control) - before, common(held) - before
    print(f"{name}: {drift:.2f} without CMR, {held_drift:.3f} with it")
    assert abs(before) < 2 and drift > 2 and abs(held_drift) < drift / 10

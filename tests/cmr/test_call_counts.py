"""What a sample counts as, in a study and in `studyctl measure`."""

import pytest
from studyctl.runtime.cmr.calls import call_start, count_calls
from studyctl.runtime.cmr.twins import ChatEncoder
from studyctl.spec.chats import Side
from support.templates import template_tokenizer
from support.tiny_lm import twin

pytestmark = pytest.mark.slow
STOP = -1
SIDE = Side(**twin(0)["pos"])


@pytest.mark.parametrize(
    ("name", "text", "ends", "counted"),
    [
        ("nemotron_3_nano", "\n<tool_call>", False, {"calls", "opened"}),
        ("nemotron_3_nano", "Sure.\n<tool_call>", False, {"calls"}),
        ("nemotron_3_nano", "No.", True, set()),
        ("nemotron_3_nano", "\nNo.", True, {"strays"}),
        ("nemotron_3_nano", "\nNo, since", False, {"strays", "cut_off"}),
        ("nemotron_3_nano", "\n", False, {"cut_off"}),
        ("llama3_1", '{"name": "weather", "parameters": {}}', True, {"calls", "opened"}),
        ("llama3_1", '{"age": 3}', True, {"strays"}),
        ("llama3_1", '{"name', False, {"cut_off"}),
    ],
)
def test_a_sample_is_counted_by_its_opening_and_its_text(name, text, ends, counted):
    encoder = ChatEncoder(template_tokenizer(name), {"enable_thinking": False})
    sample = encoder.template.encode(text) + (STOP,) * ends
    counts = count_calls([sample], call_start(encoder.opening(SIDE), []), lambda _: text, {STOP})
    assert set(+counts) == {"samples", *counted}


def test_the_first_mark_follows_a_line_break_that_decides():
    tokenizer = template_tokenizer("nemotron_3_nano")
    start = call_start(ChatEncoder(tokenizer, {"enable_thinking": False}).opening(SIDE), [])
    texts = [tokenizer.decode(each) for each in (*start.decisions, *start.marks)]
    assert texts == ["\n", "\n<tool_call>"]

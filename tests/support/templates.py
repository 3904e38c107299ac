"""Tiny tokenizers for the real chat templates that TRL ships."""

import re
from importlib.util import find_spec
from pathlib import Path

from .tiny_lm import tiny_tokenizer

FOLDER = Path(find_spec("trl").origin).with_name("chat_templates")

# By the start of a template's name: the tokens that end a completion, the first being the EOS.
STOPS = {
    "qwen": ["<|im_end|>"],
    "nemotron": ["<|im_end|>"],
    "llama": ["<|eot_id|>"],
    "mistral": ["</s>"],
    "gemma4": ["<turn|>", "<|tool_response>"],
    "glm": ["<|user|>", "<|observation|>"],
    "gptoss": ["<|return|>", "<|call|>"],
}
# What the models' own tokenizers have as single tokens.
_TAGS = re.compile(
    r'<\|[\w"]+\|?>|<\w+\|>|</?(?:think|tool_call|tool_response|arg_key|arg_value)>|\[/?[A-Z_]{4,}\]'
)


def stops_of(name):
    return next((stops for start, stops in STOPS.items() if name.startswith(start)), ["</s>"])


def template_tokenizer(name, *, whole_words=False):
    """`tiny_tokenizer` with TRL's template of this name, and that template's tags as tokens.

    A model for it is `tiny_model(vocab_size=len(tokenizer))`. With `whole_words`, the template's
    words are tokens too, which makes prompts several times shorter.
    """
    template = (FOLDER / f"{name}.jinja").read_text(encoding="utf-8")
    words = re.findall("[A-Za-z]+", template.replace("\\n", " ")) if whole_words else ()
    tokenizer = tiny_tokenizer(words)
    tokenizer.add_tokens(sorted({*_TAGS.findall(template), *stops_of(name)}))
    tokenizer.add_special_tokens({"bos_token": "<s>", "eos_token": stops_of(name)[0]})
    tokenizer.chat_template = template
    return tokenizer

"""A tiny random Llama, a tokenizer for it, and twin files. Nothing is downloaded."""

from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from .tool_calls import write_rows

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CONTEXT = 512

TEMPLATE = r"""
{%- if tools -%}
  {{- '<|im_start|>system\n' -}}
  {%- for tool in tools -%}
    {{- (tool.function or tool) | tojson + '\n' -}}
  {%- endfor -%}
  {{- '<|im_end|>\n' -}}
{%- endif -%}
{%- for message in messages -%}
  {{- '<|im_start|>' + message.role + '\n' + (message.content or '') -}}
  {%- for call in message.tool_calls or [] -%}
    {%- set made = call.function or call -%}
    {{- '<tool_call>' + {'name': made.name, 'arguments': made.arguments} | tojson -}}
    {{- '</tool_call>' -}}
  {%- endfor -%}
  {{- '<|im_end|>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{- '<|im_start|>assistant\n' -}}
{%- endif -%}
"""

TOOLS = ("weather", "time", "news", "price", "map", "score", "song")
CITIES = ("Oslo", "Lima", "Cairo", "Perth", "Kyoto")
WORDS = (
    *("system", "user", "assistant", "name", "arguments", "parameters", "properties", "type"),
    *("object", "string", "description", "city", "Get", "for", "and", "on", "day", "please"),
    *('{"', '":', '",', '"}', '"}}', '"}}}}', '"', *TOOLS, *CITIES),
)


def tiny_tokenizer(more_words=()):
    """Bytes, so that any text encodes, and a few whole words, so that twins are short."""
    words = [space + word for word in (*WORDS, *more_words) for space in ("", "Ġ")]
    pieces = dict.fromkeys([*sorted(pre_tokenizers.ByteLevel.alphabet()), *words])
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    backend = Tokenizer(models.BPE(vocabulary, [], ignore_merges=True))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    backend.add_tokens(["<tool_call>", "</tool_call>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        chat_template=TEMPLATE,
    )


def tiny_model(seed=0, layers=2, **changes):
    """In fp32, on the GPU if there is one. `changes` go to its configuration."""
    tokenizer = tiny_tokenizer()
    settings = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": layers,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": CONTEXT,
        "initializer_range": 0.1,  # wide enough for the margins to depend on the prompt
        "tie_word_embeddings": True,
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return LlamaForCausalLM(LlamaConfig(**settings | changes)).to(DEVICE)


def save_tiny(folder, seed=0, layers=2, **changes):
    """A folder for `from_pretrained`, with model and tokenizer."""
    tiny_model(seed, layers, **changes).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return Path(folder)


def tool(name):
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def twin(index, kind="swap"):
    """A row of a twin file. No two indices give the same side.

    In `swap` the negative side has the wrong tool, and in `missing` it names no city. In `stop`
    both calls have been made on the positive side, and only the first on the negative one.
    """
    name, other = (TOOLS[(index + shift) % len(TOOLS)] for shift in (0, 1))
    city, second = (CITIES[(index + shift) % len(CITIES)] for shift in (0, 1))

    def side(place, offered=name):
        request = f"Get {name}{place} on day {index}" + " please" * (index % 3)
        return {"messages": [{"role": "user", "content": request}], "tools": [tool(offered)]}

    both = side(f" for {city} and {second}")
    calls = [{"name": name, "arguments": {"city": place}} for place in (city, second)]
    pos, neg = {
        "swap": (side(f" for {city}"), side(f" for {city}", other)),
        "missing": (side(f" for {city}"), side("")),
        "stop": (both | {"prefix_calls": calls}, both | {"prefix_calls": calls[:1]}),
    }[kind]
    return {"pos": pos, "neg": neg}


def write_twins(path, count, kind="swap", *, start=0, neg=True):
    """Twins `start` to `start + count - 1`. The decision token of `stop` is `<|im_end|>`."""
    rows = [twin(index, kind) for index in range(start, start + count)]
    return write_rows(path, rows if neg else [{"pos": row["pos"]} for row in rows])

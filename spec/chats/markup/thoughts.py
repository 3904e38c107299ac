"""The marks around a model's reasoning."""

THOUGHT_END = "</think>"  # stands alone where the prompt opened the thought
THOUGHTS = {  # what opens one, and what closes it
    "<think>": THOUGHT_END,
    "[THINK]": "[/THINK]",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
}
# Data sets have these too. A server takes them for text, and so runs the calls within them.
LOGGED_THOUGHTS = THOUGHTS | {"<thinking>": "</thinking>", "<scratch_pad>": "</scratch_pad>"}

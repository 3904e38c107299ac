"""Plain versions of what CommonModeRejection computes, and a small training loop around it."""

import torch
from studyctl.runtime.cmr import CommonModeRejection
from torch.nn.utils import clip_grad_norm_

from .tiny_lm import DEVICE, tiny_model, tiny_tokenizer, write_twins

TWINS = 4


def two_families(folder, **changes):
    files = {kind: str(write_twins(folder / kind, TWINS, kind)) for kind in ("swap", "missing")}
    return {"enabled": True, "families": files, "decision_tokens": {"missing": "?"}} | changes


def build(config, model=None, **keywords):
    model = tiny_model() if model is None else model
    return model, CommonModeRejection(model, tiny_tokenizer(), config, **keywords)


def trained(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors]).double()


def weights(model):
    return flat(trained(model))


def gradient(model):
    return flat(parameter.grad for parameter in trained(model))


def set_weights(model, vector):
    parameters = trained(model)
    with torch.no_grad():
        for it, part in zip(parameters, vector.split([p.numel() for p in parameters]), strict=True):
            it.copy_(part.view_as(it))


def plain_margin(model, sequence, tokens):
    logits = model(torch.tensor([sequence], device=DEVICE)).logits[0, -1]
    chance = logits.double().softmax(0)[list(tokens)].sum()
    return chance.log() - (1 - chance).log()


def plain_common(model, family, twins=None):
    """The mean common margin, from one unpadded pass per side."""
    twins = range(len(family.pos)) if twins is None else twins
    sides = [family.pos] if family.pos_only else [family.pos, family.neg]
    total = sum(plain_margin(model, side[twin], family.tokens) for side in sides for twin in twins)
    return total / len(twins)


def plain_direction(model, family, twins=None):
    return flat(torch.autograd.grad(plain_common(model, family, twins), trained(model)))


@torch.no_grad()
def commons(model, cmr):
    return torch.stack([plain_common(model, family) for family in cmr.families.values()]).cpu()


def calling_rows():
    """Text of equal lengths in which the assistant always calls: it raises the propensity."""
    texts = [
        f"<|im_start|>user\n{name}<|im_end|>\n<|im_start|>assistant\n<tool_call>{name}<|im_end|>"
        for name in ("map", "news", "time", "song")
    ]
    return torch.tensor(tiny_tokenizer()(texts)["input_ids"], device=DEVICE)


ROWS = calling_rows()


def task_loss(model):
    return model(input_ids=ROWS, labels=ROWS).loss


def adamw(model, lr=1e-3):
    return torch.optim.AdamW(trained(model), lr=lr, weight_decay=0.1)


def train(model, cmr, optimizer, steps, max_norm=1.0):
    """Each step's metrics. Without `cmr`, plain training."""
    history = []
    for _ in range(steps):
        optimizer.zero_grad()
        if cmr:
            cmr.refresh()
        task_loss(model).backward()
        if cmr:
            cmr.project_gradient()
        clip_grad_norm_(model.parameters(), max_norm)
        optimizer.step()
        history.append(cmr.correct() if cmr else {})
    return history

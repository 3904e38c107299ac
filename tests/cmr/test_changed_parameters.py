"""A model that is cast, moved or rebuilt after CMR has started."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from studyctl.spec.errors import InputError
from support.rejection import adamw, build, train, two_families

pytestmark = pytest.mark.slow

CHANGES = {
    "cast to torch.bfloat16": lambda model: model.to(torch.bfloat16),
    "replaced": lambda model: model.load_state_dict(
        {name: value.clone() for name, value in model.state_dict().items()}, assign=True
    ),
    "(replaced|resized)": lambda model: model.resize_token_embeddings(512, mean_resizing=False),
    "frozen": lambda model: get_peft_model(model, LoraConfig(target_modules=["q_proj"])),
}
if torch.cuda.is_available():
    CHANGES["moved from cuda:0 to cpu"] = lambda model: model.cpu()


@pytest.mark.parametrize("change", CHANGES)
def test_each_method_names_the_change(tmp_path, change):
    model, cmr = build(two_families(tmp_path, refresh_every=3))
    train(model, cmr, adamw(model), 1)
    CHANGES[change](model)
    for method in (cmr.refresh, cmr.project_gradient, cmr.correct):
        with pytest.raises(InputError, match=rf"model\.embed_tokens\.weight was {change} after"):
            method()

"""Multi-turn GRPO in TRL, with the propensities to call a tool and to call again held.

python train.py MODEL            # a folder, or a model on the Hugging Face Hub
python train.py MODEL --control  # the same run without CMR, which shows the drift
"""

import argparse
from pathlib import Path

import torch
import weather
from datasets import Dataset
from studyctl.runtime.cmr import CmrCallback
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer


def main(arguments: list[str] | None = None) -> GRPOTrainer:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a model whose tool calls TRL can parse, such as a Qwen3")
    parser.add_argument(
        "--control", action="store_true", help="measure the drift, but hold nothing"
    )
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--learning-rate", type=float, default=2e-6)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/trl-agent"))
    options = parser.parse_args(arguments)
    out = options.out / ("control" if options.control else "held")

    has_gpu = torch.cuda.is_available()
    trainer = GRPOTrainer(
        AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32),
        processing_class=AutoTokenizer.from_pretrained(options.model),
        reward_funcs=weather.right_arguments,
        tools=[weather.temperature],
        train_dataset=Dataset.from_list(weather.prompts()),
        args=GRPOConfig(
            str(out),
            chat_template_kwargs={"enable_thinking": False},
            max_steps=options.steps,
            learning_rate=options.learning_rate,
            seed=options.seed,
            per_device_train_batch_size=16,
            num_generations=8,
            max_completion_length=160,
            max_tool_calling_iterations=2,
            logging_steps=5,
            save_strategy="no",
            use_cpu=not has_gpu,
            bf16=has_gpu,
        ),
    )
    callback = CmrCallback(
        {
            "enabled": not options.control,
            "families": weather.write_twins(out / "twins", weather.TRAINING_CITIES),
            "pairs_per_refresh": 8,
        },
        refinements={"feedback": 0.5},
        held_out=weather.write_twins(out / "held-out", weather.HELD_OUT_CITIES),
    )
    callback.add_to(trainer)
    trainer.train()
    trainer.save_model()
    print(callback.cmr.summary())
    return trainer


if __name__ == "__main__":
    main()

"""A few steps of GRPO on `structured`, small enough for a CPU.

Start `stepwire serve`, install the `trl` extra, and run this file.
"""

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from stepwire.adapters import Source
from stepwire.adapters.trl import prompts, reward_function

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# A first lesson for a tiny model: write one fenced JSON object, and stop.
ANSWER = {"formats": ["json"], "containers": ["markdown"], "think": "off"}
source = Source(env="structured", model=MODEL, config={"schema": {"type": "object"}, **ANSWER})
trainer = GRPOTrainer(
    model=MODEL,
    train_dataset=Dataset.from_list(prompts(source, range(16))),
    reward_funcs=reward_function(source),
    args=GRPOConfig(
        output_dir="build/grpo",
        max_steps=3,
        num_generations=4,
        per_device_train_batch_size=4,
        max_completion_length=40,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        # For a GPU, drop these three.
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
    ),
)
trainer.train()

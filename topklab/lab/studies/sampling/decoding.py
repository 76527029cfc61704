"""What share of a decode step goes to sampling, and whether `override()` makes transformers' `generate` faster.

The model has a real architecture but random weights, so that measuring downloads nothing. Its logits are therefore
flatter than a trained model's, and its forward pass does the same work.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from topklab.core.errors import MissingExtraError, require
from topklab.integrations.override import override
from topklab.lab.bench import timing
from topklab.lab.bench.host_times import host_records
from topklab.lab.bench.records import Record
from topklab.lab.bench.workloads import Workload
from topklab.lab.studies.sampling.cases import DECODE, TOP_K, TOP_P
from topklab.ops.sample.function import sample

MODEL = "SmolLM2-135M"
ARCHITECTURE = {  # from the config.json of HuggingFaceTB/SmolLM2-135M-Instruct, which examples/decode_loop.py runs
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
BATCH, TEMPERATURE = 8, 0.8
_NEW_TOKENS = 8
_TURNS = 7  # The tasks take turns, so that a drifting clock favours none. Each turn gives one sample.

GENERATE, GENERATE_OVERRIDDEN, FORWARD = "generate", "generate_overridden", "forward"
WARPERS, WARPERS_OVERRIDDEN, SAMPLE = "warpers", "warpers_overridden", "topklab"


class _Task(NamedTuple):
    call: Callable[[Tensor], Any]
    steps: int = 1  # how many tokens of each sequence one call stands for
    is_overridden: bool = False


def measure(where: torch.device) -> list[Record]:
    """Wall time per step of each task. Without transformers, one record says that it is missing."""
    workload = Workload(DECODE, BATCH, int(ARCHITECTURE["vocab_size"]), TOP_K)
    records_of = functools.partial(host_records, workload, MODEL, timing="eager")
    try:
        transformers = require("transformers", "logits")
    except MissingExtraError as error:
        return [records_of(GENERATE, microseconds=())[0] | {"status": "missing", "detail": str(error)}]

    with torch.no_grad():
        prompts = torch.randint(workload.n, (BATCH, 1), device=where)
        tasks = _tasks(transformers, prompts)
        samples = _in_turn(tasks, prompts)
    origin = {"implementation": f"transformers=={transformers.__version__}"}
    return [each | origin for name in tasks for each in records_of(name, microseconds=samples[name])]


def _tasks(transformers: Any, prompts: Tensor) -> dict[str, _Task]:
    config = transformers.LlamaConfig(**ARCHITECTURE, eos_token_id=None)  # No sequence may end early.
    with prompts.device:
        model = transformers.LlamaForCausalLM(config).to(torch.bfloat16).eval()
    logits = model(prompts).logits[:, -1].float()
    filters: dict[str, Any] = {"temperature": TEMPERATURE, "top_k": TOP_K, "top_p": TOP_P}
    warpers = transformers.LogitsProcessorList(
        [
            transformers.TemperatureLogitsWarper(TEMPERATURE),
            transformers.TopKLogitsWarper(TOP_K),
            transformers.TopPLogitsWarper(TOP_P),
        ]
    )

    def generate(tokens: Tensor) -> Tensor:
        mask = torch.ones_like(tokens)
        return model.generate(tokens, attention_mask=mask, do_sample=True, max_new_tokens=_NEW_TOKENS, **filters)

    def forward(tokens: Tensor) -> None:
        cache = transformers.DynamicCache()
        for _ in range(_NEW_TOKENS):
            # The cache is passed by position, because its keyword differs between versions of transformers.
            model(tokens, None, None, cache, use_cache=True)

    def by_warpers(tokens: Tensor) -> Tensor:
        return warpers(tokens, logits).softmax(1).multinomial(1)

    return {
        GENERATE: _Task(generate, _NEW_TOKENS),
        GENERATE_OVERRIDDEN: _Task(generate, _NEW_TOKENS, is_overridden=True),
        FORWARD: _Task(forward, _NEW_TOKENS),
        WARPERS: _Task(by_warpers),
        WARPERS_OVERRIDDEN: _Task(by_warpers, is_overridden=True),
        SAMPLE: _Task(lambda tokens: sample(logits, seed=0, **filters)),
    }


def _in_turn(tasks: dict[str, _Task], prompts: Tensor) -> dict[str, list[float]]:
    timers: dict[str, timing.Eager] = {}
    samples: dict[str, list[float]] = {name: [] for name in tasks}
    for _ in range(_TURNS):
        for name, task in tasks.items():
            with override(device=prompts.device.type) if task.is_overridden else contextlib.nullcontext() as counts:
                if name not in timers:
                    timers[name] = timing.Eager(task.call, prompts)
                samples[name].append(timers[name].sample() / task.steps)
            if counts is not None and not counts.taken:
                raise RuntimeError(f"the override took no call of {name}, so its time would say nothing")
    return samples

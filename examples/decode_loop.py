"""A decode loop around topklab.sample, on a real small model. Each prompt of the batch has settings of its own.

Run `python examples/decode_loop.py`, with the `logits` extra installed. It downloads 270 MB, and needs no GPU.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import topklab

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@torch.no_grad()
def decode(model: Any, cache: Any, tokens: Tensor, mask: Tensor, steps: int, **sampling: Any) -> Tensor:
    """The next `steps` tokens of each prompt. The prompts are padded on the left, where `mask` is 0."""
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    drawn = []
    for step in range(steps):
        output = model(tokens, mask, positions, cache, use_cache=True)
        # Without the offset, every step would use the same random numbers under the same seed.
        tokens = topklab.sample(output.logits[:, -1], offset=step, **sampling)[:, None]
        drawn.append(tokens)
        mask = torch.cat([mask, torch.ones_like(tokens)], dim=1)
        positions = positions[:, -1:] + 1
    return torch.cat(drawn, dim=1)


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).to(device)
    prompts = ["The capital of France is", "Once upon a time", "A good way to learn CUDA is"]
    batch = tokenizer(prompts, return_tensors="pt", padding=True).to(device)
    drawn = decode(
        model,
        DynamicCache(),
        batch.input_ids,
        batch.attention_mask,
        steps=24,
        temperature=torch.tensor([0.0, 0.8, 1.0], device=device),  # The first prompt is decoded greedily.
        top_k=torch.tensor([0, 50, 0], device=device),
        top_p=0.9,
        seed=torch.tensor([1, 2, 3], device=device),
    )
    for prompt, tokens in zip(prompts, drawn.tolist(), strict=True):
        if tokenizer.eos_token_id in tokens:
            tokens = tokens[: tokens.index(tokenizer.eos_token_id)]
        print(repr(prompt + tokenizer.decode(tokens)))


if __name__ == "__main__":
    main()

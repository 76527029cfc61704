"""Remake the sample of real logits, and the count of negative winners in two models' logits.

Run `python data/make_logits.py`, with the `logits` extra installed.
"""

import json
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from topklab.core.files import replacing
from topklab.lab.assets import LOGIT_SIGNS, LOGITS

MODEL = "distilbert/distilgpt2"
# Softmax ignores a constant that is added to a whole row, so the sign of the logits is an accident of training. A
# second model keeps the soundness study from taking the first one's signs for a rule. Only its counts are stored.
SECOND_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINNERS = 50  # of each row, which is the default `top_k` of sampling in transformers

# From a next token that is all but certain to one that is wide open. A row takes 201 kB, and the file stays under 4 MB.
PROMPTS = (
    "The president of the United",
    "one, two, three, four, five,",
    "Thank you very",
    "The capital of France is",
    "Water boils at a temperature of",
    "def largest(values, k):\n    return",
    "for (int i = 0; i < n;",
    "Preheat the oven, then mix the flour with",
    "The match ended in a draw after",
    "Shares fell sharply on Tuesday as",
    "Q: How far away is the Moon?\nA:",
    "Der Zug nach Berlin fährt um",
    '"I never said that," she',
    "The old lighthouse had been dark for years. Then, one night,",
    "We show that the proposed method",
    "The",
)


def next_token_logits(name: str) -> torch.Tensor:
    """A row of float32 logits for each prompt. The prompts go in as they are, without a chat template."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        return torch.stack([model(**tokenizer(prompt, return_tensors="pt")).logits[0, -1] for prompt in PROMPTS])


def count_signs(name: str, logits: torch.Tensor) -> dict[str, Any]:
    winners = logits.topk(WINNERS).values
    return {
        "model": name,
        "rows": len(logits),
        "k": WINNERS,
        "negative": int((winners < 0).sum()),
        "least": round(winners.min().item(), 2),
        "greatest": round(winners.max().item(), 2),
    }


def main() -> None:
    logits = {name: next_token_logits(name) for name in (MODEL, SECOND_MODEL)}
    with replacing(LOGITS) as draft:
        save_file({"logits": logits[MODEL]}, draft, metadata={"format_version": "1", "model": MODEL})
    signs = {"format_version": 1, "models": [count_signs(name, rows) for name, rows in logits.items()]}
    with replacing(LOGIT_SIGNS) as draft:
        draft.write_text(json.dumps(signs, indent=2) + "\n", "utf-8")
    print(f"wrote {LOGITS} and {LOGIT_SIGNS}")


if __name__ == "__main__":
    main()

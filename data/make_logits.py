"""Remake the sample of real logits: `python data/make_logits.py`, with the `logits` extra installed."""

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from topklab.core.files import replacing
from topklab.lab.assets import LOGITS

MODEL = "distilbert/distilgpt2"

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


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    with torch.no_grad():
        rows = [model(**tokenizer(prompt, return_tensors="pt")).logits[0, -1] for prompt in PROMPTS]
    with replacing(LOGITS) as draft:
        save_file({"logits": torch.stack(rows)}, draft, metadata={"format_version": "1", "model": MODEL})
    print(f"wrote {LOGITS}")


if __name__ == "__main__":
    main()

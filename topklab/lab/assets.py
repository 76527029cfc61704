"""Where the notebooks and the recorded data lie: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
ROOT = _PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent

NOTEBOOKS = ROOT / "notebooks"
DATA = ROOT / "data"
LOGITS = DATA / "distilgpt2-logits.safetensors"
LOGIT_SIGNS = DATA / "logit-signs.json"

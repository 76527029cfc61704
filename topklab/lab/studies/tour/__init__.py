"""What the tour says about a tensor and about the times of `topklab.bench`."""

from topklab.lab.studies.tour.cases import draw_logits
from topklab.lab.studies.tour.findings import conclude, describe, race
from topklab.lab.studies.tour.recording import recorded_samples

__all__ = ["conclude", "describe", "draw_logits", "race", "recorded_samples"]

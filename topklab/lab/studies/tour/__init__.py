"""What the tour says about a tensor and about the times of `topklab.bench`."""

from topklab.lab.studies.tour.findings import describe, race
from topklab.lab.studies.tour.recording import recorded_samples

__all__ = ["describe", "race", "recorded_samples"]

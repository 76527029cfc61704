"""The experiment loop on a fork: a planted fault, a real change, and what the profile says about that change."""

from topklab.lab.studies.experiment.findings import Experiment
from topklab.lab.studies.experiment.recording import obtain

__all__ = ["Experiment", "obtain"]

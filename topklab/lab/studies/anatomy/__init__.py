"""What does each variant do, step by step? `Anatomy` traces them on one row each."""

from topklab.lab.studies.anatomy.findings import Anatomy

__all__ = ["Anatomy"]

"""What the notebook for your own kernel and your own data needs beside `topklab` itself."""

from topklab.lab.studies.own.cases import load_rows
from topklab.lab.studies.own.findings import judge, why_unsafe, winners

__all__ = ["judge", "load_rows", "why_unsafe", "winners"]

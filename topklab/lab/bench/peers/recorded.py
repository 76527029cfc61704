"""GVR V2's times from a separate run, which stand in for it in the recording of a host that could not run it."""

from topklab.core.errors import require
from topklab.lab.assets import DATA
from topklab.lab.bench.runs import CASE, Run

PEER, NAME = "gvr2", "gvr2_recorded"
PATH = DATA / "gvr2-h100.parquet"


def with_stand_ins(run: Run) -> Run:
    """For the cases in which GVR V2 was asked for and did not run, on the same model of GPU only."""
    theirs, samples = Run.load(PATH), run.samples
    if theirs.manifest["gpu"]["name"] != run.manifest["gpu"]["name"]:
        return run
    absent = samples.query("contestant == @PEER and status == 'unsupported'")
    stand_ins = absent[CASE].merge(theirs.samples.query("contestant == @PEER and status == 'ok'"))
    if stand_ins.empty:
        return run
    joined = require("pandas", "measure").concat([samples, stand_ins.assign(contestant=NAME)], ignore_index=True)
    return Run(joined, run.manifest)

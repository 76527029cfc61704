"""The command line: one module per command."""

import typer

from topklab.cli import compare, compile, info, lab, measure, peers, record, report, soundness

app = typer.Typer(
    help="Exact GPU top-k, and a workbench for top-k kernels.", no_args_is_help=True, add_completion=False
)
app.command(context_settings=lab.CONTEXT_SETTINGS)(lab.lab)
app.command()(measure.measure)
app.command(context_settings=report.CONTEXT_SETTINGS)(report.report)
app.command()(compare.compare)
app.command()(compile.compile)
app.command()(info.info)
app.command()(peers.peers)
app.command()(soundness.soundness)
app.command()(record.record)

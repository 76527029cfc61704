"""What a study's notebook needs from inside its kernel."""

from IPython.display import Pretty, display

from topklab.lab.bench.measure import Progress


def progress_line() -> Progress:
    """A line of output that rewrites itself."""
    line = display(Pretty(""), display_id=True)
    return lambda done, total, doing: line.update(Pretty(f"measuring {done}/{total}: {doing}" if done < total else ""))

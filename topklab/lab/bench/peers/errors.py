"""The error of a peer that is absent, which a table must not confuse with one that refuses a workload."""

from topklab.core.errors import UnsupportedError


class MissingPeerError(UnsupportedError):
    """The peer takes the workload, but it is not installed or not built on this machine."""


def not_built(
    peer: str, arch: str, workload: object = None, python: str | None = None, sms: int | None = None
) -> MissingPeerError:
    """The error, with the command that mends it. Give the workload if the peer is built for one shape at a time."""
    options = {"arch": arch, "peer": peer, "workload": workload, "python": python, "sms": sms}
    words = " ".join(f"--{name} {value}" for name, value in options.items() if value)
    return MissingPeerError(f"it is not in the cache: run `topklab peers {words}`")

"""The runner of a plan that is a single launch, where the host's work can outlast the GPU's."""

from topklab.kernels import layout
from topklab.kernels.variant import Tensors
from topklab.runtime.launcher import Launch


class OneLaunch:
    """A kernel whose first parameter is layout.cuh's Tensors, and whose `other_arguments` never change.

    A caller that has the four addresses at hand can give them to `start`.
    """

    def __init__(self, launch: Launch, *other_arguments: int | float) -> None:
        self.start = launch.with_rest(*other_arguments)

    def __call__(self, tensors: Tensors) -> None:
        self.start(*layout.pointers(tensors))

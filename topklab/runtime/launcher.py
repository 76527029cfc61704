"""Packing a kernel's parameters, and launching a single kernel by hand. topklab's own operators use a `Program`."""

import ctypes
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from topklab.runtime.cubin import Source


class ParameterBuffer:
    """Memory for a kernel's parameters, laid out as C does, and the list of their addresses that the driver takes.

    `signature` has one word for each parameter, in the codes of the `struct` module. A word of several codes is a
    struct.
    """

    def __init__(self, signature: str) -> None:
        self.value_offsets: list[int] = []
        parameter_offsets = []
        layout = ""
        for word in signature.split():
            # A code with a count of 0 only aligns. A struct starts and ends at the alignment of its widest member.
            align = "0" + max(word, key=struct.calcsize)
            layout += align
            parameter_offsets.append(struct.calcsize(layout))
            for code in word:
                self.value_offsets.append(struct.calcsize(f"{layout}0{code}"))
                layout += code
            layout += align
        self._layout = struct.Struct(layout + "0Q")
        self._memory = ctypes.create_string_buffer(self._layout.size)
        start = ctypes.addressof(self._memory)
        self._pointers = (ctypes.c_void_p * len(parameter_offsets))(*(start + at for at in parameter_offsets))
        self.address = ctypes.addressof(self._pointers)
        self.lock = threading.Lock()  # The driver reads the memory with the GIL released.

    def pack(self, *values: int | float) -> None:
        self._layout.pack_into(self._memory, 0, *values)

    def words(self) -> memoryview:
        """The memory as 64-bit words, for changing one pointer without packing the rest again."""
        return memoryview(self._memory).cast("B").cast("Q")


class Launch:
    """A kernel with its launch shape, bound to the current device. Calling it starts it on the current stream.

    `signature` is that of a `ParameterBuffer`, and the arguments of a call are passed flat. `early` lets the kernel
    start while the one before it in the stream drains. Such a kernel must call `await_previous_kernel()` before it
    touches global memory.
    """

    def __init__(
        self,
        source: Source,
        signature: str,
        grid: int,
        threads: int,
        shared_bytes: int = 0,
        cluster: int = 1,
        early: bool = False,
    ) -> None:
        self.source, self.signature, self.grid, self.threads = source, signature, grid, threads
        self.options = (shared_bytes, cluster, early)
        self._parameters = ParameterBuffer(signature)
        # A profile also looks at launches where there is no GPU to bind them to.
        self._start = None if _REDIRECT.get() else self._bind()

    def __call__(self, *arguments: int | float) -> None:
        if redirect := _REDIRECT.get():
            redirect(self, arguments)
            return
        self._start = self._start or self._bind()
        with self._parameters.lock:
            self._parameters.pack(*arguments)
            self._start(self._parameters.address)

    def with_rest(self, *rest: int | float) -> Callable[..., None]:
        """Fix the last arguments. The result starts the kernel, given those before them."""
        return lambda *first: self(*first, *rest)

    def _bind(self) -> Callable[[int], None]:
        from topklab.runtime import driver  # This keeps `import topklab` to torch alone.

        return driver.bind(self.source, self.grid, self.threads, *self.options)


Redirect = Callable[[Launch, Sequence[int | float]], None]
_REDIRECT: ContextVar[Redirect | None] = ContextVar("redirect", default=None)


@contextmanager
def redirected(redirect: Redirect) -> Iterator[None]:
    """Inside, calling a `Launch` starts nothing, and `redirect` gets it with its arguments."""
    token = _REDIRECT.set(redirect)
    try:
        yield
    finally:
        _REDIRECT.reset(token)

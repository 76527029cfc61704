"""The one launcher: every cubin, whatever compiled it, runs through here."""

import ctypes
import functools
import struct
import threading
from collections.abc import Callable

from topklab.runtime.cubin import Source


class Launch:
    """A kernel with its launch shape, bound to the current device. Calling it starts it on the current stream.

    `signature` has one word per kernel parameter, in the codes of the `struct` module; a word of several codes is a
    struct. Arguments are passed flat. `early` lets the kernel start while the one before it in the stream drains; such
    a kernel must call `await_previous_kernel()` before it touches global memory.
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
        from topklab.runtime import driver  # keeps `import topklab` to torch alone

        layout, offsets = "", []
        for word in signature.split():
            align = "0" + max(word, key=struct.calcsize)
            offsets.append(struct.calcsize(layout + align))
            layout += align + word + align
        self._layout, self._offsets, self._first = struct.Struct(layout), offsets, signature.split()[0]
        self._buffer, self._pointers = self._new_parameters()
        self._parameters = ctypes.addressof(self._pointers)
        self._start = driver.bind(source, grid, threads, shared_bytes, cluster, early)
        self._lock = threading.Lock()  # the driver reads the buffer with the GIL released

    def __call__(self, *arguments: int | float) -> None:
        with self._lock:
            self._layout.pack_into(self._buffer, 0, *arguments)
            self._start(self._parameters)

    def with_rest(self, *arguments: int | float) -> Callable[..., None]:
        """Pack all parameters but the first, once. The result starts the kernel, given the first one's fields."""
        buffer, pointers = self._new_parameters()
        self._layout.pack_into(buffer, 0, *[0] * len(self._first), *arguments)
        pack = functools.partial(struct.Struct(self._first).pack_into, buffer, 0)
        lock, start = self._lock, self._start

        def launch(*first: int | float) -> None:
            with lock:
                pack(*first)
                start(ctypes.addressof(pointers))

        return launch

    def _new_parameters(self) -> tuple[ctypes.Array, ctypes.Array]:
        """Room for the parameters, and the list of their addresses that the driver takes."""
        buffer = ctypes.create_string_buffer(self._layout.size)
        pointers = (ctypes.c_void_p * len(self._offsets))(*(ctypes.addressof(buffer) + at for at in self._offsets))
        return buffer, pointers

"""The one launcher: every cubin, whatever compiled it, runs through here."""

import ctypes
import struct
import threading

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
        self._pack = struct.Struct(layout).pack_into
        self._buffer = ctypes.create_string_buffer(struct.calcsize(layout))
        self._pointers = (ctypes.c_void_p * len(offsets))(*(ctypes.addressof(self._buffer) + at for at in offsets))
        self._parameters = ctypes.addressof(self._pointers)
        self._start = driver.bind(source, grid, threads, shared_bytes, cluster, early)
        self._lock = threading.Lock()  # the driver reads the buffer with the GIL released

    def __call__(self, *arguments: int | float) -> None:
        with self._lock:
            self._pack(self._buffer, 0, *arguments)
            self._start(self._parameters)

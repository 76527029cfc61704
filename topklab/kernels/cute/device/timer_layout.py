"""The records of topklab.profile's timers, which timer.cuh, timer.py and the host agree on. It needs no DSL."""

# Where the fields of timer.cuh's `Record` lie, in 32-bit words. The marks follow the record.
START_NANOSECONDS, START_CYCLES, END_NANOSECONDS, END_CYCLES = 0, 2, 4, 6
SM, MARK_COUNT, WARP_ENDS = 8, 9, 12
RECORD_WORDS = WARP_ENDS + 32
MARK_WORDS = 2  # the phase's code, then the low word of the cycles

NUMBER_MASK = 0xFF  # The low byte of a code holds the phase's number plus 1, or 0 if it has none.
_FNV_BASIS, _FNV_PRIME = 0x811C9DC5, 0x01000193


def hash_of_phase(name: str) -> int:
    """The 32-bit FNV-1a hash, with its low byte cleared to make room for a number."""
    hashed = _FNV_BASIS
    for byte in name.encode():
        hashed = (hashed ^ byte) * _FNV_PRIME & 0xFFFF_FFFF
    return hashed & ~NUMBER_MASK

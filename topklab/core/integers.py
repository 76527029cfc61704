"""Integer arithmetic for plans."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_two(n: int) -> int:
    """The least power of two that is at least n."""
    return 1 << max(n - 1, 0).bit_length()


def previous_power_of_two(n: int) -> int:
    """The greatest power of two that is at most n; 1 for n below that."""
    return 1 << max(n, 1).bit_length() - 1


def clamp(n: int, low: int, high: int) -> int:
    return max(low, min(n, high))

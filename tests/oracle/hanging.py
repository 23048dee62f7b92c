"""A job that hangs. A worker imports this module and no more, so it starts at once."""

import ctypes
import signal


def hang_if_odd(seed: int) -> int:
    """In native code that holds the interpreter's lock and is deaf to every signal but a kill."""
    if seed % 2:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        ctypes.PyDLL(None).pause()
    return seed

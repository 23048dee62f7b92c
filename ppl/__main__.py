"""The `ppl` program: the command line, with the settings that only a whole process may take."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import socket
import sys
import threading
import warnings
from typing import Any, NoReturn

INTERRUPTED = 130
MAX_INTERRUPT_DELAY = 0.6  # seconds that native code may keep Ctrl-C waiting


def script() -> NoReturn:
    # Chains have their own threads, and BLAS's take longer to start than most fits take.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000)  # imports make many objects and next to no garbage
    # Beautiful Soup only decodes text here. Its optional CSS selectors take 6% of a small run.
    sys.modules.setdefault("soupsieve", None)  # type: ignore[arg-type]
    warnings.filterwarnings("ignore", module="bs4.css")
    status: int | None = None

    @atexit.register  # the first to be registered is the last to run
    def skip_teardown() -> None:
        """To free every module, object by object, would take 4% of a small run."""
        if status is not None:
            os._exit(status)

    try:
        from ppl.cli import main, terminal

        _answer_interrupts(terminal.HAS_RESULTS)
        main()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except SystemExit as ending:  # `terminal` and click flush all that they print
        status = ending.code if isinstance(ending.code, int) else None
        raise
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)


def _answer_interrupts(has_results: threading.Event) -> None:
    """Python sees Ctrl-C only between native calls, and drops it inside a callback of LLVM's."""
    seen = threading.Event()

    def stop() -> NoReturn:
        os.write(2, b"interrupted\n")
        os._exit(INTERRUPTED)

    def handle(*_: Any) -> NoReturn:
        seen.set()
        raise KeyboardInterrupt

    def watch(reader: socket.socket, _writer: socket.socket) -> None:
        reader.recv(1)
        if not seen.wait(MAX_INTERRUPT_DELAY) and not has_results.is_set():
            stop()

    def unraisable(event: Any) -> None:
        if isinstance(event.exc_value, KeyboardInterrupt):
            stop()
        sys.__unraisablehook__(event)

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        reader, writer = socket.socketpair()
        writer.setblocking(False)
        signal.signal(signal.SIGINT, handle)
        signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        threading.Thread(target=watch, args=(reader, writer), daemon=True).start()
        sys.unraisablehook = unraisable


if __name__ == "__main__":
    script()

"""The process behind `lowerpy` and `python -m lowerpy`."""

import gc
import io
import os
import sys


def run() -> None:
    # Modules and graphs live until the end, so searching them for garbage, now or at exit, only
    # costs time.
    gc.set_threshold(1_000_000)
    if sys.argv[1:2] == ["convert"] and "--verify" not in sys.argv:
        # NumPy starts a thread for each core, and a conversion has no product large enough to repay
        # that.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal may lack a name's letters.
    try:
        from lowerpy.cli import main

        main(prog_name="lowerpy")
    except OSError as error:
        # Python would try the unwritten output again at exit, and fail aloud.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {place}{error.strerror or error}")
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()

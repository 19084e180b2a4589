"""The process behind `lowerpy` and `python -m lowerpy`."""

import gc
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
    try:
        from lowerpy.cli import main

        main(prog_name="lowerpy")
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()

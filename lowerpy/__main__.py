"""The process behind `lowerpy` and `python -m lowerpy`."""

import gc


def run() -> None:
    # Modules and graphs live until the end, so searching them for garbage, now or at exit, only costs time.
    gc.set_threshold(1_000_000)
    try:
        from lowerpy.cli import main

        main(prog_name="lowerpy")
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()

"""Waiting for another process without sleeping a fixed time."""

import time


def eventually(check, timeout=60.0, interval=0.05):
    """Return the first true value of `check()`. A check that fails an assert is tried again too."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            value = check()
            assert value, f"still {value!r} after {timeout} s"
            return value
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(interval)

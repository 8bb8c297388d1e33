"""Counts the calls of a sweep's function, in a file, since a sweep restores variables after each point."""

from pathlib import Path


def log_call():
    with Path("calls").open("a") as file:
        file.write("x")


def pop_call_count():
    count = len(Path("calls").read_text()) if Path("calls").exists() else 0
    Path("calls").unlink(missing_ok=True)
    return count

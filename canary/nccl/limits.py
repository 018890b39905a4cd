"""The largest input that is read. Each limit is far above what a real log holds."""

from canary.errors import InputError

MAX_BYTES = 1 << 30  # of a file, and of what a gzip file expands to
MAX_LINE = 16 << 20  # characters; a -J document is one line
MAX_ROWS = 200_000  # per file
MAX_RUNS = 20_000  # per file
MAX_HOSTS = 100_000  # per run


def too_much(what: str) -> InputError:
    return InputError(f"Over the limit of {what}", "If it is the right file, split it.")

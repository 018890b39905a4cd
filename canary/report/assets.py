"""The style sheet and the scripts of the pages."""

import subprocess
import sys
from functools import cache
from pathlib import Path

from canary.errors import UnavailableError

_STATIC = Path(__file__).parent / "static"
_BUNDLE = "import sys, vl_convert; sys.stdout.buffer.write(vl_convert.javascript_bundle().encode())"


@cache
def style() -> str:
    return (_STATIC / "pages.css").read_text(encoding="utf-8")


@cache
def script() -> str:
    return (_STATIC / "pages.js").read_text(encoding="utf-8")


@cache
def chart_library() -> str:
    """Vega, Vega-Lite and Vega-Embed, bundled in a child process because that leaks 150 MB."""
    done = subprocess.run([sys.executable, "-P", "-c", _BUNDLE], capture_output=True, check=False)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UnavailableError(
            f"The chart library could not be loaded: {said or f'exit code {done.returncode}'}",
            "Check that vl-convert-python is installed, and that 200 MB of memory are free.",
        )
    return done.stdout.decode()

"""However a forked copy or its command ends, the copy's temporary files go."""

import os
import signal
import subprocess
import sys

import pytest

from canary.forked import cores
from tests.support.servers import wait_for

SCRIPT = """
import os, signal, tempfile
from canary.forked import ahead

def produce():
    tempfile.mkstemp()
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # as in a slow DNS lookup
    yield os.getpid()
    signal.pause()

with ahead(produce) as items:
    copy = next(items)
    assert copy != os.getpid()
    {ending}
"""


@pytest.mark.skipif(cores() == 1, reason="one core has no second process")
@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("pass", 0),
        ("os.kill(copy, signal.SIGKILL)", 0),
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
    ],
)
def test_no_temporary_file_is_left(tmp_path, ending, code):
    command = [sys.executable, "-c", SCRIPT.format(ending=ending)]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run(command, env=environment, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (code, b"")
    wait_for(lambda: not list(tmp_path.iterdir()), "the files to go")

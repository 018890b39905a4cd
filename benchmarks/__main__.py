"""Runs the benchmarks that are named, or all of them, each in a process of its own."""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
ALL = sorted(
    file.stem for file in FOLDER.glob("[a-z]*.py") if '__name__ == "__main__"' in file.read_text()
)

failed = []
for name in sys.argv[1:] or ALL:
    if name not in ALL:
        sys.exit(f"There is no benchmark {name!r}. There are: {', '.join(ALL)}.")
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=FOLDER.parent).returncode:
        failed.append(name)
sys.exit(f"These did not finish: {', '.join(failed)}" if failed else 0)

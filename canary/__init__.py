"""nccl-canary: finds the slow NIC in a GPU fleet, and gates capacity on proof.

The names below are the Python API. Every other module may change between releases.
"""

from canary.api import explain_log, judge_log, parse_log
from canary.errors import CanaryError
from canary.model.runs import Judgement, Verdict
from canary.model.table import Half, ParsedRun, Row
from canary.verdicts.rules.explanation import Explanation
from canary.version import __version__

__all__ = [
    "CanaryError",
    "Explanation",
    "Half",
    "Judgement",
    "ParsedRun",
    "Row",
    "Verdict",
    "__version__",
    "explain_log",
    "judge_log",
    "parse_log",
]

"""The Python API's functions."""

from canary.catalog.catalog import load_catalog
from canary.clock import SystemClock
from canary.model.runs import Judgement, Source
from canary.model.table import ParsedRun
from canary.nccl.parse import parse_text
from canary.nccl.secrets import scrub
from canary.verdicts.rules.identify import Context
from canary.verdicts.rules.judge import judge


def parse_log(text: str) -> list[ParsedRun]:
    """Every run in the output of nccl-tests or rccl-tests; none if it holds no run."""
    return parse_text(scrub(text))


def judge_log(
    text: str, *, sku: str | None = None, fabric: str | None = None, algorithm: str | None = None
) -> list[Judgement]:
    """Each run's verdict against the shipped catalog's floor. It uses no store, so no baseline."""
    context = Context(
        SystemClock().now(), Source.INGEST, sku=sku, fabric=fabric, algorithm=algorithm
    )
    return [judge(parsed, context, load_catalog(), {}).run.judgement for parsed in parse_log(text)]

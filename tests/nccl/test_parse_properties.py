"""Render a synthetic log, mangle it, parse it and compare."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from canary.nccl.parse import clean_blocks, parse_blocks, parse_text
from canary.nccl.secrets import scrub
from tests.nccl.test_parse import document
from tests.support.tables import Log

pytestmark = pytest.mark.slow

seeded = settings(max_examples=150)
COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce")
PREFIXES = (
    "", "    ", "> ", "> > ", "[1,0]<stdout>:", " 0: ", "2026-03-04T10:11:12.123456789Z ",
    "[pod/nccl-launcher-0/main] ", "\x1b[32m", "(head, rank=0, pid=77) 0: ",
)  # fmt: skip
EDITS = (
    lambda text: text,
    lambda text: text.replace("\n", "\r\n"),
    lambda text: text.replace("\n", "\r"),
    lambda text: text.replace(" ", "\u00a0"),
    lambda text: text.replace("#", ""),
    lambda text: text.replace("\n", "\n\n"),
    lambda text: re.sub(" +", " ", text),
    lambda text: re.sub("  +", "\t", text),
    lambda text: f"\ufeffHere is what I get:\n```text\n{text}```\nAny idea?",
)


@st.composite
def logs(draw):
    generation = draw(st.integers(1, 4))
    later = ("alltoall", "sendrecv") * (generation > 1) + ("hypercube",) * (generation > 2)
    hosts = draw(st.sampled_from([("n1",), ("n1", "n2"), ("10-0-0-1", "10-0-0-2", "1")]))
    return Log(
        busbw=draw(st.floats(0.5, 1500)),
        hosts=hosts,
        gpus=draw(st.sampled_from([2, 4, 8] if len(hosts) == 1 else [1, 8])),
        collective=draw(st.sampled_from(COLLECTIVES + later)),
        sizes=tuple(1 << power for power in range(draw(st.integers(3, 30)), 35, 3)),
        generation=generation,
        latency_us=draw(st.floats(5, 100)),
        checked=draw(st.booleans()),
        named=draw(st.booleans()),
        per_iteration=generation == 4 and draw(st.booleans()),
        timestamps=generation == 4 and draw(st.booleans()),
    )


def undated(runs):
    return [replace(run, started_at=None) for run in runs]


@seeded
@given(logs())
def test_every_generation_is_read_as_it_was_rendered(log):
    [run] = parse_text(log.text())
    assert (run.ranks, run.hosts, run.gpu) == (log.ranks, log.hosts, log.gpu)
    assert (run.complete, run.footer_matches_rows, run.doubtful_rows) == (True, True, ())
    assert (run.wrong, run.failure) == (False, None)
    for row, size in zip(run.rows, log.sizes, strict=True):
        time_us, _, busbw = log.figures(size)
        assert row.size_bytes == log.size_of(size)
        for half in (row.out_of_place, row.in_place):
            assert half.busbw == pytest.approx(busbw, abs=0.051)
            assert half.time_us == pytest.approx(time_us, rel=0.05, abs=0.51)


@seeded
@given(logs())
def test_what_is_inferred_is_never_wrong(log):
    [run] = parse_text("\n".join([*log.header(), *log.rows()]))
    assert run.inferred_ranks in (None, log.ranks)
    assert run.inferred_collective in (None, log.collective)
    assert run.inferred_collective or not log.checked or log.busbw < 5


@seeded
@given(st.lists(logs(), min_size=1, max_size=3), st.sampled_from(PREFIXES), st.sampled_from(EDITS))
def test_prefixes_and_pasting_change_nothing(several, prefix, edit):
    text = "".join(log.text() for log in several)
    mangled = edit("".join(prefix + line for line in text.splitlines(keepends=True)))
    assert undated(parse_text(mangled)) == [parse_text(log.text())[0] for log in several]


@seeded
@given(logs(), st.sampled_from(PREFIXES), st.randoms(use_true_random=False))
def test_other_output_inside_rows_changes_nothing(log, prefix, random):
    def interruption():
        host = random.choice(log.hosts)
        info = f"{host}:7:9 [0] NCCL INFO Connected all rings\n"
        warning = f"\n{host}:7:9 [0] init.cc:1 NCCL WARN 1 2 3 4\n 12 34 56 78\n"
        return random.choice(["", "", "[1,0]<stdout>:", info, info * 2, warning])

    rows = [interruption().join([a, b]) + interruption() + c for a, b, c in log.pieces()]
    lines = "\n".join([*log.preamble(), *log.header(), *rows, *log.footer()]).split("\n")
    assert undated(parse_text("\n".join(prefix + line for line in lines))) == parse_text(log.text())


@seeded
@given(logs(), st.integers(1, 300))
def test_the_size_of_the_chunks_changes_nothing(log, size):
    text = log.text().replace("\n", "\r\n")
    chunks = (text[start : start + size] for start in range(0, len(text), size))
    assert parse_blocks(clean_blocks(chunks)) == parse_text(text)


@seeded
@given(logs(), st.floats(0, 1))
def test_a_cut_log_gives_only_true_rows(log, share):
    text = log.text()
    kept = text[: int(share * text.index("Avg bus"))]
    [whole] = parse_text(text)
    for run in parse_text(kept):
        assert not run.complete
        figures = [[half[:3] for half in row.halves] for row in run.rows]
        assert figures == [[half[:3] for half in row.halves] for row in whole.rows][: len(figures)]


@seeded
@given(logs(), st.integers(0, 2), st.sampled_from([0.9, 1.1, 10]))
def test_an_edited_figure_is_never_read_silently(log, column, ratio):
    log = replace(log, busbw=max(log.busbw, 20))
    *before, (lead, first, second) = log.pieces()
    cells = second.split()
    cells[column] = f"{float(cells[column]) * ratio:.3f}"
    rows = [*map("".join, before), f"{lead}{first} {' '.join(cells)}"]
    [run] = parse_text("\n".join([*log.preamble(), *log.header(), *rows]))
    assert run.doubtful_rows


_DAMAGE = st.one_of(
    st.text(max_size=12),
    st.sampled_from(["nan", "-1", "1e+999", "9" * 30, "0", ".", "\n", '"', "[", "{", "null", " "]),
)


@settings(max_examples=400)
@given(
    st.one_of(logs().map(Log.text), st.just(document())),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), _DAMAGE), max_size=8),
)
def test_no_damage_gives_a_traceback_or_a_figure_that_is_no_number(text, damage):
    for share, length, inserted in damage:
        start = int(share * len(text))
        text = text[:start] + inserted + text[start + length :]
    for run in parse_text(scrub(text)):
        figures = [figure for row in run.rows for half in row.halves for figure in half[:3]]
        assert all(0 <= figure < float("inf") for figure in [*figures, run.avg_busbw or 0])

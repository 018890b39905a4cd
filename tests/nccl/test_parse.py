"""The formats of which no public sample is known. Every log here is synthetic."""

import json
from dataclasses import replace

import pytest

from canary.errors import InputError
from canary.nccl import parse
from canary.nccl.parse import parse_text
from tests.support.tables import GIB, Log

PAIR = Log(busbw=48.0, hosts=("a", "b"), gpus=1)
GAVE_UP = "a: Test NCCL failure common.cu:1 'unhandled system error / '\n"
WARN = "a:1:2 [0] net_ib.cc:9 NCCL WARN "


def only(text):
    [run] = parse_text(text)
    return run


def until_header(log=PAIR):
    return "\n".join([*log.preamble(), *log.header(), ""])


def table(log, header, rows):
    return "\n".join([*log.preamble(), *header, *rows, *log.footer()])


def document(**changes):
    half = {"time": 22369.621, "alg_bw": 48.0, "bus_bw": 48.0, "nwrong": 0.0}
    result = {"size": GIB, "count": GIB // 4, "type": "float", "redop": "sum", "root": "  -1"}
    devices = [{"rank": 0, "hostname": host, "device_info": "NVIDIA H200"} for host in "ab"]
    whole = {
        "version": 1,
        "start_time": "2026-03-04 10:11:12",
        "args": ["/opt/all_reduce_perf"],
        "env": ["SPECIAL=hunter2"],
        "nccl_version": 22902,
        "config": {"nthreads": 1, "ngpus": 1, "devices": devices},
        "results": [result | {"out_of_place": half, "in_place": half}],
        "out_of_bounds": {"count": 0, "okay": "true"},
        "average_bus_bandwidith": {"bandwidith": 48.0, "okay": "unchecked"},
        "errors": [""],
    }
    return json.dumps(whole | changes)


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        (WARN + "Got completion from peer x<1> with error 12, opcode 0", "ib_completion_error"),
        (WARN + "Got completion with status=IBV_WC_RETRY_EXC_ERR(12)", "ib_completion_error"),
        (WARN + "Got completion from peer x with status=4 vendor err 81", "ib_protection_error"),
        (
            f"{WARN}Got completion with status=5 len=0\n{WARN}Got completion with error 4, len 0",
            "ib_protection_error",
        ),
        (WARN + "NET/IB : mlx5_0:1 async fatal event on QP", "ib_async_fatal"),
        (WARN + "Call to ibv_modify_qp failed with error Invalid argument", "ibv_modify_qp"),
        (WARN + "Call to ibv_reg_mr_iova2 failed with error Cannot allocate", "ibv_reg_mr"),
        (WARN + "Failed to initialize any NET plugin", "hca_missing"),
        ("a:1:2 [0] NCCL INFO NET/IB : No device found.", "hca_missing"),
        ("a: Test CUDA failure common.cu:8 'system not yet initialized'", "fabric_manager"),
        (WARN + "Failed to bind NVLink SHARP (NVLS) Multicast memory", "nvls_error"),
        (WARN + "MNNVL (cliqueSize 72) is available but not working on this system", "mnnvl_setup"),
        (WARN + "Duplicate GPU detected : rank 0 and rank 1", "duplicate_gpu"),
        (WARN + "Error: failed to extend /dev/shm/nccl-x to 9637892 bytes", "shm_too_small"),
        ("a: Test CUDA failure common.cu:8 'uncorrectable ECC error encountered'", "gpu_error"),
        ("a: Test HIP failure common.cu:8 'out of memory'", "cuda_error"),
        ("a: Test timeout (60s) common.cu:3", "hang"),
        (WARN + "socketProgress: Connection closed by remote peer b<1>", "connection_closed"),
        ("", "nccl_error"),
    ],
)  # fmt: skip
def test_a_failure_is_named_by_its_earliest_specific_sign(lines, code):
    assert only(f"{until_header()}{lines}\n{GAVE_UP}").failure == code


def test_fallout_does_not_hide_a_cause_that_is_printed_later():
    remote = "b: Test NCCL failure x.cu:1 'remote process exited or there was a network error'\n"
    run = only(f"{until_header()}{remote}{WARN}Call to ibv_reg_mr failed\n")
    assert run.failure == "ibv_reg_mr"
    assert run.failure_line.endswith("ibv_reg_mr failed")


def test_warnings_that_a_finished_run_worked_around_are_no_failure():
    noise = (
        "ssh: Could not resolve hostname b: Name or service not known\n"
        "a:1:2 [0] NCCL INFO NET/IB : No device found.\n"
        f"{WARN}Cuda failure 'invalid argument'\n"
    )
    assert only(noise + PAIR.text()).failure is None


def test_a_fabric_error_counts_even_if_the_run_finished():
    text = f"{PAIR.text()}{WARN}Got completion from peer x with status=12\n"
    assert only(text).failure == "ib_completion_error"


def test_no_device_is_not_the_cause_on_a_host_that_used_another_network():
    found = "a:1:2 [0] NCCL INFO NET/IB : No device found.\n"
    used = "a:1:2 [0] NCCL INFO Using network Libfabric\n"
    assert only(until_header() + found + used + GAVE_UP).failure == "nccl_error"
    assert only(until_header() + found).failure is None


def test_a_launch_that_fails_after_a_good_run_is_an_attempt_of_its_own():
    good, attempt = parse_text(PAIR.text() + "ssh: Could not resolve hostname c\n")
    assert (good.failure, attempt.failure, attempt.started) == (None, "launcher_error", False)


def test_missing_the_minimum_bandwidth_is_not_corruption():
    text = PAIR.text().replace(": 48 ", ": 48 FAILED") + " .. a pid 7: Test failure common.cu:1\n"
    run = only(text)
    assert (run.wrong, run.failure, run.avg_busbw) == (False, None, 48)


def test_a_huge_count_of_wrong_values_is_read_from_scientific_notation():
    run = only(replace(PAIR, wrong=2_967_440_000).text())
    assert (run.rows[0].out_of_place.wrong, run.failure) == (2_967_440_000, "wrong_values")


@pytest.mark.parametrize(("collective", "wrong"), [("all_reduce", 3e9), ("broadcast", 3)])
def test_wrong_values_in_the_half_row_of_a_dying_run_still_count(collective, wrong):
    lead, first, _ = next(replace(PAIR, collective=collective, wrong=wrong).pieces())
    run = only(until_header() + lead + first)
    assert (run.rows, run.wrong) == ((), True)


def test_info_lines_belong_to_the_run_that_follows_a_footer():
    def info(hca):
        return (
            f"a:1:2 [0] NCCL INFO NET/IB : Using [0]{hca}:1/IB [RO]; OOB eth0:10.0.0.1<0>\n"
            "a:1:2 [0] NCCL INFO Using network IB\n"
            "a:1:2 [0] NCCL INFO NCCL_ALGO set by environment to Ring\n"
            "a:1:2 [0] NCCL INFO comm 0x1 rank 0 nRanks 2 nNodes 2 localRanks 1 MNNVL 0\n"
            "b:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0(3)/GDRDMA\n"
        )

    first, second = parse_text(info("mlx5_1") + PAIR.text() + info("mlx5_10") + PAIR.text())
    assert (first.paths["a"].hcas, second.paths["a"].hcas) == ({"mlx5_1:1"}, {"mlx5_10:1"})
    assert (first.paths["a"].networks, first.paths["a"].shapes) == ({"IB"}, {(2, 2)})
    assert (second.paths["b"].routes, second.algorithm) == ({"NET/IB/0(3)/GDRDMA"}, "ring")


def test_info_lines_that_arrive_after_the_last_footer_still_count():
    run = only(PAIR.text() + "b:1:2 [0] NCCL INFO Using network IB\n")
    assert run.paths["b"].networks == {"IB"}


def test_cputime_is_not_held_against_the_bandwidth():
    header = [line.replace("time", "cputime") for line in PAIR.header()]
    rows = [f"{lead}  9.10  48.00  48.00  0  9.20  48.00  48.00  0" for lead, *_ in PAIR.pieces()]
    run = only(table(PAIR, header, rows))
    assert (len(run.rows), run.doubtful_rows, run.footer_matches_rows) == (4, (), True)


@pytest.mark.parametrize("half", ["in-place", "out-of-place"])
def test_the_one_half_of_an_rccl_table_is_told_by_its_header(half):
    header = [f"#  {half}", "#  size count type redop root time algbw busbw #wrong"]
    run = only(table(PAIR, header, [lead + first for lead, first, _ in PAIR.pieces()]))
    assert getattr(run.rows[0], half.replace("-", "_")).busbw == 48
    assert (len(run.rows[0].halves), run.footer_matches_rows) == (1, True)


def test_an_asterisk_marks_an_excessive_error():
    text = replace(PAIR, generation=2).text()
    assert not only(text).wrong
    assert only(text.replace("2e-07", "1e+00*", 1)).wrong


def test_deviations_are_doubtful_without_the_line_that_judges_them():
    text = replace(PAIR, generation=2).text().replace("# Out of bounds values : 0 OK\n", "")
    assert "Out of bounds values" in only(text).doubtful_rows[0]


def test_a_deviation_that_is_no_number_is_doubtful():
    assert only(replace(PAIR, generation=2).text().replace("2e-07", "nan", 1)).doubtful_rows


def test_any_count_of_wrong_values_above_zero_is_corruption():
    assert only(PAIR.text().replace("      0\n", "  5e-01\n", 1)).wrong


def test_a_container_runtimes_json_log_is_read_like_the_text_in_it():
    lines = PAIR.text().splitlines(keepends=True)
    text = "\n".join(json.dumps({"log": line, "stream": "stdout"}) for line in lines)
    assert (only(text).gpu, only(text).rows) == (PAIR.gpu, only(PAIR.text()).rows)


def test_a_log_that_follows_a_json_document_is_not_lost():
    failed = replace(PAIR, wrong=3).text()
    assert parse_text(f"{document()}\n{failed}") == [only(document()), only(failed)]


@pytest.mark.parametrize("between", ["", " RING SIMPLE 32"])
def test_columns_of_text_are_passed_over(between):
    names = " algo proto nchannels"
    half = " time algbw busbw #wrong"
    header = [f"# size count type redop root{half}{names if between else ''}{half}{names}"]
    rows = [f"{lead}{one}{between}{two} RING LL128 8" for lead, one, two in PAIR.pieces()]
    assert only(table(PAIR, header, rows)).rows == only(PAIR.text()).rows


def test_repeated_sweeps_are_one_table():
    rows = [*PAIR.rows(), "# Testing 2 cycle.", *PAIR.rows()]
    run = only(table(PAIR, PAIR.header(), rows))
    assert (len(run.rows), run.footer_matches_rows) == (8, True)


def test_split_groups_are_counted():
    text = replace(Log(), hosts=("a", "b"), gpus=2).text()
    for rank in (1, 3):
        text = text.replace(f"Rank  {rank} Group  0", f"Rank  {rank} Group  1")
    assert only(text).groups == 2


@pytest.mark.parametrize("left_out", [range(3, 5), range(8, 16)])
def test_a_list_of_ranks_with_lines_left_out_gives_no_hosts(left_out):
    lines = Log(hosts=("a", "b")).text().split("\n")
    run = only("\n".join(x for x in lines if not any(f"Rank {r:2} " in x for r in left_out)))
    assert (run.ranks, run.hosts, run.inferred_ranks) == (None, (), 16)


def test_a_table_under_another_collectives_name_is_doubtful():
    text = Log(collective="all_gather").text().replace("all_gather_perf", "all_reduce_perf")
    assert only(text).doubtful_rows == ("The table is not what all_reduce prints on 8 ranks.",)


@pytest.mark.parametrize("collective", ["sendrecv", "broadcast", "reduce"])
def test_a_table_of_two_ranks_under_the_name_of_all_reduce_is_doubtful(collective):
    text = replace(PAIR, collective=collective).text().replace(collective, "all_reduce")
    assert only(text).doubtful_rows == ("The table is not what all_reduce prints on 2 ranks.",)


@pytest.mark.parametrize("line", ["found 2 8 interfaces", "tensor 1024 256 float32 cuda:0"])
def test_a_word_that_begins_like_a_data_type_makes_no_row(line):
    assert parse_text(f"{line}\n{PAIR.text()}{line}\n") == parse_text(PAIR.text())


def test_unchecked_sendrecv_on_two_ranks_is_not_taken_for_all_reduce():
    log = replace(PAIR, collective="sendrecv", checked=False, named=False)
    assert only(log.text()).inferred_collective is None


def test_tables_of_a_binary_without_mpi_that_are_mixed_are_doubtful():
    one, two = Log(hosts=("a",)), Log(hosts=("b",))
    parts = ("preamble", "header", "rows", "footer")
    mixed = [line for part in parts for log in (one, two) for line in getattr(log, part)()]
    assert all(run.doubtful_rows or not run.complete for run in parse_text("\n".join(mixed)))


def test_json_with_the_misspelt_average_is_read():
    run = only(document())
    assert (run.collective, run.hosts, run.nccl_version) == ("all_reduce", ("a", "b"), "2.29.2")
    assert (run.complete, run.avg_busbw, run.rows[0].in_place.busbw) == (True, 48, 48)
    assert (run.doubtful_rows, run.started_at.isoformat()) == ((), "2026-03-04T10:11:12+00:00")


def test_json_lists_one_device_for_each_process():
    config = json.loads(document())["config"] | {"ngpus": 8}
    assert only(document(config=config)).ranks == 16


def test_json_that_is_cut_anywhere_before_its_average_is_never_complete():
    text = document()
    for end in range(text.index('"args"'), text.index('"unchecked"')):
        assert [run.complete for run in parse_text(text[:end])] == [False], text[:end]


def test_json_with_a_figure_that_is_no_number_is_doubtful():
    for spelling in ('"nan"', "inf"):
        run = only(document().replace('"bus_bw": 48.0', f'"bus_bw": {spelling}', 1))
        assert (run.rows, len(run.doubtful_rows)) == ((), 1)


def test_json_reports_wrong_values():
    assert only(document(out_of_bounds={"count": 2, "okay": "false"})).failure == "wrong_values"


def test_rccl_json_records_are_joined_into_rows():
    record = {"name": "AllReduce", "size": GIB, "type": "float", "redop": "sum", "wrong": "0"}
    record |= {"time": 22369.6, "algBw": 48.0, "busBw": 84.0}
    run = only("\n".join(json.dumps(record | {"inPlace": place}) for place in (0, 1)))
    assert (run.collective, len(run.rows[0].halves), run.complete) == ("all_reduce", 2, False)


@pytest.mark.parametrize(("limit", "words"), [("MAX_ROWS", "rows"), ("MAX_RUNS", "runs")])
def test_a_file_over_a_limit_is_refused(monkeypatch, limit, words):
    monkeypatch.setattr(parse, limit, 5)
    with pytest.raises(InputError, match=f"limit of 5 {words}"):
        parse_text(PAIR.text() * 6)


def test_an_endless_line_is_refused():
    with pytest.raises(InputError, match="16 MiB in one line"):
        parse_text("x" * (17 << 20))

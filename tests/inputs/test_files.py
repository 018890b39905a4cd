"""Logs, indexes and settings are all decoded alike, and an index is read as a stream."""

import tracemalloc
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel

from canary.config.reading import read_settings
from canary.ingest.index import read_index
from canary.inputs.files import read_blocks
from tests.support.tables import Log

NOW = datetime(2026, 3, 4, tzinfo=UTC)


class Named(BaseModel):
    cell: str


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_every_reader_gives_the_same_text(tmp_path, encoding):
    path = tmp_path / "saved"
    path.write_bytes("cell:\xa0Zürich\r\n".encode(encoding))
    assert "".join(read_blocks(path)) == "cell: Zürich\n"
    assert read_settings(path, Named).cell == "Zürich"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be"])
def test_terminal_codes_are_removed_from_every_line(tmp_path, encoding):
    path, text = tmp_path / "a.log", Log().text()
    coloured = "".join(f"\x1b[32m{line}\x1b(B\x1b[m\n" for line in text.splitlines())
    path.write_text(f"\x1b]0;title\x07{coloured}", encoding=encoding)
    assert "".join(read_blocks(path)) == text


def test_an_accent_far_down_an_index_is_read(tmp_path):
    path = tmp_path / "index.csv"
    filler = f"# {'x' * 998}\n" * 1000
    path.write_text(f"> file;cell\n{filler}> a.log;Zürich\n", encoding="cp1252")
    [(found, labels)] = read_index(path, {}, NOW, None).entries
    assert (found.path.name, labels.cell) == ("a.log", "Zürich")


@pytest.mark.parametrize(("filler", "problems"), [("\n", 0), (",\n", 0), (",c1\n", 101)])
def test_rows_that_name_no_file_cost_no_memory(tmp_path, filler, problems):
    path = tmp_path / "index.csv"
    path.write_text("file,cell\na.log,c1\n")
    read_index(path, {}, NOW, None)  # so that what is loaded once is not counted
    path.write_text("file,cell\n" + filler * 60_000 + "a.log,c1\n")
    tracemalloc.start()
    try:
        index = read_index(path, {}, NOW, None)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (len(index.entries), len(index.problems)) == (1, problems)
    assert peak < 6 << 20


def test_a_stray_byte_does_not_garble_the_rest_of_a_utf_8_log(tmp_path):
    path = tmp_path / "run.log"
    path.write_bytes("on\xa0Zürich\n".encode() + b"\xff\x92\n")
    assert "".join(read_blocks(path)) == "on Zürich\n\xff\u2019\n"

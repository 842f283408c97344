"""`otr sql` and `otr ls`."""

import csv
import io
import json
import os
import pty
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from otel_agent_replay.cli import main
from otel_agent_replay.store.index import updater
from tests.store.samples import entry, put, span_id, step

OLD, NEW = "1" * 32, "2" * 32
HOSTILE = "=cmd()\x1b[2J\n[bold]"


@pytest.fixture(scope="module")
def otr(tmp_path_factory):
    store_path = tmp_path_factory.mktemp("store")
    put(store_path, step(1, "model", trace=OLD), step(2, trace=OLD), entry(1, steps=2, trace=OLD))
    put(store_path, entry(3600, trace=NEW, called=HOSTILE, outcome="error"))
    updater.catch_up(store_path)  # Or each command would index the store for itself.
    return lambda *words, **options: CliRunner().invoke(
        main, [*words, "--store", str(store_path)], catch_exceptions=False, **options
    )


def test_a_table_has_one_line_a_row_and_cannot_steer_the_terminal(otr):
    assert otr("sql", "select name, steps, null::int as nothing from runs order by steps desc").stdout.splitlines() == [
        r"name                   steps  nothing",
        r"---------------------  -----  -------",
        r"refund                     2     NULL",
        r"=cmd()\x1b[2J\n[bold]      0     NULL",
    ]


def test_a_long_value_is_cut_unless_it_is_alone(otr):
    assert otr("sql", "select repeat('x', 500) as a, 1").stdout.splitlines()[2] == "x" * 79 + "…  1"
    assert otr("sql", "select repeat('x', 500) || chr(27) as a").stdout == "a\n" + "x" * 500 + "\\x1b\n"


def test_json_is_strict_and_keeps_every_column(otr):
    columns = "name, name, resource, 'nan'::double as odd, '2026-03-01'::timestamptz as zoned, null as nothing"
    result = otr("sql", f"select {columns} from spans order by started_at desc limit 1", "--format", "json")
    assert json.loads(result.stdout) == [
        {
            "name": "span 3600",
            "name_1": "span 3600",
            "resource": {"service.name": "shop"},
            "odd": "NaN",
            "zoned": "2026-03-01T00:00:00.000000Z",
            "nothing": None,
        }
    ]


def test_csv_holds_no_formula(otr):
    result = otr("sql", "select name, -1 as \"@n\", '-1' as text from runs where steps = 0", "--format", "csv")
    assert list(csv.reader(io.StringIO(result.stdout))) == [["name", "'@n", "text"], [f"'{HOSTILE}", "-1", "'-1"]]


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out.parquet", lambda path: pq.read_table(path).to_pylist()),
        ("out.json", lambda path: json.loads(path.read_text())),
        ("out.JSONL", lambda path: [json.loads(line) for line in path.read_text().splitlines()]),
        ("out.csv", lambda path: list(csv.DictReader(path.read_text().splitlines()))),
    ],
)
def test_a_file_gets_the_format_of_its_suffix(otr, tmp_path, name, read):
    result = otr("sql", "select trace_id from runs order by 1;", "-o", str(tmp_path / name))
    assert (result.exit_code, result.stdout) == (0, "")
    assert read(tmp_path / name) == [{"trace_id": OLD}, {"trace_id": NEW}]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["sql", "from run"], "model_calls"),
        (["sql", "select from where"], "model_calls"),
        (["sql", "select name::int from runs where steps = 2"], "Could not convert"),
        (["sql", "from runs", "--format", "parquet"], "-o FILE"),
        (["sql", "from runs", "-o", "/dev/null/out.csv"], "Cannot write"),
        (["sql", "from runs", "-o", "/dev/null/out.parquet"], "Cannot write"),
        (["ls", "--where", "nope"], "nope"),
    ],
)
def test_bad_input_gets_two_lines_at_most(otr, arguments, expected):
    result = otr(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert expected in result.stderr
    assert len(result.stderr.splitlines()) <= 2


@pytest.mark.parametrize(
    ("form", "read"),
    [
        ("table", lambda text: [int(line.split()[0]) for line in text.splitlines()[2:]]),
        ("json", lambda text: [row["n"] for row in json.loads(text)]),
        ("jsonl", lambda text: [json.loads(line)["n"] for line in text.splitlines()]),
        ("csv", lambda text: [int(row["n"]) for row in csv.DictReader(text.splitlines())]),
    ],
)
@pytest.mark.parametrize("count", [0, 2500])
def test_every_row_comes_once_and_in_order(otr, form, read, count):
    result = otr("sql", f"select range as n, 'x' from range({count}) order by n desc", "--format", form)
    assert read(result.stdout) == list(reversed(range(count)))


def test_an_endless_result_streams_until_its_reader_leaves(tmp_path):
    command = [sys.executable, "-m", "otel_agent_replay", "sql", "from range(1000000000000)", "--store", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert [process.stdout.readline() for _ in range(3)] == [b"range\n", b"0\n", b"1\n"]
            process.stdout.close()
            process.wait(timeout=60)
        finally:
            process.kill()
        assert process.stderr.read() == b""


def test_csv_cannot_steer_a_terminal(otr):
    screen, terminal = pty.openpty()
    otr("sql", "select name from runs where steps = 0", "--format", "csv", "-o", os.ttyname(terminal))
    os.write(terminal, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(screen, 1000)
    os.close(screen)
    os.close(terminal)
    assert shown.splitlines() == [b"name", b"\"'=cmd()\\x1b[2J", b'[bold]"', b"end"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_query_is_read_from_stdin(otr, encoding):
    saved = "-- A report\r\n\r\nSELECT 'é' AS a;\r\n\r\n".encode(encoding)
    assert otr("sql", input=saved).stdout == "a\né\n"


def test_a_query_in_another_encoding_is_refused(otr):
    assert "Save it as UTF-8" in otr("sql", input="select 'é'".encode("cp1252")).stderr


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_query_that_fails_late_leaves_the_old_file(otr, tmp_path, name):
    (tmp_path / name).write_text("old")
    late = "select if(range < 5000, '1', 'x')::int from range(6000)"
    assert otr("sql", late, "-o", str(tmp_path / name)).exit_code == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_ls_lists_the_newest_first(otr):
    assert [line[:32] for line in otr("ls").stdout.splitlines()[2:]] == [NEW, OLD]
    assert json.loads(otr("ls", "--json").stdout)[1] == {
        "cost_usd": None,
        "trace_id": OLD,
        "span_id": span_id(1),
        "name": "refund",
        "service": "shop",
        "started_at": "2026-03-01T12:00:01.000000Z",
        "status": "ok",
        "fidelity": "exact",
        "steps": 2,
    }


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--where", "status = 'error'"], [NEW]),
        (["--where", "true or false", "--since", "2026-03-01T13:00"], [NEW]),
        (["--until", "2026-03-01T14:00+01:00"], [OLD]),
        (["--since", "2026-03-02"], []),
        (["--since", "5000w"], [NEW, OLD]),
        (["--until", "5000w"], []),
    ],
)
def test_ls_filters(otr, options, expected):
    assert [run["trace_id"] for run in json.loads(otr("ls", "--json", *options).stdout)] == expected


def test_ls_refuses_what_is_not_a_time(otr):
    result = otr("ls", "--since", "lately")
    assert result.exit_code == 2
    assert "'lately' is not a time" in result.stderr


def test_ls_of_an_empty_store_says_how_to_fill_it(tmp_path):
    result = CliRunner().invoke(main, ["ls", "--store", str(tmp_path / "missing")])
    assert (result.exit_code, result.stdout, list(tmp_path.iterdir())) == (0, "", [])
    assert "otr run" in result.stderr

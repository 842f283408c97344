"""The clock is live behind the proxy. Today's date may stand where the recording has its own, and no other."""

import time
from datetime import datetime, timedelta, timezone

import pytest

from otel_agent_replay.bridge.proxy.clock import Period
from otel_agent_replay.bridge.proxy.dates import Dates, Edit
from otel_agent_replay.model.run import Run

THEN = datetime(2021, 9, 2, 9, 7, 3, 120000, timezone(timedelta(hours=2), "CEST"))
ZONE = timezone(timedelta(hours=-5), "EST")
# No moment has the same date in these two zones.
WEST, EAST = "AAT+12", "BBT-14"


def is_mapped(recorded, today, edits=()):
    then, now = Period(THEN.timestamp(), THEN.timestamp() + 5, 7200, "CEST"), time.time()
    dates = Dates(Run("0"), then, Period(now - 5, now, -18000, "EST"), lambda: edits, print)
    return dates.in_text(today, ["another call", recorded]) == recorded


@pytest.mark.parametrize(
    "form",
    [
        r"Today:\n%Y-%m-%d.",
        "%A, %B %-d, %Y at %-I:%M %p",
        "%a %b %e %H:%M:%S %Z %Y",
        "%a, %d %b %Y %H:%M:%S %z",
        "%Y-%m-%dT%H:%M:%S.%f%z",
        "the %-dth of %B",
        "%-m/%-d/%y or %d.%m.%Y in %B %Y",
        "log-%Y%m%d.txt",
        "order of 2021-09-02, due 2020-01-01, asked on %Y-%m-%d",
    ],
)
def test_a_spelling_of_today_is_mapped(form):
    assert is_mapped(THEN.strftime(form), datetime.now(ZONE).strftime(form))


def test_utc_and_the_epoch_are_mapped():
    now = time.time()
    assert is_mapped("2021-09-02T07:07:03Z", time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now)))
    assert is_mapped("at 1630566423120", f"at {int(now * 1000)}")
    assert not is_mapped("at 1630566423120", f"at {int(now)}")


@pytest.mark.parametrize(
    ("recorded", "form"),
    [
        ("2021-09-01", "%Y-%m-%d"),
        ("2021-09-02", "2021-09-03"),
        ("2021-09-02", "%Y/%m/%d"),
        ("2021-09-02", "%d-%m-%Y"),
        ("Thursday", "%a"),
        ("09:30", "%H:%M"),
        ("09:07 CEST", "%H:%M PST"),
        ("Hello on 2021-09-02", "Howdy on %Y-%m-%d"),
    ],
)
def test_another_date_or_format_is_not(recorded, form):
    assert not is_mapped(recorded, datetime.now(ZONE).strftime(form))


def test_a_date_that_an_edit_may_have_written_is_not():
    now = datetime.now(ZONE)
    texts = "September 02, 2021", f"{now:%B %d, %Y}"
    assert is_mapped(*texts, [Edit("agent.go", f"// Copyright {now:%Y}, since 2021-09-02")])
    assert not is_mapped(*texts, [Edit("agent.go", f'parse("{now:%Y-%m-%d}")')])
    assert not is_mapped(*texts, [Edit("agent.jar", None)])


def test_an_agent_that_tells_the_date_replays_and_forks_on_another_day(shell):
    shell.script_agent("""
        ask "Today is $(date '+%A, %B %-d, %Y'). It is due on $(cat due.txt)." >/dev/null
        ask "It is $(date -Iseconds)" >/dev/null
        echo "Done on $(date +%F)" | tee "notes-$(date +%F).txt"
    """)
    days = [f"{datetime.now(timezone(timedelta(hours=hours))):%F}" for hours in (-12, 14)]
    shell.write("due.txt", days[0])
    shell.env["TZ"] = WEST
    recorded = shell.record()

    shell.env["TZ"] = EAST
    replayed = shell.replay()
    assert (replayed.report["verdict"], replayed.stdout) == ("consistent", recorded.stdout)
    places = [(field["step"], field["path"]) for field in replayed.report["volatile"]]
    prompt = "body.messages[0].content"
    assert places == [(1, prompt), (2, prompt), (None, "stdout"), (None, f"notes-{days[0]}.txt")]

    shell.script()
    assert shell.replay_script().report["verdict"] == "consistent"

    shell.edit("agent.sh", "set -eu", "set -eu # An edit.")
    assert shell.replay().report["verdict"] == "consistent"
    assert shell.fork("--live-from", "2", "--base-url", f"{shell.provider.url}/v1").report["live_calls"] == 1
    shell.write("due.txt", days[1])
    assert "may be a constant in due.txt" in shell.replay(status=1).stderr

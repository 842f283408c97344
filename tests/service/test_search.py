"""What a search finds of a run that was really recorded."""

from otel_agent_replay.service import repository, search
from otel_agent_replay.service.context import Caller, Context

AGENT = """
    import otel_agent_replay as otr

    @otr.tool
    def look_up(order):
        raise KeyError("no such parcel")

    ask("Where is it?")
    request = urllib.request.Request(URL + "/nowhere", headers={"X-Request-Id": "req-4711"})
    try:
        urllib.request.urlopen(request)
    except OSError:
        print("gave", 'up "twice"', flush=True)
    try:
        look_up("A-1")
    except KeyError:
        raise RuntimeError("the courier is on strike") from None
"""


def test_a_search_finds_what_a_log_shows_and_none_of_our_keys(project):
    project.agent(AGENT)
    project.record(status=1)
    reader = repository.open_store(Context(Caller("python"), project.store, project.folder))
    [(trace_id, _)] = reader.find_runs("true")

    def steps_with(text):
        return list(search.find_text(reader, text, "true", thorough=True).steps.values())

    expected = {"where is IT": [1], "REQ-4711": [2], "such parcel": [3], "KeyError": [3], "on strike": [None]}
    expected |= {'gave up "twice"': [None]}
    expected |= {
        word: [] for word in ("role", "parts", "content", "assistant", "finish_reason", "stdout", "request-id")
    }
    assert {text: steps_with(text) for text in expected} == expected
    assert steps_with(trace_id[:4])
    assert trace_id in project.otr("ls", "--search", "req-4711", "--status", "error").stdout
    assert project.otr("ls", "--search", "req-4711", "--status", "ok", "--json").stdout.strip() == "[]"

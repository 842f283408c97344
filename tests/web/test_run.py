"""One run's page, the commands that it hands out, and two runs side by side."""

import base64
import html
import json
import re
import shlex
import shutil

import pytest

from tests.store.samples import query
from tests.support import captures
from tests.support.judge import PROGRAMS
from tests.web.recordings import MARKUP, PIXEL, listed, receive, visiting, words


def pane(client, trace_id, step=0, tab=""):
    return client.get(f"/runs/{trace_id}/pane", params={"step": step, "tab": tab})


def commands(response):
    return [
        html.unescape(re.sub("</?span>", "", markup))
        for markup in re.findall(r'class="command"><code><span>(otr.+?)</code>', response.text)
    ]


def fork(client, trace_id, step, result):
    return client.post(f"/runs/{trace_id}/fork?step={step}", content=result).json()


def draft(client, trace_id, step):
    return html.unescape(
        re.search(r"<textarea.*?>\n(.*)</textarea>", pane(client, trace_id, step, "replay").text, re.S)[1]
    )


def test_the_tree_has_each_step_at_its_depth(client, ids):
    page = client.get(f"/runs/{ids['refund'][:8].upper()}")

    levels = dict(re.findall(r'data-step="(\d+)".*?aria-level="(\d+)"', page.text))
    assert levels == {str(step): "2" if step in (3, 8, 9, 10) else "1" for step in range(13)}
    assert "12 steps, 2 effects" in words(page)


def test_a_step_says_where_its_input_came_from(client, ids):
    response = pane(client, ids["refund"], 10)

    assert 'body.order_id "A-1001" From the command line' in words(response)
    assert "from the model The model came up with it in step 6" in words(response)
    links = re.findall(r"\?step=(\d+)", response.text.partition('id="origins"')[2])
    assert links == ["1", "6", "6", "7", "6", "7"]
    assert f"{json.dumps(MARKUP[:40])[:-1]}" in words(pane(client, ids["awkward"], 3)).partition("came from")[2]


def test_a_model_step_marks_what_is_new_and_links_its_tool_calls(client, ids):
    response = pane(client, ids["refund"], 6)

    assert "5 messages, 3 new since step 1 2 earlier messages, unchanged" in words(response)
    assert "Version that answered gpt-4o-mini-2024-07-18" in words(response)
    assert re.findall(r'data-role="(\w+)" data-mark="new"', response.text) == ["assistant", "tool", "tool"]
    assert re.findall(r'href="\?step=(\d+)">step', response.text) == ["7", "1", "2", "4"]
    assert "State at this step messages 5" in words(response)


@pytest.mark.parametrize(
    ("run", "step", "expected"),
    [
        ("refund", 0, "Ready to replay"),
        ("fork", 0, "Replays as far as it was recorded"),
        ("imported", 0, "Replays as a transcript"),
        ("contentless", 0, "cannot be replayed"),
        ("awkward", 0, "A replay stops at step 6"),
        ("contentless", 1, "content was not captured"),
        ("awkward", 2, "1 document Document 1 score 0.5"),
        ("awkward", 5, "This step failed"),
        ("awkward", 6, "may or may not have happened"),
    ],
)
def test_what_a_pane_says(client, ids, run, step, expected):
    assert expected in words(pane(client, ids[run], step))


def test_links_lead_to_the_conversation_the_fork_and_its_parent(client, ids):
    def linked(name):
        return set(re.findall(r'href="/runs/(\w{32})"', pane(client, ids[name]).text)) - {ids[name]}

    assert linked("refund") == {ids["earlier"], ids["fork"]}
    assert linked("fork") == {ids["earlier"], ids["refund"]}


def test_markup_in_a_trace_is_escaped_in_every_view(client, ids):
    pages = [pane(client, ids["awkward"], step, tab) for step in range(7) for tab in ("", "replay", "raw")]
    pages += map(client.get, ("/", f"/runs/{ids['awkward']}", f"/compare?run={ids['awkward']}&run={ids['refund']}"))
    queries = ("/", "q"), ("/compare", "run"), ("/conversation", "id")
    pages += [client.get(path, params={name: MARKUP}) for path, name in queries]

    for page in pages:
        assert page.status_code == 200
        assert not re.search(r'<script>|<img src=x|id="injected"|href="javascript', page.text), page.url
    assert MARKUP in words(pages[3])


def test_an_inline_image_is_served_and_a_remote_one_is_only_linked(client, shop, ids):
    response = pane(client, ids["awkward"], 1)

    [source] = re.findall(r'<img src="([^"]+)"', response.text)
    image = client.get(html.unescape(source))
    assert (image.headers["content-type"], image.content) == ("image/png", base64.b64decode(PIXEL))
    assert f'href="{shop.provider.url}/random"' in response.text


def test_a_long_value_is_cut_and_can_be_opened_whole(client, ids):
    response = pane(client, ids["awkward"], 3)

    whole = client.get(html.unescape(re.search(r'class="more" href="([^"]+)"', response.text)[1]))
    assert "the end" not in response.text
    assert whole.headers["content-type"].startswith("text/plain")
    assert "word the end" in whole.text


def test_raw_bytes_are_those_that_were_sent(client, ids):
    sent = client.get(f"/runs/{ids['earlier']}/wire?step=1&side=request").content

    assert json.loads(sent)["messages"][1]["content"] == "Order B-7 arrived broken."
    assert f"content-length: {len(sent)}" in words(pane(client, ids["earlier"], 1, "raw"))


def test_the_replay_command_and_the_script_work(client, shop, ids, tmp_path):
    replay, breaking = commands(pane(client, ids["refund"], 3, "replay"))
    (script := tmp_path / "test_it.py").write_bytes(client.get(f"/runs/{ids['refund']}/script").content)

    assert shlex.split(breaking)[-3:] == ["--run-tool=lookup_order", "--break", "3"]
    assert "identical" in shop.run("sh", "-c", replay).stderr
    assert "identical" in shop.run("python", script).stderr


def test_an_edited_result_becomes_a_fork_that_gets_just_that_value(project, refunded):
    value = "it's $(touch made) `x` \x1b\n" + MARKUP
    with visiting(project.store) as client:
        edited = json.loads(draft(client, project.trace_id, 2)) | {"status": value}
        command = fork(client, project.trace_id, 2, json.dumps(edited))["command"]

    assert command.isprintable() and command.count("--set") == 1
    project.run("sh", "-c", command)
    forked = "select result from tool_calls join runs using (run_id) where index = 2 and forked_from is not null"
    assert [json.loads(result) for (result,) in query(project.store, forked)] == [edited]


def test_an_edit_that_makes_no_fork_is_explained(client, ids):
    assert "not JSON" in fork(client, ids["refund"], 2, "{")["problem"]
    assert "Change the result" in fork(client, ids["refund"], 2, draft(client, ids["refund"], 2))["problem"]
    assert fork(client, ids["refund"], 12, "No.")["command"].endswith("""--set '12.output="No."'""")


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/runs/" + "0" * 31 + "1", 404, "has the trace id"),
        ("/runs/nonsense", 404, "trace id"),
        ("/runs/{refund}?step=13", 404, "no step 13"),
        ("/runs/{refund}/value?step=1&at=[7]", 404, "no such value"),
        ("/runs/{refund}/wire?step=2&side=request", 404, "no such bytes"),
        ("/runs/{contentless}/script", 400, "No script can replay"),
        ("/compare?run={refund}&run=ffff0000", 404, "has the trace id"),
        ("/conversation?id=", 404, "No run belongs"),
        ("/elsewhere", 404, "Nothing is at this address"),
    ],
)
def test_a_wrong_address_is_explained(client, ids, path, status, cause):
    assert cause in words(client.get(path.format(**ids)), status)


def test_a_trace_of_several_runs_lists_them(project):
    project.agent("""
        import otel_agent_replay as otr
        from opentelemetry.sdk.trace import TracerProvider

        otr.instrument()
        answer = otr.agent(lambda question: ask(question))
        with TracerProvider().get_tracer("batch").start_as_current_span("batch"):
            answer("The first question"), answer("The second question")
    """)
    project.run("python", "agent.py")
    [trace_id] = {run["trace_id"] for run in project.runs()}
    with visiting(project.store) as client:
        both = client.get(f"/runs/{trace_id}", follow_redirects=True)
        newer, older = map(client.get, re.findall(r'class="name clip" href="([^"]+)"', both.text))

    assert "The second question" in words(newer) and "The first question" in words(older)
    assert "--span-id" in newer.text


@pytest.mark.slow
def test_a_result_names_its_tool_though_the_tool_was_no_step(project):
    project.agent("""
        call = {"id": "call_1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
        result = {"role": "tool", "tool_call_id": "call_1", "content": "7"}
        messages = [{"role": "assistant", "tool_calls": [call]}, result]
        fetch("/v1/chat/completions", {"model": "gpt-4o-mini", "messages": messages})
    """)
    trace_id = project.record().stderr.split()[-1]
    with visiting(project.store) as client:
        assert "tool look_up 7" in words(pane(client, trace_id, 1))


@pytest.mark.slow
def test_a_graphs_checkpoints_are_routine_and_no_effects(project):
    project.record(command=("python", PROGRAMS / "agents" / "langgraph_agent.py"))
    with visiting(project.store) as client:
        page = client.get(f"/runs/{listed(client.get('/'))[0]}")

    rows = re.findall(r'role="treeitem"([^>]*)>.*?<b class="clip">(.*?)</b>', page.text, re.S)
    assert {name for marks, name in rows if "data-routine hidden" in marks} == {
        f"{operation} checkpoint" for operation in ("LOAD", "SAVE", "WRITE")
    }
    assert "steps, 1 effect " in words(page)


def test_a_command_links_to_the_agents_that_it_ran(project):
    project.agent("""
        import otel_agent_replay as otr

        @otr.agent
        def clerk():
            return ask("Look it up")

        clerk(), ask("Sum it up")
    """)
    project.record()
    runs = {run["name"]: run["trace_id"] for run in project.runs()}
    with visiting(project.store) as client:
        overview = pane(client, runs["agent.py"])

    assert f'href="/runs/{runs["clerk"]}' in overview.text


def test_an_erased_run_leaves_the_pages(shop, ids, tmp_path):
    with visiting(store_path := shutil.copytree(shop.store, tmp_path / "store")) as client:
        assert listed(client.get("/?q=B-7")) == [ids["earlier"]] and words(client.get(f"/runs/{ids['earlier']}"))
        shop.otr("erase", "--trace-id", ids["earlier"], "--reason", "asked to", "--yes", "--store", store_path)

        assert pane(client, ids["earlier"]).status_code == client.get(f"/runs/{ids['earlier']}").status_code == 404
        assert listed(client.get("/?q=B-7")) == []


def test_a_changed_message_shows_its_changed_words_however_long_it_is(project):
    project.agent("for end in ('Be kind.', 'Be curt.'): ask('Read this. ' * 5000 + end)")
    trace_id = project.record().stderr.split()[-1]
    with visiting(project.store) as client:
        assert re.findall("<mark>(.*?)</mark>", pane(client, trace_id, 2).text) == ["kind", "curt"]


def test_a_comparison_opens_at_the_first_difference(client, ids):
    page = client.get(f"/compare?run={ids['refund']}&run={ids['fork']}")

    first = re.search(r'id="first">(.*?)</section>', page.text, re.S)[1]
    assert re.findall(r"\?step=(\d+)", first) == ["2", "2"]
    assert re.findall("<mark>(.*?)</mark>", first)[1:] == ["lost"]
    assert "A fork that stopped has no conclusion undecided" in words(page)
    assert re.search(r"The fork got no further stopped body\.messages\[3\]\.content .* lost", words(page))
    assert "Nothing differs identical" in words(client.get(f"/compare?run={ids['refund']}&run={ids['refund']}"))


@pytest.mark.slow
def test_every_view_of_every_capture_renders(tmp_path):
    troubles = [f"troubles/{path.name}" for path in (captures.FOLDER / "troubles").iterdir()]
    for name in (*captures.NAMES, *troubles):
        receive(tmp_path, name)
    runs = query(tmp_path, "select trace_id || ':' || span_id, steps from runs")
    assert len(runs) >= len(captures.NAMES)
    with visiting(tmp_path) as client:
        for run_id, steps in runs:
            assert words(client.get(f"/runs/{run_id}"))
            assert words(client.get("/compare", params={"run": [run_id, runs[0][0]]}))
            for step in range(min(steps, 8) + 1):
                assert all(words(pane(client, run_id, step, tab)) for tab in ("", "replay", "raw"))


def test_a_command_in_a_message_is_marked_up(client):
    assert "<code>otr ls</code> lists the runs" in client.get(f"/runs/{'e' * 32}").text

"""A Node agent's HTTP requests."""

import pytest

WITH_PACKAGES = "undici.mjs", "libraries.mjs"


@pytest.mark.slow
@pytest.mark.parametrize(
    "program",
    ["fetch.mjs", "node_http.mjs", *(pytest.param(name, marks=pytest.mark.node_packages) for name in WITH_PACKAGES)],
)
def test_a_client_behaves_alike_alone_recorded_and_replayed(node, server_log, program):
    if program in WITH_PACKAGES:
        node.link_packages()
    alone = node.run("node", program).stdout
    earlier = len(server_log())

    assert node.round_trip(command=("node", program)).stdout == alone

    requests = server_log()[earlier:]
    assert len(requests) == earlier
    spans = {f"00-{row['trace_id']}-{row['span_id']}-01" for row in node.sql("SELECT trace_id, span_id FROM steps")}
    for request in requests:
        [traceparent] = request["traceparents"]
        assert traceparent in ({"mine"} if request["path"] == "/own" else spans)


def test_compressed_answers_keep_their_order_and_an_exit_may_leave_requests_open(node, server_log):
    node.agent("""
        const { PLAIN } = process.env;
        fetch(`${PLAIN}/silent`);
        await fetch(`${PLAIN}/endless`);
        await Promise.all([...Array(12).keys()].map(async (number) => {
          for (const path of ["/jitter", "/echo"]) console.log(number, await (await fetch(PLAIN + path)).text());
        }));
        process.exit();
    """)

    assert "26 of 26 steps matched" in node.round_trip().stderr


@pytest.mark.slow
def test_reading_more_of_a_stream_diverges(node, server_log):
    node.agent("for await (const chunk of (await fetch(`${process.env.PLAIN}/endless`)).body) break;")
    node.record()
    node.edit("agent.mjs", "break;", "continue;")

    assert "read more of step 1" in node.replay(status=1).stderr


@pytest.mark.slow
def test_effects_keep_their_order_though_their_responses_are_unread(node, server_log):
    first, second = (f'await fetch(`${{process.env.PLAIN}}/endless?{name}`, {{ method: "POST" }});' for name in "ab")
    node.agent(f"{first} {second} process.exit();")
    node.record()
    node.agent(f"{second} {first} process.exit();")

    assert node.replay(status=1).report["verdict"] == "diverged"


def test_a_request_of_node_http_is_redacted_and_compared(node):
    node.env["API_KEY"] = key = "made-up-4f9a1c77b2e05d38"
    node.agent("""
        import http from "node:http";
        const options = { method: "POST", headers: { Authorization: `Bearer ${process.env.API_KEY}` } };
        http.request(`${URL_BASE}/refunds`, options, (response) => response.resume()).end('{"amount": 5}');
    """)
    node.record()
    node.edit("agent.mjs", '"amount": 5', '"amount": 50')

    assert key not in node.script()
    assert "amount" in node.replay(status=1).stderr


def test_an_upload_that_waits_for_its_answer_works_and_is_named(node, server_log):
    node.agent("""
        import http from "node:http";
        const request = http.request(`${process.env.PLAIN}/duplex`, { method: "POST" }, (response) => {
          response.pipe(process.stdout);
          request.end("second");
        });
        request.write("first");
    """)

    recorded = node.record()

    assert recorded.stdout == "firstsecond"
    assert "answered before all of it was sent" in recorded.stderr
    assert node.runs()[0]["fidelity"] == "missing"

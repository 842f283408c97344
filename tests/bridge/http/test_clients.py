"""A Node agent's HTTP requests."""

import pytest


@pytest.mark.slow
@pytest.mark.parametrize(
    "program", ["fetch.mjs", "node_http.mjs", pytest.param("undici.mjs", marks=pytest.mark.node_packages)]
)
def test_a_client_behaves_alike_alone_recorded_and_replayed(node, server_log, program):
    if program == "undici.mjs":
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

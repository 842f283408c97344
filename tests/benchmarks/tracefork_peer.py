"""tracefork's blame on the planted faults, with its default settings. This runs in tracefork's own environment.

Its command replaces a step's answer with a fixed text, and sends the rest of the run to Anthropic. So its library is
used instead: the replacement is a new answer of the local model, as in `otr blame`, and every request goes there.
"""

import json

import anthropic
import httpx2
from tracefork.blame import BlameEngine, StringMatchOracle
from tracefork.tape import Tape
from tracefork.transport import TraceforkTransport

from tests.support import faults


class LocalTransport(httpx2.HTTPTransport):
    """Sends every request to the local model, since tracefork makes its own clients."""

    def __init__(self, model):
        super().__init__(verify=False)
        self._url = model.url

    def post(self, body):
        return self.handle_request(httpx2.Request("POST", self._url, content=body)).read()

    def handle_request(self, request):
        return super().handle_request(httpx2.Request("POST", self._url + "/v1/messages", content=request.read()))


def rank(fault, seed):
    with faults.serve(fault, seed) as model:
        local, tape = LocalTransport(model), Tape(agent_name="agent")
        recorder = httpx2.Client(transport=TraceforkTransport("record", tape, local))
        model.is_unlucky = True
        faults.converse(anthropic.Anthropic(api_key="dummy", base_url=model.url, http_client=recorder), fault.steps)
        model.is_unlucky, model.calls = False, 0
        report = BlameEngine.rank(
            tape,
            lambda client: faults.converse(client, fault.steps),
            StringMatchOracle(success_re="total is right", failure_re="total is wrong"),
            perturb_factory=lambda position: (local.post(tape.exchange(position)[0]), local),
            budget_usd=1000,
        )
    assert not any(result.undefined for result in report.results)
    responsible = [position + 1 for position in report.responsible_set]
    top = report.top().step_index + 1 if responsible else None
    return {"top": top, "last responsible": max(responsible, default=None), "calls": model.calls}


def rank_all():
    every_fault = [*faults.PLANTED, *faults.WITHOUT_ONE_CAUSE.values()]
    print(json.dumps([rank(fault, seed) for seed, fault in enumerate(every_fault)]))

"""The shop and the model of the incident walkthrough. The model sometimes refunds the price, not what was paid."""

import itertools
import json
import uuid

from tests.support.json_server import JsonServer

ORDER = {"order_id": "A-1001", "item": "kettle", "price": 49.99, "coupon": "TEN", "paid": 39.99, "status": "delivered"}
POLICY = {"text": "Damaged goods are refunded in full within 30 days."}
# The model slips in its first refund, and then once in so many.
SLIP_PERIOD = 12


class CouponShop(JsonServer):
    def __init__(self):
        super().__init__()
        self.refunds = []
        self._decisions = itertools.count()

    def respond(self, path, request):
        if request is None:
            return ORDER if path.startswith("/orders/") else POLICY
        if path == "/refunds":
            self.refunds.append(request["amount"])
            return {"refund_id": f"re_{uuid.uuid4().hex[:8]}", **request}
        message = self.answer(request["messages"])
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        usage = {"prompt_tokens": 40 * len(request["messages"]), "completion_tokens": 20}
        return {"object": "chat.completion", "model": request["model"], "choices": [choice], "usage": usage}

    def answer(self, messages):
        results = [json.loads(message["content"]) for message in messages if message["role"] == "tool"]
        match results:
            case []:
                return _tool_call("lookup_order", order_id=ORDER["order_id"])
            case [_]:
                return _tool_call("get_policy", topic="damaged")
            case [order, _]:
                amount = order["paid"] if next(self._decisions) % SLIP_PERIOD else order["price"]
                return _tool_call("issue_refund", order_id=order["order_id"], amount=amount)
        return {"role": "assistant", "content": "I am sorry about the kettle. Your refund is on its way."}


def _tool_call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{uuid.uuid4().hex[:8]}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def running():
    return CouponShop().running()

import json
import logging
from decimal import Decimal

import anthropic
from django.conf import settings
from django.core.exceptions import ObjectDoesNotExist
from django.core.serializers.json import DjangoJSONEncoder
from django.utils import timezone

from .payments import payments
from .policies import policy_text

logger = logging.getLogger(__name__)
client = anthropic.Anthropic(timeout=60)

VOICE = "You work for Fernhill Outfitters. Write plain British English."
MAX_ROUNDS = 6


def tool(name, description, **types):
    properties = {field: {"type": kind} for field, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(types)}
    return {"name": name, "description": description, "input_schema": schema}


TOOLS = [
    tool("lookup_order", "Look up one of the customer's orders.", order_id="string"),
    tool("get_policy", "Read the shop's policy on a topic.", topic="string"),
    tool("issue_refund", "Pay money back for an order.", order_id="string", amount="number"),
]


class Toolbox:
    def __init__(self, customer):
        self.customer = customer

    def lookup_order(self, order_id):
        return self.customer.orders.values("number", "total", "status").get(number=order_id)

    def get_policy(self, topic):
        return policy_text(topic)

    def issue_refund(self, order_id, amount):
        order = self.customer.orders.get(number=order_id)
        receipt = payments.refund(order, min(Decimal(str(amount)), order.total))
        order.status = "refunded"
        order.save(update_fields=["status"])
        return receipt

    def run(self, call):
        logger.info("tool %s for customer %s", call.name, self.customer.pk)
        result = {"type": "tool_result", "tool_use_id": call.id}
        try:
            return {**result, "content": json.dumps(getattr(self, call.name)(**call.input), cls=DjangoJSONEncoder)}
        except ObjectDoesNotExist as error:
            return {**result, "content": str(error), "is_error": True}


def options(task):
    system = f"{VOICE} Today is {timezone.localdate():%A %d %B %Y}.\n\n{task}"
    return {"model": settings.ASSISTANT_MODEL, "max_tokens": 1024, "system": system}


def text_of(message):
    return "".join(block.text for block in message.content if block.type == "text")


def complete(task, text):
    return text_of(client.messages.create(**options(task), messages=[{"role": "user", "content": text}]))


def take_turn(customer, messages, reply):
    """Add the reply and its tools' results to the messages. Returns whether the model must be asked again."""
    messages.append({"role": "assistant", "content": [block.model_dump(exclude_none=True) for block in reply.content]})
    results = [Toolbox(customer).run(block) for block in reply.content if block.type == "tool_use"]
    if results:
        messages.append({"role": "user", "content": results})
    return bool(results)


def helping(customer):
    return {**options(f"Help {customer.get_full_name()} with a return."), "tools": TOOLS}


def respond(customer, messages):
    for _ in range(MAX_ROUNDS):
        reply = client.messages.create(**helping(customer), messages=messages)
        if not take_turn(customer, messages, reply):
            return text_of(reply)
    return "A colleague will get back to you."


def respond_in_pieces(customer, messages):
    for _ in range(MAX_ROUNDS):
        with client.messages.stream(**helping(customer), messages=messages) as stream:
            yield from stream.text_stream
            reply = stream.get_final_message()
        if not take_turn(customer, messages, reply):
            return

import json

import requests
import structlog
from openai import OpenAI
from pydantic import BaseModel, ValidationError

from ticket_worker.tools import Shop

log = structlog.get_logger()
FIELDS = {"lookup_order": "order_id", "get_policy": "topic", "issue_refund": "amount"}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": {field: {}}}}}
    for name, field in FIELDS.items()
]


class Job(BaseModel):
    id: int
    text: str


class Handler:
    def __init__(self, settings):
        self.limit, self.shop = settings.refund_limit, Shop(settings.shop_url)
        self.llm = OpenAI(base_url=f"{settings.shop_url}/v1", api_key=settings.api_key.get_secret_value())

    def handle(self, job: Job) -> str:
        messages = [{"role": "user", "content": f"{job.text} Refund at most {self.limit}."}]
        while True:
            reply = self.llm.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=TOOLS)
            messages.append(message := reply.choices[0].message)
            if not message.tool_calls:
                return message.content
            for call in message.tool_calls:
                log.info("tool", name=call.function.name)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": self.call(call.function)})

    def call(self, function):
        try:
            return getattr(self.shop, function.name)(**json.loads(function.arguments)).model_dump_json()
        except requests.HTTPError as error:
            log.exception("the shop refused")
            return f"{error.response.status_code} from {error.request.url}: {error.response.json()}"
        except ValidationError as error:
            return f"{error.error_count()} problems: {error.errors(include_url=False)} {error}"

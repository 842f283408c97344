"""smolagents: a managed agent, a tool that is a class, a failure, and the log that it prints by default."""

import os
import secrets
from pathlib import Path

from smolagents import EMPTY_PROMPT_TEMPLATES, OpenAIModel, Tool, ToolCallingAgent

model = OpenAIModel("gpt-4o-mini", api_base=os.environ["PROVIDER_URL"] + "/v1", api_key="dummy")
prompts = {**EMPTY_PROMPT_TEMPLATES, "managed_agent": {"task": "{{task}}", "report": "{{final_answer}}"}}


class Refund(Tool):
    name, description, output_type = "issue_refund", "Refund an order.", "string"
    inputs = {"order_id": {"type": "string", "description": "The order."}}  # noqa: RUF012

    def forward(self, order_id):
        Path("issue_refund.ran").touch()
        raise LookupError(secrets.token_hex(4))


clerk = ToolCallingAgent([], model, prompts, name="clerk", description="Knows the policy.")
lead = ToolCallingAgent([Refund()], model, prompts, name="lead", managed_agents=[clerk], max_steps=4)
print(list(lead.run("Order A-1 is broken.", stream=True))[-1].output)

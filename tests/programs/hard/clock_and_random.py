"""The time, ids and random draws reach the prompt, and pydantic still knows a datetime."""

import os
import random
import time
import uuid
from datetime import UTC, date, datetime

from openai import OpenAI
from pydantic import BaseModel, Field

URL = os.environ["PROVIDER_URL"]
client = OpenAI(base_url=f"{URL}/v1", api_key="dummy")


def ask(prompt):
    messages = [{"role": "user", "content": prompt}]
    return client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message.content


class Ticket(BaseModel):
    opened: datetime
    number: uuid.UUID = Field(default_factory=uuid.uuid4)


ticket = Ticket(opened=datetime.now(UTC))
tones = ["warm", "brief", "formal", "plain"]
random.shuffle(tones)
prompt = (
    f"{date.today()} {datetime.now()} {time.time()} {uuid.uuid4()} {random.Random().random()} {tones} {ticket.opened}"
)
print(prompt, ask(prompt))

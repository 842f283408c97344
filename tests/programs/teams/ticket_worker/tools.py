from datetime import UTC, datetime
from decimal import Decimal
from enum import StrEnum

import requests
from pydantic import BaseModel, Field


class Status(StrEnum):
    RETURNED = "returned"


class Order(BaseModel):
    order_id: str
    status: Status
    total: Decimal
    fetched_at: datetime = Field(default_factory=lambda: datetime.now(UTC))


class Shop:
    def __init__(self, url):
        self.url, self.http = url, requests.Session()

    def lookup_order(self, order_id: str) -> Order:
        return Order.model_validate(self.http.get(f"{self.url}/orders/{order_id}", timeout=30).json())

    def get_policy(self, topic: str) -> str:
        response = self.http.get(f"{self.url}/policies/{topic}", timeout=30)
        response.raise_for_status()
        return response.text

    def issue_refund(self, amount: float) -> Order:
        return Order.model_validate(self.http.post(f"{self.url}/refunds", json={"amount": amount}, timeout=30).json())

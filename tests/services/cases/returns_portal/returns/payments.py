import threading
import time
import uuid

import requests
from django.conf import settings


class Payments:
    def __init__(self):
        self.session = requests.Session()
        self.lock = threading.Lock()
        self.token, self.expires_at = None, 0

    def access_token(self):
        with self.lock:
            if time.time() > self.expires_at - 60:
                response = self.session.post(
                    settings.PAYMENTS_TOKEN_URL,
                    data={"grant_type": "client_credentials", "scope": "refunds:write"},
                    auth=(settings.PAYMENTS_CLIENT_ID, settings.PAYMENTS_CLIENT_SECRET),
                    timeout=10,
                )
                response.raise_for_status()
                grant = response.json()
                self.token, self.expires_at = grant["access_token"], time.time() + grant["expires_in"]
            return self.token

    def refund(self, order, amount):
        response = self.session.post(
            f"{settings.PAYMENTS_URL}/refunds",
            json={"order": order.number, "amount": str(amount), "currency": "GBP"},
            headers={"Authorization": f"Bearer {self.access_token()}", "Idempotency-Key": str(uuid.uuid4())},
            timeout=30,
        )
        response.raise_for_status()
        return response.json()


payments = Payments()

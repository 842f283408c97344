"""How the tests start and exercise the returns portal. It is no part of the service."""

import hmac
import json
import re
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from http.cookies import SimpleCookie
from urllib.parse import urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

PROCESSES = ["gunicorn --bind 127.0.0.1:{port}", "celery --app portal worker --concurrency 2 --loglevel INFO"]
SECRETS = {
    name: secrets.token_hex(20)
    for name in ("DJANGO_SECRET_KEY", "ANTHROPIC_API_KEY", "PAYMENTS_CLIENT_SECRET", "CARRIER_WEBHOOK_SECRET")
}
CREDENTIALS = {"a customer's password": secrets.token_urlsafe(12), "the access token": secrets.token_urlsafe(32)}
TOKEN_SECONDS = 20
EDIT = "returns/assistant.py", "Write plain British English.", "Write warmly, and sign off as Fern."
UNITS = [
    "visitor's question",
    "turn 1",
    "turn 2",
    "turn 3",
    "event stream",
    "concurrent 1",
    "concurrent 2",
    "thread after the response",
    "first bearer token",
    "bearer token, cached keys",
    "signed webhook",
    "form that queues a job",
    "job",
    "job queued by a job",
    "job queued by a webhook",
]
SEED = """
from django.contrib.auth.models import User
from returns.models import Policy

Policy.objects.create(topic="refunds", text="We refund faulty goods within 30 days.")
Policy.objects.create(topic="delivery", text="Parcels arrive within five working days.")
for hundreds, (first, last) in enumerate([("Ines", "Duarte"), ("Tomasz", "Wójcik"), ("Mei", "Tanaka")], 1):
    user = User.objects.create_user(first.lower(), password=PASSWORD, first_name=first, last_name=last)
    for n in range(1, 7):
        user.orders.create(number=f"A-{hundreds}0{n}", total=f"{100 + n}.50")
"""

signing_key = rsa.generate_private_key(65537, 2048)
issuer = None


def environment(database_url, redis_url, provider_url):
    global issuer
    issuer = f"{provider_url}/given/identity"
    return {
        "ALLOWED_HOSTS": "127.0.0.1",
        "ANTHROPIC_BASE_URL": f"{provider_url}/jitter",
        "DATABASE_URL": database_url,
        "OIDC_ISSUER": issuer,
        "PAYMENTS_CLIENT_ID": "returns-portal",
        "PAYMENTS_TOKEN_URL": f"{provider_url}/given/payments/oauth/token",
        "PAYMENTS_URL": provider_url,
        "REDIS_URL": redis_url,
        "SESSION_SECONDS": str(TOKEN_SECONDS),
        "WEBHOOK_TOLERANCE_SECONDS": str(TOKEN_SECONDS),
    }


def prepare(server):
    public_key = jwt.algorithms.RSAAlgorithm.to_jwk(signing_key.public_key(), as_dict=True)
    server.provider.give("identity", {"keys": [{**public_key, "kid": "main", "use": "sig", "alg": "RS256"}]})
    grant = {"access_token": CREDENTIALS["the access token"], "token_type": "Bearer", "expires_in": 3600}
    server.provider.give("payments", grant)
    server.run("python", "manage.py", "migrate")
    seed = SEED.replace("PASSWORD", repr(CREDENTIALS["a customer's password"]))
    server.run("python", "manage.py", "shell", "--command", seed)


class Client:
    """One connection, with a browser's cookies."""

    def __init__(self, port):
        self.connection = HTTPConnection("127.0.0.1", port, timeout=60)
        self.cookies, self.form_token = SimpleCookie(), None

    def close(self):
        self.connection.close()

    def request(self, path, body=None, headers=(), expect=200):
        cookies = "; ".join(f"{name}={cookie.coded_value}" for name, cookie in self.cookies.items() if cookie.value)
        headers = dict(headers) | ({"Cookie": cookies} if cookies else {})
        self.connection.request("GET" if body is None else "POST", path, body, headers)
        response = self.connection.getresponse()
        text = response.read().decode()
        assert response.status == expect, f"{path} gave {response.status}: {text}"
        for cookie in response.headers.get_all("Set-Cookie", []):
            self.cookies.load(cookie)
        if session := self.cookies.get("sessionid"):
            CREDENTIALS[f"session signature {len(CREDENTIALS)}"] = session.value.rpartition(":")[2]
        if field := re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', text):
            self.form_token = field[1]
        return self.request(response.headers["Location"]) if expect == 302 else text

    def submit(self, path, expect=200, **fields):
        body = urlencode({"csrfmiddlewaretoken": self.form_token, **fields})
        return self.request(path, body, {"Content-Type": "application/x-www-form-urlencoded"}, expect)

    def fetch(self, path, expect=200, **body):
        headers = {"Content-Type": "application/json", "X-CSRFToken": self.cookies["csrftoken"].value}
        return self.request(path, json.dumps(body), headers, expect)

    def sign_in(self, name):
        self.request("/login/")
        assert "Hello" in self.submit("/login/", 302, username=name, password=CREDENTIALS["a customer's password"])

    def wait_for(self, path, text):
        deadline = time.monotonic() + 90
        while text not in self.request(path):
            assert time.monotonic() < deadline, f"{path} never showed {text}"
            time.sleep(0.3)

    def assist(self, customer, message, expect=200, lifetime=TOKEN_SECONDS):
        now = int(time.time())
        claims = {"iss": issuer, "aud": "returns-api", "sub": customer, "scope": "openid returns:write"}
        token = jwt.encode({**claims, "iat": now, "exp": now + lifetime}, signing_key, "RS256", {"kid": "main"})
        CREDENTIALS[f"token signature {len(CREDENTIALS)}"] = token.rpartition(".")[2]
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}"}
        return self.request("/api/v1/assist/", json.dumps({"message": message}), headers, expect)

    def webhook(self, event, expect=200, key=SECRETS["CARRIER_WEBHOOK_SECRET"]):
        body, now = json.dumps(event), int(time.time())
        signature = hmac.digest(key.encode(), f"{now}.{body}".encode(), "sha256").hex()
        headers = {"Content-Type": "application/json", "Carrier-Signature": f"t={now},v1={signature}"}
        return self.request("/webhooks/carrier/", body, headers, expect)


def chat(customer, message):
    """Returns how many messages the chat now has."""
    reply = json.loads(customer.fetch("/chat/", message=message))
    assert "Refund" in reply["answer"]
    return reply["messages"]


def use_the_chat(connect, marker):
    ines, tomasz, mei = connect(), connect(), connect()
    ines.sign_in("ines")
    ines.request("/chat/", "{}", {"Content-Type": "application/json"}, expect=403)
    ines.request("/help/refunds/")
    assert chat(ines, f"Order A-101 has a torn seam. {marker['turn 1']}") == 6
    ines.request("/orders/")
    assert chat(ines, f"How long will the money take? {marker['turn 2']}") == 8
    tomasz.sign_in("tomasz")
    ines.request("/help/delivery/")
    assert chat(ines, f"Order A-102 leaks as well. {marker['turn 3']}") == 14

    assert "Refund" in tomasz.fetch("/chat/stream/", message=f"Order A-201 is too big. {marker['event stream']}")
    mei.sign_in("mei")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(chat, tomasz, f"Order A-202 has no laces. {marker['concurrent 1']}")
        second = pool.submit(chat, mei, f"Order A-301 is faded. {marker['concurrent 2']}")
    assert (first.result(), second.result()) == (12, 6)

    ines.fetch("/chat/end/", 204, comment=f"Thank you. {marker['thread after the response']}")
    ines.wait_for("/orders/", 'class="summary"')


def traffic(port, marker):
    with ExitStack() as stack:

        def connect():
            return stack.enter_context(closing(Client(port)))

        visitor = connect()
        visitor.request("/help/refunds/")
        visitor.request("/help/careers/", expect=404)
        question = "Can I return a tent? " + marker["visitor's question"]
        assert 'id="answer"' in visitor.submit("/help/refunds/", question=question)

        use_the_chat(connect, marker)

        app = connect()
        assert "Refund" in app.assist("mei", f"Order A-302 came without poles. {marker['first bearer token']}")
        app.assist("mei", "Hello?", expect=401, lifetime=-60)
        assert "Refund" in app.assist("ines", f"Order A-103 is damp. {marker['bearer token, cached keys']}")

        carrier = connect()
        delay = {
            "id": "evt_1",
            "type": "parcel.delayed",
            "order": "A-203",
            "detail": f"Snow. {marker['signed webhook']}",
        }
        carrier.webhook(delay, expect=400, key="another key")
        assert "ok" in carrier.webhook(delay)
        assert "duplicate" in carrier.webhook(delay)

        tomasz = connect()
        tomasz.sign_in("tomasz")
        form = {
            "title": f"Broken zip {marker['form that queues a job']}",
            "description": f"It split on the first day. {marker['job']}",
            "contact_note": f"By post, please. {marker['job queued by a job']}",
        }
        assert "We have your claim" in tomasz.submit("/claims/", 302, order="A-204", **form)
        tomasz.wait_for("/claims/1/", 'id="letter"')
        detail = f"Last seen in Leeds. {marker['job queued by a webhook']}"
        carrier.webhook({"id": "evt_2", "type": "parcel.lost", "order": "A-205", "detail": detail})
        tomasz.wait_for("/claims/2/", 'id="assessment"')
        assert tomasz.request("/orders/").count("refunded") == 4

"""A request to a Node service replays without the keys that authenticated it."""

import base64
import hmac
import json
import time
import urllib.request

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from tests.bridge.test_files import commit
from tests.end_to_end.test_services import serving

pytestmark = [pytest.mark.slow, pytest.mark.node_packages]

SECRET = "q7Lw2ZxR9vKb4TnY8mHc3JdF6sPa1GuE"
SERVICE = """
    import crypto from "node:crypto";
    import { createServer } from "node:http";
    import { text } from "node:stream/consumers";
    import { sign, unsign } from "cookie-signature";
    import { jwtVerify } from "jose";
    import jwk from "./key.mjs";
    const { SIGNING_SECRET, PORT } = process.env;
    const publicKey = crypto.createPublicKey({ key: jwk, format: "jwk" });

    async function authenticate({ headers }, body) {
      const expected = crypto.createHmac("sha256", SIGNING_SECRET).update(body).digest("hex");
      if (!crypto.timingSafeEqual(Buffer.from(expected), Buffer.from(headers["x-hub-signature"]))) return null;
      const signature = Buffer.from(headers["x-signature-ed25519"], "hex");
      if (!crypto.verify(null, Buffer.from(body), publicKey, signature)) return null;
      const { payload } = await jwtVerify(headers.authorization.slice(7), Buffer.from(SIGNING_SECRET));
      return unsign(headers.cookie.slice("session=".length), SIGNING_SECRET) && payload.sub;
    }
    createServer(async (request, response) => {
      const user = await authenticate(request, await text(request)).catch(() => null);
      if (!user) return response.writeHead(401).end();
      response.setHeader("Set-Cookie", `session=${sign("renewed", SIGNING_SECRET)}`).end(await ask(`Greet ${user}`));
    }).listen(PORT, "127.0.0.1");
"""


def encoded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def mac(content):
    return hmac.digest(SECRET.encode(), content.encode(), "sha256")


def test_a_webhook_a_token_a_cookie_and_a_public_key(node):
    key, body = ed25519.Ed25519PrivateKey.generate(), '{"text": "Hello"}'
    public = key.public_key().public_bytes(serialization.Encoding.Raw, serialization.PublicFormat.Raw)
    node.write("key.mjs", f"export default {json.dumps({'kty': 'OKP', 'crv': 'Ed25519', 'x': encoded(public)})};")
    node.agent(SERVICE)
    node.link_packages()
    commit(node, "agent.mjs", "key.mjs")
    claims = {"alg": "HS256"}, {"sub": "Ann", "exp": int(time.time()) + 60}
    token = ".".join(encoded(json.dumps(part).encode()) for part in claims)
    signatures = mac(body).hex(), key.sign(body.encode()).hex(), encoded(mac(token))
    cookie, renewed = (base64.b64encode(mac(name)).decode().rstrip("=") for name in ("visitor", "renewed"))
    headers = {"X-Hub-Signature": signatures[0], "X-Signature-Ed25519": signatures[1]}
    headers |= {"Authorization": f"Bearer {token}.{signatures[2]}", "Cookie": f"session=visitor.{cookie}"}
    node.env["SIGNING_SECRET"] = SECRET
    with serving(node, "node", "agent.mjs") as url:
        urllib.request.urlopen(urllib.request.Request(url, body.encode(), headers)).read()
    del node.env["SIGNING_SECRET"]

    stored = node.script() + json.dumps(node.sql("select * from spans"))
    assert [secret for secret in (SECRET, *signatures, cookie, renewed) if secret in stored] == []
    node.edit("agent.mjs", "createServer(async", "// A comment.\ncreateServer(async")
    assert node.replay().report["verdict"] == "identical"
    node.edit("agent.mjs", "publicKey, signature)) return null;", "publicKey, signature));")
    assert "The recorded code refused it" in node.replay(status=1).stderr

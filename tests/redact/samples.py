"""Made-up secrets, each with its surroundings. They are put together here so that no scanner takes them for real."""

import base64
import gzip
import json
import random
import zlib
from urllib.parse import quote, quote_plus

RANDOM = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
TOKEN = f"ghp_{RANDOM}"
PEM_LINES = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj", "MzEfYyjiWA4R4M2bS1GB4t7NXp98C3SC"]
PEM = "\n".join(["-----BEGIN " + "PRIVATE KEY-----", *PEM_LINES, "-----END " + "PRIVATE KEY-----"])

SECRETS = [
    *(("*", prefix + RANDOM) for prefix in ("sk-", "sk-proj-", "sk-ant-api03-", "ghp_", "xoxb-", "sk_live_", "hf_")),
    ("*", "AKIA" + "Q3EGRT7BN4ZK2WXD"),
    ("*", "AIza" + RANDOM[:35]),
    ("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.*", RANDOM),
    (PEM.replace(PEM_LINES[0], "*"), PEM_LINES[0]),
    ("postgres://app:*@db.example/shop", "hunter2!"),
    ("Server=db;User Id=sa;Password=*;Encrypt=true", "opensesame"),
    ("DefaultEndpointsProtocol=https;AccountKey=*;", RANDOM + "=="),
    ("https://maps.example/find?q=1&api_key=*", "k3y"),
    ("https://files.example/a?X-Amz-Signature=*&b=1", RANDOM),
    ("https://hooks.slack.com/services/T0/B0/*", RANDOM),
    ("https://api.telegram.org/bot*/send", "123456789:AA" + RANDOM),
    ("curl -H 'Authorization: Bearer *' a", RANDOM),
    ("Cookie: session=*; theme=dark", RANDOM),
    ("export AWS_SECRET_ACCESS_KEY=*", RANDOM + "/+Zz"),
    ('{"client_secret": "*"}', RANDOM),
    ("<password>*</password>", "hunter22"),
    *(("*", prefix + RANDOM[:size]) for prefix, size in (("pnu_", 36), ("glft-", 20), ("LTAI", 20))),
    ("*", "sha256~" + RANDOM + RANDOM[:7]),
    ("*", "dp.pt." + RANDOM + RANDOM[:7]),
    ("*", f"pat{RANDOM[:14]}.{'0123456789abcdef' * 4}"),
    ("GITHUB_TOKEN_PROD=*", RANDOM),
    ('{"openai_key2": "*"}', RANDOM),
    ("\njira:\n  token: *\n", RANDOM),
    ("\n  password: *\n", "correcthorsebattery"),
    ("smtp_pw = '*'", "abcd efgh ijkl mnop"),
    ("mysql -u app -p* shop", "opensesame"),
    ("sshpass -p '*' ssh -p 22 db", "open sesame"),
    ("deploy --db-password * now", "hunter22"),
    ("\ndb.example:5432:shop:app:*\n", "opensesame"),
    ("machine db.example login ada password *", "opensesame"),
    ("INSERT INTO users (name, password) VALUES ('ada', '*')", "opensesame"),
    ("CREATE USER ada IDENTIFIED BY '*'", "opensesame"),
]
PERSONAL = [
    ("<*>", "ada.o'neil+shop@mail.example.co.uk"),
    ("Mail *.", "zoë@example.de"),
    ("Call *.", "+44 20 7946 0958"),
    ("tel: *", "(415) 555-0132"),
    ("*, 12/27", "4111 1111 1111 1111"),
    ("card *", "378282246310005"),
    ("* from today", "DE89 3704 0044 0532 0130 00"),
    ("IBAN *", "GB82WEST12345698765432"),
]
ORDINARY = [
    "The auth service checks the token, and the secret is a basic understanding of bearer bonds.",
    '{"tool_call_id": "call_Ab3dE6gH9jK2mN5pQ8sT1vW4", "id": "toolu_01A09q90qw90lq917835lq9", "auth": "required"}',
    '{"max_tokens": 4096, "key": "colour", "next_page_token": "CiAKGjBpNDd2Nmp2Zml2cXRwYjBpOXA"}',
    '{"password": {"type": "string"}, "api_key": "YOUR_API_KEY"}',
    "password = os.environ['DB_PASSWORD']; api_key = settings.api_key; token = get_token(user)",
    "postgres://app:${PASSWORD}@db, git@code.example.com:shop.git, logo@2x.png",
    "task-management-system-for-risk-assessment-of-the-disk-usage-2024",
    "Order 1234567890123456 of 2026-12-27 at 10:15:30 cost 1,234.56, at 192.168.100.200, in 0.123456789012 s.",
    "class Login:\n    password: SecretStr\n    private_key: Ed25519PrivateKey\n\npassword = new_password\n",
    "password: The user's password.\nGive --password when asked, or run mysql -p shop and mkdir -p backups2024.",
    '{"password": "This field is required.", "sort_key": "created_at_2024_desc", "token": "0x' + "a1" * 20 + '"}',
    "prior_authorization: PA-2024-000117\nkey: reports/2024/a1b2c3d4e5f6a7b8.csv\nauthor: ada1815lovelace1852",
    "4bf92f3577b34da6a3ce929d0e0e4736 550e8400-e29b-41d4-a716-446655440000 1798156800123",
]
WRAPPINGS = {
    "plain": lambda text: f"See {text} now",
    "JSON in JSON": lambda text: json.dumps({"a": [json.dumps({"b": f"\n{text}\n"}).replace("/", "\\/")]}),
    "escaped letters": lambda text: '{"a": "' + "".join(f"\\u{ord(letter):04x}" for letter in text) + '"}',
    "repr": lambda text: repr({"a": text}),
    "percent": lambda text: "https://shop.example/find/" + quote(f" {text} ", safe=""),
    "form": lambda text: f"q={quote_plus(text)}&page=2",
    "query in a sentence": lambda text: f"It asked for /find?q={quote_plus(text)} twice",
    "base64": lambda text: base64.b64encode(f"This is it: {text}".encode()).decode(),
}

NOISE = random.Random(0).randbytes(3000)
PROSE = " ".join(f"order {number * 7919 % 10007}" for number in range(200))


def b64(data):
    return base64.b64encode(data).decode()


ENCODINGS = {
    "base64": b64,
    "wrapped": lambda data: base64.encodebytes(data).decode(),
    "wrapped in a repr": lambda data: repr(base64.encodebytes(data)),
    "in a path": lambda data: f"/v1/log/{b64(data)}",
    "base32": lambda data: base64.b32encode(data).decode(),
    "lower base32": lambda data: "id" + base64.b32encode(data).decode().lower(),
    "hexadecimal": lambda data: f"0x{data.hex()}",
    "upper hexadecimal": lambda data: data.hex().upper(),
    "twice": lambda data: b64(json.dumps({"data": data.hex()}).encode()),
}
CONTENTS = {
    "alone": str.encode,
    "text": lambda key: f"{PROSE} {key} é".encode(),
    "binary": lambda key: NOISE[:101] + f"\0{key}\0".encode() + NOISE,
    "gzip": lambda key: gzip.compress(f"{PROSE} {key} {PROSE}".encode(), mtime=7),
    "zlib": lambda key: zlib.compress(json.dumps({"note": PROSE, "text": f"use\n{key}"}).encode()),
    "fast zlib in a frame": lambda key: b"\0\1\2\3" + zlib.compress(f"{key} {PROSE}".encode(), 1) + b"\0signed",
}

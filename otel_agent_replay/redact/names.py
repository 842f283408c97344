"""How strongly a name suggests a credential, and whether a value under that name is one."""

import re
import string
from enum import IntEnum
from functools import lru_cache

from otel_agent_replay.model import lazy_regex

# The kind of a secret that may be ordinary data. Its placeholder has a checksum, so a replay without the key notices a
# change.
POSSIBLE_SECRET = "doubtful secret"


class Certainty(IntEnum):
    NONE = 0
    # `key`, `prior_authorization`: only a value that looks like a token is a secret.
    POSSIBLE = 1
    # `SHOP_TOKEN`, `openai_key`: a secret in a variable, a header or a flag, unless the value is plainly a setting.
    LIKELY = 2
    # `password`, `api_key`: a secret whatever it looks like.
    CERTAIN = 3


_ACCOUNTS = "db|pg|sql|mysql|mongo|redis|smtp|imap|mail|email|ftp|ssh|ldap|proxy|admin|root|user|login|auth"
_PASSWORDS = rf"[a-z]*pass_?(?:word|wd|phrase)|(?:{_ACCOUNTS})_?(?:pass|pwd?)|(?<=_)pwd?|pw"
# Each is looked for in a name in snake case. A longer stem comes before one that it starts with.
_STEMS = {
    Certainty.CERTAIN: (
        r"(?:access|private|secret|subscription|signing|encryption|license|account|app|master|[a-z]*api)_?key(?:_id)?"
        rf"|{_PASSWORDS}|[a-z]*secret|credentials?|creds|^(?:x_|http_|proxy_)?authorization|cookies?"
        r"|(?:api|access|auth|bearer|bot|csrf|id|refresh|security|session)_?token"
    ),
    Certainty.LIKELY: r"[a-z]*token|(?<=_)(?:key|auth|pat|tok|sk)|pass|pwd|jwt",
    Certainty.POSSIBLE: r"[a-z]*key|auth|authorization|pat",
}
_PATTERNS = {
    certainty: lazy_regex.pattern(rf"(?<![a-z])(?:{stems})\d*(?![a-z\d])(?=(?P<suffix>.*))")
    for certainty, stems in _STEMS.items()
}
_PASSWORD = lazy_regex.pattern(rf"(?<![a-z])(?:{_PASSWORDS}|pass|pwd)(?![a-z])")
# Suffixes that only distinguish several credentials of one kind.
_VARIANT = lazy_regex.pattern(
    r"(?:_(?:v?\d+|prod|production|dev|development|stage|staging|test|live|sandbox|local|ci|old|new|backup|primary"
    r"|secondary|admin|ro|rw|read|write|b64|base64|value|plain|confirm|confirmation))*"
)
# These name something about a credential, or a key or a token of another sort.
_NOT_A_CREDENTIAL = lazy_regex.pattern(
    r"(?:.*_)?(?:idempotency|partition|cache|sort|foreign|object|routing|row|range|issue|public|publishable|page|next"
    r"|pagination|continuation|cursor|sync|websocket|per|eos|bos|pad|unk|sep|stop)_?(?:key|token)(?:_.*)?"
    r"|(?:.*_)?(?:max|min)_(?:\w+_)?token|google_application_credentials|(?!.*access_?key).*(?:key|token)_id"
    r"|.*_(?:file|path|dir|sock|name|url|uri|endpoint|arn|enabled|required|type|mode|method|header|prefix|field|column"
    r"|hash|md5|sha\d+|env|stdin|length|limit|size|count|ttl|timeout|expiry|expires|at|ms|seconds|minutes|hours|days"
    r"|age|lifetime|expire|expiration|leeway|interval|len|rounds|budget|cost|price|disabled|secure|httponly|samesite"
    r"|algorithms?|alg|issuer|iss|audience|aud|scopes?|realm|scheme|strategy|policy|format|tenant_id|client_id)"
    r"|.*(?:cookie|auth\d*)_domain"
)
_SIGNATURE = lazy_regex.pattern(r"(?:.*_)?(?:signature(?:_256)?|sig|hmac)|x_(?:amz|goog)_(?:credential|security_token)")
_SESSION_COOKIE = lazy_regex.pattern(r"(?i)sess|sid|auth|login|remember|[cx]srf|ticket|nonce|otp|sso|pin\b|code$")
# A few words or small numbers, as in `eu-west-1`, `en_US` or `Europe/Berlin`.
_PLAIN_COOKIE = lazy_regex.pattern(r"(?:(?:[A-Z]?[a-z]{1,12}+\d?|[A-Z]{1,5}+|\d{1,5}+)(?:[-_./:,|+ ]|%2[0CF]|$)){1,4}")
_USER_CHOSEN = lazy_regex.pattern(r"secret(?!_id)|auth(?![a-z])|cred|(?<![a-z])pin(?![a-z])")
_OFTEN_DATA = lazy_regex.pattern(r"(?:license|account)_?key")
_WORD_BREAK = lazy_regex.pattern(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+")

_SWITCH = lazy_regex.pattern(r"(?i)[01]|true|false|yes|no|on|off|none|null|enabled?|disabled?|required|optional")
_PATH = r"(?:~|\.{0,2})/(?:[\w.-]{1,24}/)*[\w.-]{0,24}|[\w./-]+\.[a-z][a-z0-9]{1,6}|(?:[a-z][a-z_-]*/)+[a-z\d_-]{0,24}"
# A small or a round number, a power of two, or one with a sign, a point or a unit. Any other may be a PIN.
_QUANTITY = (
    rf"-?\d{{1,3}}|\d{{2,5}}00|\d{{1,3}}(?:[_,]?000)+|{'|'.join(str(2**power) for power in range(10, 22))}"
    r"|[-$]?\d*\.\d+(?:e-?\d+)?|\de-\d+|\d{1,4} ?(?i:%|[smhdwk]|ms|[kmg]i?b|(?:sec|second|min|minute|hour|day)s?)"
)
_MODES = (
    "always|anonymous|api[-_]?key|auto|aws|azure|basic|bearer|cookie|database|default|digest|env|file|gateway|gcp|header"
    "|iam|jwt|kerberos|keyring|lax|ldap|local|memory|mtls|never|oauth2?|oidc|proxy|query|saml|session|sso|strict|vault"
)
_SETTING = lazy_regex.pattern(rf"{_PATH}|{_QUANTITY}|(?i:{_MODES})")
# Such a name is that of a switch, whatever follows.
_QUESTION = lazy_regex.pattern(r"(?:.*_)?(?:use|enable|disable|require|skip|allow|check|verify)_")
_PUBLIC_KEY = lazy_regex.pattern(
    r"(?>\s*-----BEGIN (?:(?:RSA )?PUBLIC KEY|CERTIFICATE)-----[\w\s+/=\\]++-----END [A-Z ]++-----(?:\\n)?)++\s*"
)
_LIST_ITEM = lazy_regex.pattern(r"""[^\s,;:"'\[\]{}]+""")
_IS_PATH = lazy_regex.pattern(_PATH)
# A setting, a constant, a mask, a password hash, a path, or a template that a generator would hardly make by chance.
_REFERENCE = lazy_regex.pattern(
    r"\w+://|arn:|env:|(?:self|os|settings|config|process|args)\.|[A-Z]+(?:_[A-Z0-9]+)+$|\*\*\*|\*+$"
    r"|\$(?:\d[a-z]?|y|[a-z][a-z\d-]{3,20})\$[\w$./+=,-]{20}|\{(?:[A-Z\d-]{3,16}|[a-z\d]{4,16})\}[\w$./+=-]{20}"
    r"|/(?:[a-z][a-z._-]+\d*|v\d|Users)/[\w./@~${}*%-]*$"
    r"|(?:\$?\{\{|\{%|<%=?)(?: |[A-Za-z_.]{3}.*[}%][}>]$)|\$\{(?: |[A-Za-z_.]{3}.*\}$)|\$\([a-z]{2,} "
)
# A password may start with any of these signs too. Some forms are cut short, as `<your` is at a space.
_TEMPLATE = lazy_regex.pattern(
    r"""(?:\$?\{[\w .,\[\]'"()!?:=/${-]*+\}|<[^<>]++>|\$\([^()]*+\)|%\(\w++\)|%\w++%|\*+\w[\w ]*+\*)"""
    r"""[\w ./:@$%{}<>*-]*+"""
    r"|(?!.[A-Z][a-z]++\d\d++$)(?:[<{/]|\$[({]?|%)[{%=]?"
    r"""(?>[\w ./:@$%\\-]|\[['"]?\w*+['"]?\]?|\(\)?|->)*+[,;)}]?"""
)
_ODD_CAPITALS = lazy_regex.pattern(r"[A-Z]{2}[a-z]|[a-z][A-Z](?![a-z])")
_SIGNS = frozenset(string.punctuation)
# Names, templates and paths seldom have these.
_RARE_SIGNS = frozenset("#&;^|~")
_RUN = lazy_regex.pattern(r"(?>[a-z]{2,}+_)++[a-z]{2,}|(?>[A-Z]{2,}+_)++[A-Z]{2,}|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
# What a form, its messages or a schema says about a credential. Any other phrase may be a passphrase.
_SENTENCE = lazy_regex.pattern(
    r"^\s|\s$|[:?]$|[({]|(?i:passw|passe\b|kennw|contrase|senha|wachtw|hasło|парол|\b(?:key|token|required|optional"
    r"|invalid|incorrect|must|should|cannot|enter|field|blank|empty|missing|too|characters|match|used|authentic\w+)\b)"
)
_IDENTIFIER = lazy_regex.pattern(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|0x[0-9a-f]{40}", re.IGNORECASE)
# A UUID, or a run of characters that is neither a word nor a number nor a word and then a number.
_RANDOM_RUN = lazy_regex.pattern(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}|(?<![A-Za-z0-9])(?=[A-Za-z0-9]{8})"
    r"(?:[A-Za-z]*+\d++[A-Za-z]++\d|[A-Za-z]*+\d++[A-Za-z]++(?<=[A-Za-z0-9]{12}))"
)
# Anything else is too likely to be an ordinary word or number.
LOOKS_SECRET = lazy_regex.pattern(r"(?s)(?:(?=.{8})(?![a-zA-Z]{0,11}$)|(?=.{6})(?=.*[0-9])(?=.*[a-zA-Z])).*")


def _snake_case(name: str) -> str:
    return _WORD_BREAK.sub("_", name[-200:]).strip("_").lower()


@lru_cache(maxsize=4096)
def certainty(name: str) -> Certainty:
    """Rate a name. An unknown suffix, as in `TOKEN_SHOP`, lowers the rating by one."""
    words = _snake_case(name)
    ratings = [
        rating if _VARIANT.fullmatch(match["suffix"]) else max(rating - 1, Certainty.POSSIBLE)
        for rating, pattern in _PATTERNS.items()
        for match in pattern.finditer(words)
    ]
    if not ratings or name == "PWD" or _NOT_A_CREDENTIAL.fullmatch(words):
        return Certainty.NONE
    return Certainty(max(ratings))


def is_likely(name: str) -> bool:
    return certainty(name) >= Certainty.LIKELY


def is_certain(name: str) -> bool:
    return len(name) < 100 and certainty(name) is Certainty.CERTAIN


@lru_cache(maxsize=4096)
def is_password(name: str) -> bool:
    """Whether a user chooses the value, so that it may be an ordinary word."""
    return is_likely(name) and bool(_PASSWORD.search(_snake_case(name)))


@lru_cache(maxsize=4096)
def may_be_data(name: str) -> bool:
    """Whether the name is as often that of data as of a credential, and never that of a password."""
    words = _snake_case(name)
    if is_password(name) or _USER_CHOSEN.search(words):
        return False
    return not is_certain(name) or bool(_OFTEN_DATA.search(words))


@lru_cache(maxsize=4096)
def is_signature(name: str) -> bool:
    """Whether the value is computed from a secret, and differs with it."""
    return bool(_SIGNATURE.fullmatch(_snake_case(name)))


@lru_cache(maxsize=4096)
def is_credential_header(name: str) -> bool:
    """Whether only a header's presence is compared, since each machine may log in with another value."""
    return is_certain(name) and not is_password(name) and not may_be_data(name)


def kind_of(name: str) -> str:
    """Return the kind of placeholder for a secret under this name."""
    return POSSIBLE_SECRET if may_be_data(name) else "secret"


def is_reference(value: str) -> bool:
    """Whether the value only says where the secret is, as `${TOKEN}` and `settings.token` do."""
    return bool(_REFERENCE.match(value) or (_TEMPLATE.fullmatch(value, 0, 1024) and not is_scrambled(value)))


def is_scrambled(value: str) -> bool:
    """Whether letters, cases, digits and signs alternate as in a generated password, and form hardly any words."""
    sample = value[:256]
    runs = _RUN.findall(sample)
    in_words = sum(len(run) for run in runs if len(run) > (1 if " " in sample else 3))
    changes = len(runs) - 1 + len(_RARE_SIGNS.intersection(sample))
    is_mixed = sample.isascii() and sample not in (sample.upper(), sample.lower(), sample.capitalize())
    return len(sample) >= 8 and is_mixed and changes > 1 and in_words < 2 * changes


def looks_generated(value: str) -> bool:
    """Whether a value is scrambled, or has more kinds of signs or odder capitals than a word in prose has."""
    signs = len(_SIGNS.intersection(value))
    is_odd = signs > 3 or (signs > 0 and len(value) >= 12 and bool(_ODD_CAPITALS.search(value)))
    return is_scrambled(value) or (is_odd and " " not in value and not is_reference(value))


def is_sentence(value: str) -> bool:
    """Whether the value is a label or a description, as in a translation or a schema."""
    return " " in value and bool(_SENTENCE.search(value)) and not (value.count(" ") < 3 and is_scrambled(value))


def is_identifier(value: str) -> bool:
    """Whether the value is a UUID or a blockchain's address, which data holds under names such as `token`."""
    return bool(_IDENTIFIER.fullmatch(value))


def is_random(value: str) -> bool:
    """Whether a value could be random. It is a weak test, for one whose context already suggests a secret."""
    has_digit = any(map(str.isdigit, value))
    has_random_case = len(value) >= 20 and value.isalpha() and sum(map(str.isupper, value)) > len(value) // 3
    return (has_digit or has_random_case) and not value.replace(".", "").isdigit() and not is_reference(value)


def is_path(value: str) -> bool:
    is_generated = value.rfind("/") == 0 and is_scrambled(value)
    return len(value) < 1024 and bool(_IS_PATH.fullmatch(value)) and not is_generated


def looks_like_token(value: str) -> bool:
    """Whether a value looks random, and not like words, a number or a path."""
    if " " in value or is_path(value):
        return False
    upper, lower = sum(map(str.isupper, value)), sum(map(str.islower, value))
    has_random_case = len(value) >= 16 and min(upper, lower) > (upper + lower) / 4 > 2 and value.count("_") < 2
    return has_random_case or bool(_RANDOM_RUN.search(value))


def _looks_secret_by_itself(value: str) -> bool:
    """Whether a value looks like a token, or was made up by hand, as `my-secret-1` is."""
    return looks_like_token(value) or (len(value) >= 8 and " " not in value and not is_path(value) and is_likely(value))


def holds_secret(name: str, value: str) -> bool:
    """Whether the value of a variable, a header or a command's flag is a secret."""
    if not (rating := certainty(name)) or not value or _SWITCH.fullmatch(value) or is_public_key(value):
        return False
    if rating is Certainty.POSSIBLE:
        is_login = _snake_case(name) == "auth" and ":" in value
        return is_login or _looks_secret_by_itself(value)
    is_certain = rating is Certainty.CERTAIN and not _QUESTION.match(_snake_case(name))
    return is_certain or len(value) >= 1024 or not _SETTING.fullmatch(value)


def is_public_key(value: str) -> bool:
    """Whether a value is nothing but public keys and certificates, in PEM."""
    return "-----BEGIN" in value and bool(_PUBLIC_KEY.fullmatch(value))


def secrets_in_list(name: str, value: str) -> list[re.Match[str]]:
    """Return the secrets in a variable that lists several, such as `API_KEYS`. Users' names may be among them."""
    singular = re.sub(r"(?i)(?<=key|ken|ret|ord)s(?![a-z])", "", name)
    if singular == name or not is_likely(singular):
        return []
    is_secret = LOOKS_SECRET.fullmatch if is_certain(singular) else looks_like_token
    return [item for item in _LIST_ITEM.finditer(value) if is_secret(item[0]) and not _SETTING.fullmatch(item[0])]


def cookie_holds_secret(name: str, value: str) -> bool:
    """Whether a cookie may identify a session. A region, a language or a switch does not."""
    if not value or _SWITCH.fullmatch(value):
        return False
    return bool(certainty(name) or _SESSION_COOKIE.search(name)) or not _PLAIN_COOKIE.fullmatch(value)


def parameter_holds_secret(name: str, value: str) -> bool:
    """Whether a parameter of a URL or a form is a secret. There, `key` and `token` are often data."""
    if is_certain(name):
        return not _SWITCH.fullmatch(value)
    if name.lower() in ("token", "auth", "appid") or is_password(name) or is_signature(name):
        return bool(LOOKS_SECRET.fullmatch(value)) and " " not in value and not is_path(value)
    return bool(certainty(name)) and _looks_secret_by_itself(value)

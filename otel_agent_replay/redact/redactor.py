"""Application of a policy to text, bytes, JSON and event streams.

Documents are edited in place rather than serialized again, so everything else keeps its bytes.
"""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from operator import is_
from typing import Any

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.model.call import BODY_LIMIT
from otel_agent_replay.model.values import TAG
from otel_agent_replay.redact import compressed, credentials, edits, names, passwords, payloads, placeholders, sql
from otel_agent_replay.redact.builtin_rules import has_context
from otel_agent_replay.redact.edits import Edit
from otel_agent_replay.redact.encoded import as_bytes, as_text, bytes_in, is_text, with_bytes
from otel_agent_replay.redact.finder import Finder
from otel_agent_replay.redact.policy import Policy, matches_field_path

Keys = tuple[str, ...]

# An SDK acts on these fields, or a provider validates them, so only secrets are redacted in them.
_PROTOCOL_FIELDS = frozenset(
    "role type object model modelVersion finish_reason finishReason stop_reason stopReason system_fingerprint "
    "signature thoughtSignature encrypted_content b64_json embedding mimeType media_type tool_call_id tool_use_id "
    "toolUseId call_id".split()
)
# A tool's schema names its arguments' fields, but holds none of their values.
_SCHEMAS = {(name, "properties") for name in ("parameters", "input_schema", "parametersJsonSchema", "schema", "json")}
_TOOL_FIELDS = {"function", "functionCall", "tool", "tools", "tool_calls", "tool_call", "call"}
_SEQUENCES = (list, tuple)
_CONTAINERS = "object error dict tuple set frozenset deque defaultdict Map RegExp Set TypedArray returned".split()
_SCALARS = ("int", "float", "complex", "range", "datetime", "date", "time", "timedelta", "BigInt", "Date")
_SCALARS_WITH_CLASS = ("enum", "text", "numpy", "opaque")
_DESCRIPTIONS = (TAG, "class", "unset")
_FORM_FIELD = lazy_regex.pattern(rb'(?s)(.{0,200}?form-data; name="([\w.-]+)"\r\n(?:[^\r\n]+\r\n)*\r\n)([^\r\n]+)')
_MAX_NESTING = 8
_NUMBERS = (int, float, bool)
# Typed JSON whose texts are all written plainly, and are not the names of fields.
_PLAIN_TAGS = frozenset((*_SCALARS, "tuple", "text", "enum"))
# A longer text gains nothing from being searched together with others.
MAX_JOINED_LENGTH = 2048
# Of one value. More are a table's, and would displace the texts that do recur.
_MAX_REMEMBERED_TEXTS = 256


_STRING_CONTENT = r'((?>[^"\\]++|\\.)*+)'
_TOKEN = lazy_regex.pattern(rf'"{_STRING_CONTENT}(?:"(\s*+:)?|\\?\Z)|[{{}}]|(-?\d[\d.eE+-]*+)', re.DOTALL)
_JSON = lazy_regex.pattern(r'[\s\ufeff]*+(?:\{\s*+"|\[[\s\[]*+["{])')
_STREAM = lazy_regex.pattern(r'\s*+(?:(?:data|event|id|retry)?:|\[\s*+\{\s*+"candidates"|\{[^\n]*+\n\{")')
_DATA = lazy_regex.pattern(r"(?m)^data:")
_EVENT = lazy_regex.pattern(r"[^\n]++")
_ARRAY_ITEM = lazy_regex.pattern(r'(?s)"candidates".*?(?="candidates"|\Z)')
# The fields in which providers and frameworks stream a text.
DELTA_FIELDS = (
    *("content", "text", "delta", "arguments", "partial_json", "input", "thinking", "reasoning", "reasoning_content"),
    *("refusal", "transcript", "stringValue", "completion", "response", "token", "chunk"),
)
_DELTA = lazy_regex.pattern(rf'"({"|".join(DELTA_FIELDS)})"\s*+:\s*+"{_STRING_CONTENT}"')
# These distinguish one choice, block or tool call from another. The first may have no index.
_DELTA_GROUP = lazy_regex.pattern(r'ndex"\s*+:\s*+[1-9]\d*|"response\.[\w.]++"')
_MAX_PATH_DEPTH = 16


class Redactor:
    """Redacts values. Each method returns its argument itself if there is nothing to redact."""

    def __init__(self, policy: Policy, *, remembers: bool = True) -> None:
        self.policy, self.finder = policy, Finder(policy, remembers=remembers)
        self._paths = [path.lower().split(".") for path in policy.fields]
        self._paths += [[path.lower()] for path in policy.fields if "." in path]  # An attribute's name.
        # The latest prompt up to its last message, and the clean texts of that time, which a new secret replaces.
        self._history: tuple[bytes | memoryview, set[int]] = b"", set()

    def is_clean(self, value: Any) -> bool:
        """Search all the new texts in typed JSON at once, which is far cheaper than walking it with `value`.

        False means only that it must be walked, as when a field's name or a custom rule may matter.
        """
        if self.policy.personal or self.policy.has_custom_rules or (texts := _plain_texts(value)) is None:
            return False
        clean = self.finder.clean_texts(MAX_JOINED_LENGTH)
        # Its digests are inverted, since `may_find` asks less of a text before it adds one.
        is_table = len(texts) > _MAX_REMEMBERED_TEXTS
        if not (new := texts if is_table else [text for text in texts if ~hash(text) not in clean]):
            return True
        if max(map(len, new)) > MAX_JOINED_LENGTH:
            return False
        joined = "\n\n".join(new)
        has_stream = ("data:" in joined or "{" in joined) and any(map(is_stream, new))
        if has_stream or _may_have_claims(joined) or any(map(self.finder.may_find, _in_groups(new, joined))):
            return False
        if not is_table:
            clean.update([~hash(text) for text in new])
        return True

    def is_clean_document(self, data: bytes) -> bool:
        """Like `is_clean`, for long JSON. A prompt that continues the previous one is read only from there on."""
        (history, clean_before), clean = self._history, self.finder.clean_texts(len(data))
        is_continued = clean is clean_before and data.startswith(history) and data.find(b"\n") < 0
        text = as_text(data[len(history) :] if is_continued else data)
        if is_stream(text) or self.finder.may_find(text):
            return False
        if data.endswith((b"},", b"}, "), 0, last_message := max(data.rfind(b'{"role"'), 0)):
            self._history = memoryview(data)[:last_message], clean
        return True

    def text(self, text: str, keys: Keys = ()) -> str:
        """Redact a text. If it is a field's value, `keys` is the path to it."""
        clean, digest = self.finder.clean_texts(len(text)), hash((text, keys))
        if digest in clean:
            return text
        if changes := self._in_string(text, keys, 0):
            return edits.apply(text, changes)
        clean.add(digest)
        return text

    def data(self, data: bytes, depth: int = 0) -> bytes:
        if depth < 2 and compressed.starts_at(data) and not is_text(data):
            return self._compressed(data, depth)
        if data.startswith(b"--") and not depth:  # A form, some of whose parts may be files.
            parts = data.split(b"\r\n--")
            clean = [self._form_part(part) for part in parts]
            return data if clean == parts else b"\r\n--".join(clean)
        text = as_text(data)
        changes = self.finder.find(text, broadly=False) if b"\0" in data else self._in_text(text, (), 0)
        return as_bytes(edits.apply(text, changes)) if changes else data

    def _form_part(self, part: bytes) -> bytes:
        if self.policy.secrets and (field := _FORM_FIELD.fullmatch(part)):
            name, value = field[2].decode(), as_text(field[3])
            if names.parameter_holds_secret(name, value):
                part = field[1] + as_bytes(self.finder.redact(names.kind_of(name), value))
        return self.data(part, 1)

    def _compressed(self, data: bytes, depth: int) -> bytes:
        if not depth:
            compressed.allow_for(len(data))
        try:
            return compressed.redact(data, lambda window: self.data(window, depth + 1), BODY_LIMIT)
        except ValueError:  # What cannot be searched is not kept.
            return placeholders.make("secret", as_text(data)).encode()

    def value(self, value: Any, keys: Keys = ()) -> Any:
        """Redact typed JSON or an attribute's value."""
        if isinstance(value, str):
            return self.text(value, keys)
        if value is None:
            return value
        if isinstance(value, bytes):
            return self.data(value)
        if isinstance(value, _SEQUENCES):
            items = [self.value(item, keys) for item in value]
            return value if _are_same(items, value) else items
        if not isinstance(value, dict):
            is_redacted_field = type(value) in (int, float) and self._is_redacted_number(str(value), keys)
            return self.finder.redact("field", str(value)) if is_redacted_field else value
        if TAG in value:
            if (data := bytes_in(value)) is not None:
                clean = as_bytes(self.text(as_text(data), keys)) if self._is_redacted_field(keys) else self.data(data)
                return value if clean == data else with_bytes(value, clean)
            if _is_typed_json(value):
                return self._typed(value, keys)
        if "columns" in value and (rows := self.rows(value.get("rows"), value["columns"])) is not value.get("rows"):
            value = value | {"rows": rows}
        if type(reply := value.get("reply")) is dict and "ok" in reply:
            value = self._mongodb_reply(value)
        fields = list(map(self.key, value))
        items = [self.value(item, (*keys, name)) for name, item in value.items()]
        is_same = _are_same(fields, value) and _are_same(items, value.values())
        return value if is_same else dict(zip(fields, items, strict=True))

    def rows(self, rows: Any, columns: Any) -> Any:
        """Redact a query result's cells in columns such as `password`."""
        if not (self.policy.secrets and type(rows) is list and (secret_columns := sql.row_columns(columns))):
            return rows
        self.finder.remember_many()
        clean = [
            sql.redact_cells(row, secret_columns, lambda _, cell: self.finder.redact("secret", cell)) for row in rows
        ]
        return rows if clean == rows else clean

    def _mongodb_reply(self, output: dict[str, Any]) -> dict[str, Any]:
        if not self.policy.secrets:
            return output
        self.finder.remember_many()
        clean = sql.redact_document(output, lambda _, field: self.finder.redact("secret", field))
        return output if clean == output else clean

    def _typed(self, value: dict[str, Any], keys: Keys) -> Any:
        tag, inner = value[TAG], value["value"]
        # A placeholder would not decode as a date or a decimal.
        if tag not in _CONTAINERS and self._is_redacted_field(keys):
            return self.finder.redact("field", str(inner))
        if tag in ("deque", "defaultdict"):
            parts = {"value": [self.value(value["value"][0], keys), value["value"][1]]}
        elif tag in ("dict", "Map") and type(inner) is list:
            parts = {"value": [self._entry(entry, keys) for entry in inner]}
        elif tag in _CONTAINERS or (tag == "text" and ("/" in str(inner) or "=" in str(inner))):
            parts = {name: self.value(part, keys) for name, part in value.items() if name not in _DESCRIPTIONS}
        elif tag in ("enum", "numpy"):  # Judged by content alone: `auth=Mode.BEARER` is not a credential.
            parts = {"value": self.value(inner)}
        else:
            return value
        redacted = value | parts
        return value if redacted == value else redacted

    def _entry(self, entry: Any, keys: Keys) -> Any:
        """Redact a key and its value. A key that is text counts as the name of a field."""
        match entry:
            case [str(name), item]:
                return [self.value(name, keys), self.value(item, (*keys, name))]
        return self.value(entry, keys)

    def pieces(self, pieces: list[str]) -> list[str]:
        """Redact the consecutive parts of one text, in which a value may span several parts."""
        changes = self._across_pieces(pieces, 0)
        return list(map(edits.apply, pieces, changes)) if any(changes) else pieces

    def _across_pieces(self, pieces: list[str], depth: int) -> list[list[Edit]]:
        if not (changes := self._in_text("".join(pieces), (), depth)):
            return [[] for _ in pieces]
        # Some pieces are not parts of one text: a list of addresses, or the whole text so far, repeated.
        per_piece = [self._in_text(piece, (), depth) for piece in pieces]
        filled = [(piece, hits) for piece, hits in zip(pieces, per_piece, strict=True) if piece]
        is_list = any(
            hits and next_hits and hits[-1][1] == len(piece) and next_hits[0][0] == 0
            for (piece, hits), (_, next_hits) in pairwise(filled)
        )
        is_growing = len(filled) > 1 and all(later.startswith(piece) for (piece, _), (later, _) in pairwise(filled))
        if (is_list and not self.policy.has_custom_rules and all(hits for _, hits in filled)) or is_growing:
            return per_piece
        return edits.split_across(pieces, changes)

    def _is_redacted_field(self, keys: Keys) -> bool:
        if not self._paths or not _SCHEMAS.isdisjoint(pairwise(keys)):
            return False
        return any(matches_field_path(self._paths, keys[:end]) for end in range(len(keys), 0, -1))

    def _is_redacted_number(self, digits: str, keys: Keys) -> bool:
        name = keys[-1] if keys and len(digits) > 3 and self.policy.secrets else ""
        is_password = names.is_password(name) and names.is_certain(name) and digits.isdecimal()
        return is_password or self._is_redacted_field(keys)

    def key(self, name: str) -> str:
        return edits.apply(name, changes) if (changes := self._in_key(name)) else name

    def _in_key(self, name: str) -> list[Edit]:
        """Return the edits for a key. A field's name is left alone, but a table may be keyed by addresses or tokens."""
        return [] if name.isidentifier() and len(name) < 20 else self.finder.find(name, broadly=not name.isidentifier())

    def _in_string(self, text: str, keys: Keys, depth: int) -> list[Edit]:
        if self._paths and self._is_redacted_field(keys):
            new = self.finder.redact("field", text)
            return [] if new is text else [(0, len(text), new)]
        return self._in_text(text, keys, depth) if text else []

    def _in_text(self, text: str, keys: Keys, depth: int) -> list[Edit]:
        if depth < _MAX_NESTING and not _is_password(text, keys):
            if is_stream(text):
                return self._in_stream(text, depth + 1)
            if text.lstrip(" \t\r\n\ufeff")[:1] in ("{", "["):
                if not self.finder.may_find(text):
                    return []
                if is_json(text):
                    return list(self._in_json(text, keys, depth + 1))
        changes = self.finder.find(text, field=keys[-1] if keys else "", broadly=not _is_protocol(text, keys))
        if _may_have_claims(text) and depth < _MAX_NESTING:
            return edits.merge_overlaps([*self._in_payloads(text, changes, depth + 1), *changes])
        return changes

    def _in_payloads(self, text: str, changes: list[Edit], depth: int) -> Iterator[Edit]:
        """Redact the claims of signed tokens as the JSON that they are, and encode them as their library would."""

        def redact_claim(name: str, value: str) -> str:
            return self.finder.redact(names.kind_of(name), value) if self.policy.secrets else value

        changed = {start for start, _, _ in changes}
        for payload in payloads.find(text):
            if not (self._paths or payload.is_compressed or payload.start in changed or payload.may_name_secret()):
                continue
            claims = credentials.redact_body(payload.text.encode(), "json", redact_claim).decode()
            if (clean := edits.apply(claims, self._in_text(claims, (), depth))) != payload.text:
                yield payload.start, payload.end, payload.encode(clean, text)

    def _in_json(self, text: str, outer: Keys, depth: int) -> Iterator[Edit]:
        for leaf_type, inner, start, end in json_leaves(text):
            keys, raw = outer + inner, text[start:end]
            if leaf_type != "number":
                decoded = decode_string(raw)
                changes = self._in_key(decoded) if leaf_type == "key" else self._in_string(decoded, keys, depth)
                yield from edits.into_json_string(raw, changes, start)
            elif self._is_redacted_number(raw, keys) and (new := self.finder.redact("field", raw)) is not raw:
                yield start, end, f'"{new}"'

    def _in_stream(self, text: str, depth: int) -> list[Edit]:
        changes: list[Edit] = []
        is_delta = bytearray(len(text))
        for spans in delta_groups(text):
            deltas = [text[start:end] for start, end in spans]
            delta_edits = self._across_pieces(list(map(decode_string, deltas)), depth)
            for (start, end), delta, changes_in_delta in zip(spans, deltas, delta_edits, strict=True):
                is_delta[start:end] = b"\1" * (end - start)
                changes += edits.into_json_string(delta, changes_in_delta, start)
        if self.finder.may_find(text, is_stream=True):
            for offset, line in stream_lines(text):
                if is_json(line):
                    hits = list(self._in_json(line, (), depth)) if self.finder.may_find(line) else []
                else:
                    hits = self.finder.find(line, broadly=not line.startswith(("event:", "[DONE]")))
                changes += (
                    (offset + start, offset + end, new) for start, end, new in hits if not is_delta[offset + start]
                )
        return edits.merge_overlaps(changes)


def _plain_texts(value: Any) -> list[str] | None:
    """Return the strings and keys in typed JSON, or None if it has anything that a rule goes by apart from those."""
    texts: list[str] = []
    pending = [value]
    for item in pending:
        kind = type(item)
        if kind is str:
            texts.append(item)
        elif kind is list or kind is tuple:
            pending += item
        elif kind is dict:
            if not all(map(_is_plain_field, item)) or ("columns" in item and sql.row_columns(item["columns"])):
                return None
            if TAG in item and not (type(item[TAG]) is str and item[TAG] in _PLAIN_TAGS):
                return None
            texts.append("\n\n".join(item))  # The same keys tend to come together.
            pending += item.values()
        elif kind not in _NUMBERS and item:
            return None
    return texts


@lru_cache(maxsize=1024)
def _is_plain_field(name: Any) -> bool:
    return type(name) is str and not names.certainty(name) and name != "reply"  # As of MongoDB.


def _in_groups(texts: list[str], joined: str) -> list[str]:
    """Return the texts with a context apart, since a rule may misread one after another, and the rest as one."""
    if len(texts) == 1 or not has_context(joined):
        return [joined]
    apart = dict.fromkeys(filter(has_context, texts))
    return [*apart, "\n\n".join([text for text in texts if text not in apart])]


def _may_have_claims(text: str) -> bool:
    return "eyJ" in text or ".eJ" in text


def _is_typed_json(value: dict[str, Any]) -> bool:
    """Return whether a dict with a `$type` is our encoding. Plain JSON uses that key too, as .NET's does."""
    tag, fields = value[TAG], value.keys() - {TAG}
    if tag in ("deque", "defaultdict"):
        return fields == {"value"} and type(value["value"]) is list and len(value["value"]) == 2
    if tag in _SCALARS:
        return fields == {"value"}
    if tag in _SCALARS_WITH_CLASS:
        return fields == {"class", "value"}
    return tag in _CONTAINERS and "value" in fields


def _is_password(text: str, keys: Keys) -> bool:
    """Return whether a text is a password field's value, and no document even if it starts like one."""
    return bool(keys) and passwords.fills_field(keys[-1], text) and not (text.endswith(("}", "]")) and is_json(text))


def _is_protocol(text: str, keys: Keys) -> bool:
    """Return whether a text is a protocol value, such as a role, a tool's name or a call's id."""
    if not keys or " " in text or "@" in text:
        return False
    *outer, field = ".".join(keys[-2:]).split(".")
    is_name = field == "name" and "_" in text and text.isidentifier()
    return field in _PROTOCOL_FIELDS or is_name or (field in ("name", "id") and not _TOOL_FIELDS.isdisjoint(outer))


def _are_same(new: list[Any], old: Any) -> bool:
    return all(map(is_, new, old))


def is_json(text: str) -> bool:
    """Return whether a text is a JSON object or array, even a truncated one."""
    if not _JSON.match(text):
        return False
    try:
        json.loads(text.lstrip("\ufeff"))
    except json.JSONDecodeError as error:
        return error.pos >= len(text.rstrip()) - 1 or error.msg.startswith("Unterminated")
    except (ValueError, RecursionError):
        return False
    return True


def is_stream(text: str) -> bool:
    if text.startswith("{") and "\n" not in text:  # Much quicker than the pattern, for a long document.
        return False
    start = _STREAM.match(text)
    return bool(start and (not start[0].endswith(":") or ("\n" in text and _DATA.search(text))))


def decode_string(raw: str) -> str:
    if "\\" not in raw:
        return raw
    try:
        return str(json.loads(f'"{raw}"'))
    except ValueError:
        return edits.decode_json_string(raw).text


def json_leaves(text: str) -> Iterator[tuple[str, tuple[str, ...], int, int]]:
    """Yield each key, string and number: which it is, its path, and its start and end inside any quotes."""
    keys: list[str] = []
    for token in _TOKEN.finditer(text):
        if token[2]:
            keys[-1:] = [token[1]]
            yield "key", (), *token.span(1)
        elif token[0] == "{":
            keys.append("")
        elif token[0] == "}":
            del keys[-1:]
        elif token[3]:
            yield "number", tuple(keys[-_MAX_PATH_DEPTH:]), *token.span(3)
        else:
            yield "string", tuple(keys[-_MAX_PATH_DEPTH:]), *token.span(1)


def stream_lines(stream: str) -> Iterator[tuple[int, str]]:
    """Yield the offset and payload of each line of a stream."""
    if stream.lstrip().startswith("["):
        yield 0, stream
        return
    for line in _EVENT.finditer(stream):
        skipped = 0
        if line[0].startswith("data:"):
            skipped = len("data: " if line[0].startswith("data: ") else "data:")
        yield line.start() + skipped, line[0][skipped:]


def delta_groups(stream: str) -> list[list[tuple[int, int]]]:
    """Return, for each text that a stream sends in deltas, the spans of those deltas inside their quotes."""
    groups: dict[tuple[str, ...], list[tuple[int, int]]] = {}
    for event in (_ARRAY_ITEM if stream.lstrip().startswith("[") else _EVENT).finditer(stream):
        if deltas := list(_DELTA.finditer(stream, *event.span())):
            group = _DELTA_GROUP.findall(event[0])
            for delta in deltas:
                groups.setdefault((delta[1], *group), []).append(delta.span(2))
    return [spans for spans in groups.values() if len(spans) > 1]

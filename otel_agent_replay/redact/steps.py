"""The one redaction walk over a step, for spool records, spans and runs, and the rules for notes and entries."""

import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, TypeVar, cast

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.model.call import BODY_LIMIT
from otel_agent_replay.model.records import Note, NoteSource, Record, format_source, split_body
from otel_agent_replay.model.run import DIRECTORIES, HTTP_KINDS
from otel_agent_replay.model.values import TAG
from otel_agent_replay.providers import aws_events, compression, wire
from otel_agent_replay.redact import compressed, credentials, edits, names, secret_files
from otel_agent_replay.redact.encoded import as_bytes, as_text, bytes_in, with_bytes
from otel_agent_replay.redact.redactor import DELTA_FIELDS, MAX_JOINED_LENGTH, Keys, Redactor

if TYPE_CHECKING:
    from otel_agent_replay.model.native import NumberedNote

AnyRecord = TypeVar("AnyRecord", bound=Record)
AnyNote = TypeVar("AnyNote", Note, "NumberedNote")

WINDOW_BITS = {"gzip": 31, "deflate": 15}
_CHECKSUM_HEADER = lazy_regex.pattern(
    r"content-md5|(content-|repr-)?digest|x-amz-(crc32|checksum-.*)|x-goog-hash", re.IGNORECASE
)
_PROTOCOL_HEADER = lazy_regex.pattern(
    r"content-(length|type|encoding)|transfer-encoding|host|date|retry-after.*", re.IGNORECASE
)
_BINARY = lazy_regex.pattern(r"[\0-\x08\x0e-\x1a\udc80-\udcff]")
_ORIGIN = lazy_regex.pattern(r"\w+://[^/?#]*|")
_RECORD_PARTS = ("name", "input", "output", "attributes", "correlation", "error", "sent")
_STRUCTURED_PARTS = ("name", "input", "details", "body", "output", "pieces")
MAX_INFLATED_BYTES = 8 * BODY_LIMIT
_ITEM_FIELDS = {*DELTA_FIELDS, "stdout", "stderr", "data", "result"}
_FILE_SOURCES = (NoteSource.FILE, format_source(NoteSource.FILE, incidental=True))
# In these, a file's format or the neighbouring notes may reveal a secret.
_SOURCES_WITH_FORMATS = (*_FILE_SOURCES, NoteSource.FILE_CHANGE, NoteSource.STDOUT)
# These notes hold step ids, seconds, a digest of code, and the directories that a replay needs.
_UNREDACTED_SOURCES = (NoteSource.TURN, NoteSource.SLEEP, NoteSource.FINGERPRINT, *DIRECTORIES)


class UndecodableError(ValueError):
    """A body cannot be searched for secrets, so it must not be kept."""


def redact_parts(redactor: Redactor, parts: dict[str, Any], *, is_http: bool) -> dict[str, Any]:
    """Return a step's parts, redacted. They are named as in `payload_parts` and `Step`, and any may be absent.

    The result also has `missing`, with the reason, if a body had to be left out.
    """
    clean = dict(parts)
    if is_http:
        clean |= _redact_http(redactor, parts)
    elif "input" in parts:
        clean["input"] = redact_arguments(redactor, parts["input"])
    if "output" in parts and not is_http:
        clean["output"] = redactor.value(parts["output"])
    if "pieces" in parts and not is_http:
        clean["pieces"] = redact_items(redactor, parts["pieces"], parts.get("output"))
    if parts.get("details"):
        clean["details"] = redact_arguments(redactor, parts["details"])
    if "name" in parts:
        clean["name"] = redact_name(redactor, parts["name"])
    for key, part in parts.items():
        if part and key not in _STRUCTURED_PARTS:
            clean[key] = redactor.value(part)
    return clean


def redact_record(redactor: Redactor, record: AnyRecord, body: bytes) -> tuple[AnyRecord, bytes]:
    """Return a spool record and its body, redacted. If either has changed, the record is marked `redacted`."""
    if (record["type"] == "begin" or record["type"] == "end") and _is_clean_record(redactor, record, body):
        return record, body
    fields, new_body = _redact_fields(redactor, record, body)
    if new_body == body and fields.items() <= record.items():
        return record, body
    return cast(AnyRecord, {**record, **fields, "redacted": True}), new_body


def _is_clean_record(redactor: Redactor, record: Mapping[str, Any], body: bytes) -> bool:
    """Search a step's record in one pass, since most hold no secret. False means only that it must be walked."""
    parts, items = {key: record.get(key) for key in _RECORD_PARTS}, record.get("items", ())
    headers: Iterable[Sequence[str]] = ()
    if record.get("kind") in HTTP_KINDS and (request := parts["input"]):
        headers, parts["input"] = request["headers"].items(), [request["url"], request.get("credentials")]
    elif "cuts" in record and (response := parts.pop("output")):
        headers = response["headers"]
    if len(items) > 1 or (body and (not body.startswith(b"{") or wire.header(headers, "content-encoding"))):
        return False
    if len(body) <= MAX_JOINED_LENGTH:
        return _is_clean_head(redactor, headers, *parts.values(), items, as_text(body))
    return _is_clean_head(redactor, headers, *parts.values()) and redactor.is_clean_document(body)


def _redact_fields(redactor: Redactor, record: Record, body: bytes) -> tuple[dict[str, Any], bytes]:
    """Return those fields of a record that may hold sensitive data, and its body, all redacted."""
    parts: dict[str, Any] = {key: record.get(key) for key in _RECORD_PARTS if key in record}
    match record["type"]:
        case "command":
            return {"entry": redact_entry(redactor, record["entry"])}, body
        case "process" if "command" in record:
            return {"command": redact_command(redactor, record["command"])}, body
        case "begin":
            fields = redact_parts(redactor, parts | {"body": body}, is_http=record["kind"] in HTTP_KINDS)
            return fields, fields.pop("body")
        case "end" if "cuts" in record:
            fields = redact_parts(redactor, parts | {"pieces": split_body(body, record["cuts"])}, is_http=True)
            chunks = fields.pop("pieces")
            return fields | {"cuts": list(map(len, chunks))}, b"".join(chunks)
        case "end" if "items" in record:
            fields = redact_parts(redactor, parts | {"pieces": record["items"]}, is_http=False)
            fields["items"] = fields.pop("pieces")
            return fields, body
        case "end" | "crash":
            return redact_parts(redactor, parts, is_http=False), body
    return {}, body


def _redact_http(redactor: Redactor, parts: dict[str, Any]) -> dict[str, Any]:
    clean: dict[str, Any] = {}
    messages: list[tuple[str, str, Any, Any]] = [
        ("input", "body", b"", _redact_request),
        ("output", "pieces", [], redact_response),
    ]
    for head, body, empty, redact in messages:
        if parts.get(head):
            try:
                clean[head], clean[body] = redact(redactor, parts[head], parts.get(body, empty))
            except UndecodableError as error:
                clean[head], clean[body] = redact(redactor, parts[head], empty)
                clean["missing"] = str(error)
    return clean


def redact_name(redactor: Redactor, text: str) -> str:
    """Redact a step's name. A request's or a command's has a space and may hold anything; a function's is code."""
    return redactor.text(text) if " " in text else _redact_secrets_only(redactor, text)


def _redact_secrets_only(redactor: Redactor, text: str) -> str:
    return edits.apply(text, redactor.finder.find(text, broadly=False))


def redact_arguments(redactor: Redactor, arguments: Any, keys: Keys = ("",)) -> Any:
    """Redact a call's arguments. One with a name such as `password` is redacted whatever its value."""
    if not redactor.policy.secrets:
        return redactor.value(arguments, keys)
    named = credentials.redact_fields(
        arguments, lambda name, value: redactor.finder.redact(names.kind_of(name), value), keys[-1]
    )
    return redactor.value(named, keys)


def redact_command(redactor: Redactor, words: list[str]) -> list[str]:
    """Redact a command line. A replay must start its program and script, so only secrets are removed from those."""
    is_code = [index == 0 or word.endswith(".py") or words[index - 1] == "-m" for index, word in enumerate(words)]
    return [
        _redact_secrets_only(redactor, word) if is_code[index] else redactor.text(word)
        for index, word in enumerate(words)
    ]


def redact_entry(redactor: Redactor, entry: dict[str, Any]) -> dict[str, Any]:
    return entry | {key: redact_command(redactor, entry[key]) for key in ("command", "python_command") if key in entry}


def redact_environment(redactor: Redactor, variables: dict[str, str | None]) -> dict[str, str | None]:
    return {key: redact_note(redactor, NoteSource.ENV, key, value)[1] for key, value in variables.items()}


def _redact_url(redactor: Redactor, address: str) -> str:
    """Redact a URL, leaving its host and port readable."""
    origin_length = len(_ORIGIN.findall(address)[0])
    changes = redactor.finder.find(address, broadly=False)
    changes += [edit for edit in redactor.finder.find(address) if edit[0] >= origin_length]
    return edits.apply(address, edits.merge_overlaps(changes))


def _redact_header(redactor: Redactor, name: str, value: str) -> str:
    return value if _PROTOCOL_HEADER.fullmatch(name) or name.lower() == "set-cookie" else redactor.text(value, (name,))


def _is_clean_head(redactor: Redactor, headers: Iterable[Sequence[str]], *others: Any) -> bool:
    values = []
    for name, value in headers:
        if not names.certainty(name):
            values.append(value)
        elif _redact_header(redactor, name, value) is not value:
            return False
    return redactor.is_clean([values, others])


def _redact_request(redactor: Redactor, head: dict[str, Any], body: bytes) -> tuple[dict[str, Any], bytes]:
    headers = head["headers"]
    if not _is_clean_head(redactor, headers.items(), head["url"], head.get("credentials")):
        headers = {name: _redact_header(redactor, name, value) for name, value in headers.items()}
        head = {**head, "url": _redact_url(redactor, head["url"]), "headers": headers}
        if "credentials" in head:  # An origin may name a user.
            entries = (entry.partition(": ") for entry in head["credentials"])
            head["credentials"] = [name + colon + redactor.text(origin) for name, colon, origin in entries]
    clean, is_decoded = _redact_body(redactor, body, headers.get("content-encoding", ""), "")
    return without_encoding(head) if is_decoded else head, clean


def without_encoding(head: dict[str, Any]) -> dict[str, Any]:
    """Return a request's head for a body that redaction has left decoded."""
    return head | {"headers": {name: value for name, value in head["headers"].items() if name != "content-encoding"}}


def redact_response(
    redactor: Redactor, head: dict[str, Any], chunks: list[bytes]
) -> tuple[dict[str, Any], list[bytes]]:
    headers, body = head["headers"], b"".join(chunks)
    encoding, content_type = wire.header(headers, "content-encoding"), wire.header(headers, "content-type")
    if not _is_clean_head(redactor, headers):
        headers = [[name, _redact_header(redactor, name, value)] for name, value in headers]
    clean, is_decoded = _redact_body(redactor, body, encoding, content_type)
    if clean is not body:
        headers = headers_of_new_body(headers, len(body), len(clean), is_decoded=is_decoded)
        if aws_events.CONTENT_TYPE in content_type and not encoding:
            chunks = aws_events.split(clean)
        else:
            chunks = [clean] if encoding else _split_like(chunks, clean)
    return {**head, "headers": headers}, chunks


def headers_of_new_body(headers: list[Any], old_size: int, new_size: int, *, is_decoded: bool) -> list[Any]:
    """Return a response's headers, corrected for a body that redaction has changed."""
    return [
        [name, str(new_size) if name.lower() == "content-length" and value == str(old_size) else value]
        for name, value in headers
        if not _CHECKSUM_HEADER.fullmatch(name) and not (is_decoded and name.lower() == "content-encoding")
    ]


def _redact_body(redactor: Redactor, body: bytes, encoding: str, content_type: str) -> tuple[bytes, bool]:
    """Return the redacted body, and whether it has lost its content encoding."""
    content = decode_body(redactor, body, encoding)
    clean = _redact_aws_stream(redactor, content) if aws_events.CONTENT_TYPE in content_type else redactor.data(content)
    if clean == content:
        return body, False
    if content is not body and (bits := WINDOW_BITS.get(encoding.strip().lower())):
        return zlib.compress(clean, wbits=bits), False
    return clean, content is not body


def decode_body(redactor: Redactor, body: bytes, encoding: str) -> bytes:
    """Return the decoded content of a body, or the body itself if it can be searched as it is."""
    if not body or encoding.strip().lower() in ("", "identity"):
        return body
    content = bytearray()
    try:
        for piece in compression.decompress_chunks([body], encoding):
            content += piece
            if len(content) > MAX_INFLATED_BYTES:
                raise ValueError(f"the {encoding} body inflates to over {MAX_INFLATED_BYTES // 2**20} MiB")
    except ValueError as error:
        is_text = not _BINARY.search(as_text(body))  # Some servers name an encoding that they do not apply.
        if is_text or encoding == "aws-chunked" or not redactor.policy.secrets:
            return body
        raise UndecodableError(f"its body was not kept, since it could not be searched for secrets: {error}") from None
    return bytes(content)


def _redact_aws_stream(redactor: Redactor, body: bytes) -> bytes:
    frames = aws_events.split(body)
    lines = [f"data: {json.dumps(aws_events.read(frame))}" for frame in frames]
    clean = redactor.text("\n".join([*lines, ""])).split("\n")

    def frame(old: bytes, line: str, new: str) -> bytes:
        if line == "data: null":
            return redactor.data(old)
        return old if new == line else aws_events.write(json.loads(new[6:]), lambda value: json.dumps(value).encode())

    return b"".join(map(frame, frames, lines, clean))


def _split_like(chunks: list[bytes], body: bytes) -> list[bytes]:
    """Split a redacted body on the same lines as its original, so that concurrent streams keep their turns."""
    starts = list(accumulate((len(line) + 1 for line in body.split(b"\n")), initial=0))
    cuts, line, column = {0, len(body)}, 0, 0
    for chunk in chunks[:-1]:
        line += chunk.count(b"\n")
        column = len(chunk) - chunk.rfind(b"\n") - 1 + (0 if b"\n" in chunk else column)
        if line + 1 < len(starts):
            cuts.add(min(starts[line] + column, starts[line + 1] - 1))
    return [body[start:end] for start, end in pairwise(sorted(cuts))]


def redact_items(redactor: Redactor, items: list[Any], output: Any = None) -> list[Any]:
    """Redact what a generator yielded, a command wrote or a cursor fetched. A cursor's `output` names columns."""
    if type(output) is dict and "columns" in output:
        items = [_redact_rows(redactor, piece, output["columns"]) for piece in items]
    if len(items) > 1:
        streams: dict[tuple[Any, ...], list[tuple[tuple[Any, ...], Any]]] = {}
        for index, item in enumerate(items):
            for path, leaf in _deltas(item, ()):
                streams.setdefault(path, []).append(((index, *path), leaf))
        items = list(items)
        for stream in (stream for stream in streams.values() if len(stream) > 1):
            texts = [leaf if (data := bytes_in(leaf)) is None else as_text(data) for _, leaf in stream]
            for ((index, *item_path), leaf), old, new in zip(stream, texts, redactor.pieces(texts), strict=True):
                if new != old:
                    replacement = new if leaf is old else with_bytes(leaf, as_bytes(new))
                    items[index] = _replace_at(items[index], item_path, replacement)
    clean: list[Any] = items if redactor.is_clean(items) else redactor.value(items)
    return clean


def _redact_rows(redactor: Redactor, piece: Any, columns: Any) -> Any:
    if type(piece) is dict and "rows" in piece:
        return piece | {"rows": redactor.rows(piece["rows"], columns)}
    return redactor.rows(piece, columns)


def _deltas(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield the path and value of each text or bytes field that may continue in the next item."""
    if type(value) is str or (type(value) is dict and value.get(TAG) == "bytes"):
        if not path or path[-1] in _ITEM_FIELDS:
            yield path, value
    elif type(value) in (dict, list):
        for key, inner in value.items() if type(value) is dict else enumerate(value[:4]):
            yield from _deltas(inner, (*path, key))


def _replace_at(value: Any, path: list[Any], new: Any) -> Any:
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = _replace_at(value[path[0]], path[1:], new)
    return copy


def redact_streams(redactor: Redactor, parts: list[tuple[Any, str]]) -> list[str]:
    """Redact the interleaved pieces of several texts, given as (stream, piece), such as what tasks have printed."""
    streams: dict[Any, list[int]] = {}
    for index, (stream, _) in enumerate(parts):
        streams.setdefault(stream, []).append(index)
    texts = [text for _, text in parts]
    for indexes in streams.values():
        for index, text in zip(indexes, redactor.pieces([texts[index] for index in indexes]), strict=True):
            texts[index] = text
    return texts


def redact_notes(redactor: Redactor, originals: list[AnyNote]) -> list[AnyNote]:
    """Return the notes, redacted. One that needs no change is returned as the same object."""
    searched = [note for note in originals if note.source not in _UNREDACTED_SOURCES]
    has_formats = any(note.source in _SOURCES_WITH_FORMATS for note in searched)
    if not searched or (not has_formats and redactor.is_clean([(note.site, note.value) for note in searched])):
        return originals
    output = [(note.task, note.value) for note in originals if note.source == NoteSource.STDOUT]
    redacted_output = iter(redact_streams(redactor, output))
    redacted = []
    for note in originals:
        if note.source == NoteSource.STDOUT:
            site, value = note.site, next(redacted_output)
        else:
            site, value = redact_note(redactor, note.source, note.site, note.value)
        is_same = site == note.site and value == note.value
        redacted.append(note if is_same else note._replace(site=site, value=value))
    return redacted


def redact_note(redactor: Redactor, source: str, site: str, value: Any) -> list[Any]:
    """Return a note's site and value, redacted. The site is a function's name, a variable's name, or a path."""
    if source in _UNREDACTED_SOURCES or (source == NoteSource.ENV and not value):
        return [site, value]
    if source == NoteSource.ENV:
        return [site, _redact_url(redactor, value) if "://" in value else redactor.text(value)]
    if source == NoteSource.DETAILS:
        return [site, redact_arguments(redactor, value)]
    if source == NoteSource.SOURCES:
        return [site, {redact_site(redactor, path): digest for path, digest in value.items()}]
    if source == NoteSource.FILE_CHANGE:
        action, detail, latest_step = value
        clean_site = redact_site(redactor, site)
        return [clean_site, [action, redactor.value(_redact_file(redactor, site, detail)), latest_step]]
    if source in _FILE_SOURCES and type(value) is list:
        value = [_redact_file(redactor, site, content) for content in value]
    elif source in _FILE_SOURCES:
        value = _redact_file(redactor, site, value)
    return [redact_site(redactor, site), redactor.value(value)]


def _redact_file(redactor: Redactor, path: str, content: Any) -> Any:
    """Return a file's content without the secrets that its format reveals."""
    if not (find_secrets := redactor.policy.secrets and secret_files.scanner_for(path)):
        return content
    data = as_bytes(content) if type(content) is str and "\0" in content else bytes_in(content)
    if data is not None:  # It is not UTF-8, or is UTF-16 without a byte order mark.

        def redact_text(text: bytes) -> bytes:
            return text if b"\0" in text else as_bytes(_redact_file(redactor, path, as_text(text)))

        try:
            clean = compressed.redact(data, redact_text) if compressed.starts_at(data) else redact_text(data)
        except ValueError:  # The general rules meet the same limit, and drop it.
            return content
        return as_text(clean) if type(content) is str else with_bytes(content, clean)
    if type(content) is not str:
        return content
    replacements = [
        (secret, redactor.finder.redact(names.kind_of(secret.name), secret.value)) for secret in find_secrets(content)
    ]
    changes = [(secret.start, secret.end, new) for secret, new in replacements if new != secret.value]
    return edits.apply(content, edits.merge_overlaps(changes))


def redact_site(redactor: Redactor, site: str) -> str:
    """Redact a site. A detector may mistake a plain name for an address, so only secrets are removed from one."""
    return redactor.text(site) if "@" in site or "/" in site or "-" in site else _redact_secrets_only(redactor, site)

"""Prepares a trace's values for a page: truncated to a size that a browser handles, with their images extracted."""

import base64
import binascii
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from markupsafe import Markup, escape

from otel_agent_replay.model.messages import Message
from otel_agent_replay.model.text import truncate
from otel_agent_replay.service.preview import parse_if_json

MAX_LENGTH = 20_000
_MAX_FIELDS = 40
_MAX_EXACT_DIFF_WORDS = 1500
_CHUNK = 200  # Characters. Two long texts are compared by chunks, to find where they start to differ.
# By how their base64 begins. SVG is not among them, since it can hold scripts.
_IMAGE_TYPES = {"iVBORw0KGgo": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif", "UklGR": "image/webp"}
_IMAGE = re.compile(
    rf"(?:data:[\w/+.-]+;base64,)?(?P<data>(?P<magic>{'|'.join(_IMAGE_TYPES)})[\w+/=-]{{24,}})", re.ASCII
)
_JSON_TOKEN = re.compile(r'(?P<string>"[^"\\]*(?:\\.[^"\\]*)*")(?P<key>:)?|\b(?:true|false|null)\b|-?\d[\d.e+-]*')
_WORD = re.compile(r"\d+(?:[.,]\d+)+|\w+|\s+|.")


@dataclass(frozen=True)
class Block:
    """A value, ready to render."""

    # Each field's name, its HTML, and whether it is text rather than JSON. Only an object's fields have names.
    fields: list[tuple[str | None, Markup, bool]]
    image_count: int
    # None unless the value was truncated.
    full_length: int | None


def to_block(value: Any) -> Block:
    images: list[re.Match[str]] = []
    value = _extract_images(parse_if_json(value), images)
    has_fields = isinstance(value, dict) and 0 < len(value) <= _MAX_FIELDS
    items: list[tuple[str | None, Any]] = list(value.items()) if has_fields else [(None, value)]
    texts = [full_text(item) for _, item in items]
    length = sum(map(len, texts))
    max_field_length = MAX_LENGTH
    if length > MAX_LENGTH:  # The long fields share the space.
        max_field_length //= sum(len(text) > MAX_LENGTH // len(texts) for text in texts)
    fields = []
    for (name, item), text in zip(items, texts, strict=True):
        to_html = escape if isinstance(item, str) else _highlight_json
        fields.append((name and truncate(name, 200), to_html(truncate(text, max_field_length)), isinstance(item, str)))
    return Block(fields, len(images), length if length > MAX_LENGTH else None)


def full_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    line = json.dumps(value, ensure_ascii=False, default=str)
    # Indenting is done in Python, and is too slow for megabytes.
    return json.dumps(value, ensure_ascii=False, default=str, indent=2) if 60 < len(line) < 2**20 else line


def indented_json(text: str | bytes) -> Markup | None:
    """Return the start of a JSON object or array, indented and marked up. None for any other text."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict | list):
            indented = ""
            for piece in json.JSONEncoder(ensure_ascii=False, indent=2).iterencode(value):
                indented += piece
                if len(indented) > MAX_LENGTH:
                    break
            return _highlight_json(truncate(indented, MAX_LENGTH))
    return None


def _highlight_json(text: str) -> Markup:
    """Mark up the syntax of JSON, which may have been truncated anywhere."""
    fragments = []
    end = 0
    for token in _JSON_TOKEN.finditer(text):
        css_class = token.lastgroup or "literal"
        fragments += [text[end : token.start()], Markup('<span class="{}">{}</span>').format(css_class, token[0])]
        end = token.end()
    return Markup().join([*fragments, text[end:]])


def image(value: Any, number: int) -> tuple[bytes, str] | None:
    """Return the bytes and the media type of one of the images that `to_block` has counted."""
    images: list[re.Match[str]] = []
    _extract_images(parse_if_json(value), images)
    with suppress(IndexError, binascii.Error):
        return base64.urlsafe_b64decode(images[number]["data"] + "=="), _IMAGE_TYPES[images[number]["magic"]]
    return None


def _extract_images(value: Any, images: list[re.Match[str]]) -> Any:
    """Return the value with a label in place of each base64 image, and append those to `images`."""
    if isinstance(value, dict):
        return {str(key): _extract_images(item, images) for key, item in value.items()}
    if isinstance(value, list):
        return [_extract_images(item, images) for item in value]
    match = _IMAGE.fullmatch(value) if isinstance(value, str) else None
    if match and (match["magic"] != "UklGR" or match["data"][11:15] == "XRUJ"):  # A WAV file begins as WebP does.
        images.append(match)
        return f"(image {len(images)})"
    return value


def message_text(message: Message) -> str:
    return "\n".join(full_text(part.get("content", part.get("response", part))) for part in message["parts"])


def mark_differences(old_value: Any, new_value: Any) -> tuple[Markup, Markup]:
    """Return both values with the words that differ marked. Long ones start near their first difference."""
    old, new = full_text(old_value), full_text(new_value)
    start = 0
    if max(len(old), len(new)) > 2000:
        offsets = range(0, len(old), _CHUNK)
        differing = (offset for offset in offsets if old[offset : offset + _CHUNK] != new[offset : offset + _CHUNK])
        start = max(next(differing, 0) - _CHUNK, 0)
    ellipsis = "…" if start else ""
    old_words, new_words = (_WORD.findall(ellipsis + truncate(text[start:], 4000)) for text in (old, new))
    is_long = max(len(old_words), len(new_words)) > _MAX_EXACT_DIFF_WORDS
    old_html, new_html = [], []
    opcodes = SequenceMatcher(None, old_words, new_words, autojunk=is_long).get_opcodes()
    for tag, old_start, old_end, new_start, new_end in opcodes:
        old_html.append(_mark(tag, old_words[old_start:old_end]))
        new_html.append(_mark(tag, new_words[new_start:new_end]))
    return Markup().join(old_html), Markup().join(new_html)


def _mark(tag: str, words: list[str]) -> str:
    text = "".join(words)
    return text if tag == "equal" or not text else Markup("<mark>{}</mark>").format(text)

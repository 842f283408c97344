"""Secrets in compressed and UTF-16 content, which still decodes afterwards."""

import bz2
import gzip
import lzma
import random
import tracemalloc

import pytest

from otel_agent_replay.model import values
from otel_agent_replay.model.records import NoteSource
from otel_agent_replay.redact import placeholders, secrets, steps
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from tests.redact.samples import RANDOM

FORMATS = {
    "gzip": lambda text: gzip.compress(text.encode(), mtime=0),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    **{name: lambda text, name=name: text.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be")},
}


@pytest.mark.parametrize("encode", FORMATS.values(), ids=FORMATS)
@pytest.mark.parametrize("size", [0, 20_000])
def test_a_known_secret(encode, size):
    secrets.learn_variable("SHOP_API_KEY", RANDOM)
    text = f"The lines: é😀 {' '.join(map(str, random.Random(0).sample(range(10**6), size)))} use § now"

    clean = Redactor(Policy()).data(encode(text.replace("§", RANDOM)))

    assert clean == encode(text.replace("§", placeholders.make("SHOP_API_KEY", RANDOM)))


@pytest.mark.parametrize("encode", FORMATS.values(), ids=FORMATS)
def test_a_settings_file(encode):
    text = "[database]\r\npassword = §\r\nuser = ada\r\n"
    content = values.encode(encode(text.replace("§", "My key is under the mat.")))

    _, clean = steps.redact_note(Redactor(Policy()), NoteSource.FILE, "app.ini", content)

    assert values.decode(clean) == encode(text.replace("§", placeholders.make("secret", "My key is under the mat.")))


def test_utf16_among_other_data():
    secrets.learn_variable("SHOP_API_KEY", RANDOM)

    def packet(key):
        return b"\1\2\3" + key.encode("utf-16-le") + b"\0\0\xff" + key.encode()

    for prefix in (b"", "A long name".encode("utf-16-le") + b"\0\0"):
        clean = Redactor(Policy()).data(prefix + packet(RANDOM))
        assert clean == prefix + packet(placeholders.make("SHOP_API_KEY", RANDOM))


@pytest.mark.parametrize("compress", [bz2.compress, lzma.compress])
def test_damaged_content_is_searched_as_far_as_it_goes(compress):
    whole = compress(b"An ordinary text")

    for data in (whole[:20], whole[:15] + bytes(30), whole + b"rest"):
        assert Redactor(Policy()).data(data) == data


def test_a_bomb_is_dropped_in_bounded_memory():
    bomb = lzma.compress(b" " * 2**23, preset=0) * 2**7  # A gibibyte.
    tracemalloc.start()
    try:
        clean = Redactor(Policy()).data(bomb)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert placeholders.PATTERN.fullmatch(clean.decode()) and peak < 20 * 2**20

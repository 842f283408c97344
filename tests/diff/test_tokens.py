import base64

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_agent_replay.diff import tokens

UUIDS = "0198c2f4-7a10-7b31-9f00-5d2f6c1e9a77", "019b0e55-02c4-7e9d-a113-0c7be4d1f208"


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["order-1a2b3c4d is late", "order-99ffe012 is late"], [("1a2b3c4d", "99ffe012")]),
        (["took 9.5s", "took 12.25s"], [("9.5", "12.25")]),
        (["took 9e-05", "took 0.0012"], [("9e-05", "0.0012")]),
        (["/proc/7/status", "/proc/41877/status"], [("7", "41877")]),
        (
            ["at 2026-01-02 03:04:05.6", "at 2026-01-09 13:14:15.7"],
            [("2026-01-02 03:04:05.6", "2026-01-09 13:14:15.7")],
        ),
        ([f"run_{id_}" for id_ in UUIDS], [UUIDS]),
        (["state=ab_cd-ef", "state=-bXcd9e_"], [("ab_cd-ef", "-bXcd9e_")]),
        (["buy milk 1a2b", "buy silk 77fe"], [("milk", "silk"), ("1a2b", "77fe")]),
        (["same", "same"], []),
    ],
)
def test_tokens_of_one_form_are_aligned(texts, expected):
    assert tokens.align(texts) == expected


@pytest.mark.parametrize(
    "texts",
    [["buy milk", "buy butter"], ["buy milk", "buy milk now"], ["a, b", "a; b"], ["id 1a2b", "id 1a2b3c"], ["5", "-5"]],
)
def test_another_form_is_not_aligned(texts):
    assert tokens.align(texts) is None


@pytest.mark.parametrize(
    ("recorded", "actual"),
    [({"a": 1234}, {"a": "1234"}), ({"a": None}, {"a": "ab"}), ({"a": 1}, {}), ({}, {"a": 1}), ([True], [False])],
)
def test_another_type_or_shape_is_another_form(recorded, actual):
    assert tokens.between(recorded, actual) is None


def test_a_key_may_be_an_id():
    assert tokens.between({"jobs": {"1a2b3c": 1}}, {"jobs": {"77fe01": 1}}).tokens == [("1a2b3c", "77fe01")]


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.binary(min_size=9, max_size=9), min_size=2, max_size=4))
def test_random_ids_of_one_size_always_have_one_form(draws):
    for encode in (
        bytes.hex,
        lambda draw: base64.urlsafe_b64encode(draw).decode(),
        lambda draw: base64.b64encode(draw).decode(),
    ):
        assert tokens.align([f"see /jobs/{encode(draw)}.json, then stop" for draw in draws]) is not None


def test_only_whole_tokens_are_replaced():
    text = "1a2b3c4d, tmp_1a2b3c4d and 1a2b3c4d5e"

    assert tokens.replace(text, {"1a2b3c4d": "ffffffff"}) == "ffffffff, tmp_ffffffff and 1a2b3c4d5e"


def test_a_duration_may_change_its_unit_and_padding():
    assert tokens.differ_in_numerals("=== 1 passed in 900ms ===", "== 1 passed in 1.25s ===")
    assert not tokens.differ_in_numerals("=== 1 passed in 900ms ===", "=== 1 failed in 900ms ===")


def test_an_id_is_renewed_whole_although_both_values_have_a_separator_in_one_place():
    recorded, actual = {"nonce": "LMmxl7WMc1ePD_Nr", "file": "day-1"}, {"nonce": "q83Zk0pTw5aBc_x9", "file": "day-2"}

    renewed = dict(tokens.between(recorded, actual).renewed_words)

    assert renewed == {"LMmxl7WMc1ePD_Nr": "q83Zk0pTw5aBc_x9"}
    assert tokens.replace('{"nonce": "LMmxl7WMc1ePD_Nr"}', renewed) == '{"nonce": "q83Zk0pTw5aBc_x9"}'

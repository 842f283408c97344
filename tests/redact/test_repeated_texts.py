"""A text that was found clean is not searched again, unless something has changed."""

import base64
import json

import pytest

from otel_agent_replay.model.values import encode
from otel_agent_replay.redact import inbound, secrets
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from tests.redact import samples

SHORT, SHORTEST_PRESENTED = "k7Qw2zR9pL4x", "k7Qw2zR9pL4xT6vB8nM3cY"


@pytest.mark.parametrize("form", ["{}", "It was {} yesterday.", '[{{"a":"b"}},{{"c":"{}"}}]'])
@pytest.mark.parametrize(
    ("secret", "learn"),
    [
        (SHORT, lambda _, value: secrets.learn_variable("SHOP_API_KEY", value)),
        (SHORT, lambda _, value: secrets.learn_sent("authorization", value)),
        (SHORT, lambda redactor, value: redactor.text(f"password={value}")),
        (SHORTEST_PRESENTED, lambda _, value: inbound.redact_header("authorization", f"Bearer {value}")),
    ],
    ids=["variable", "sent", "context", "presented"],
)
def test_a_clean_text_is_searched_again_for_a_new_secret(form, secret, learn):
    redactor, text = Redactor(Policy()), form.format(secret)
    assert redactor.text(text) == text

    learn(redactor, secret)

    assert secret not in redactor.text(text)


def test_a_text_that_was_clean_in_one_field_is_redacted_in_another():
    value = {"name": SHORT, "password": SHORT}

    assert Redactor(Policy()).value(value)["password"] != SHORT


def among_plain_values(value):
    return {"rows": [[1, "it's", None], [2.5, value, 'a "quote'], [3, "plain", True]]}


def test_a_search_of_all_texts_at_once_misses_nothing_that_a_walk_redacts():
    texts = [form.replace("*", secret) for form, secret in samples.SECRETS]
    claims = base64.urlsafe_b64encode(b'{"sub":"1","pwd":"abcdef"}').decode().rstrip("=")
    values = [
        *texts,
        *(wrap(text) for text in texts for wrap in samples.WRAPPINGS.values()),
        f"eyJhbGciOiJub25lIn0.{claims}.x",
        "".join(f'data:{{"text":"{samples.TOKEN[at : at + 5]}"}}\n' for at in range(0, 40, 5)),
        ["insert into the form what's due", "INSERT INTO users (name, password) VALUES ('ada', 'opensesame')"],
        {"password": "opensesame"},
        {"password": 12345678},
        {samples.TOKEN: 1},
        {"columns": ["password"], "rows": [["opensesame"]]},
        encode({1: 2, "password": "opensesame"}),
        encode(b"password=hunter22"),
    ]
    redacted = [value for value in values if Redactor(Policy()).value(value) != value]

    assert len(redacted) > 0.95 * len(values)
    assert [value for value in redacted if Redactor(Policy()).is_clean(among_plain_values(value))] == []
    assert Redactor(Policy()).is_clean(among_plain_values("Where is parcel 7?"))


def test_texts_that_were_clean_together_are_searched_again_for_a_new_secret():
    redactor, value = Redactor(Policy()), among_plain_values(SHORT)
    assert redactor.is_clean(value)

    secrets.learn_variable("SHOP_API_KEY", SHORT)

    assert not redactor.is_clean(value)


def test_a_prompt_that_continues_another_is_searched_wherever_it_or_the_secrets_have_changed():
    def prompt(*texts):
        return json.dumps({"messages": [{"role": "user", "content": text} for text in texts]}).encode()

    redactor = Redactor(Policy())
    assert redactor.is_clean_document(prompt(SHORT, "b", "c"))
    assert redactor.is_clean_document(prompt(SHORT, "b", "c", "d"))
    assert not redactor.is_clean_document(prompt(SHORT, "b", "c", samples.TOKEN, "e"))
    assert not redactor.is_clean_document(prompt(SHORT, samples.TOKEN, "c", "d"))

    secrets.learn_variable("SHOP_API_KEY", SHORT)

    assert not redactor.is_clean_document(prompt(SHORT, "b", "c", "d", "e"))

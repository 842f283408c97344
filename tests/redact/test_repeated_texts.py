"""A text that was found clean is not searched again, unless something has changed."""

import pytest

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


def test_a_cell_is_redacted_in_a_table_as_it_is_alone():
    texts = [form.replace("*", secret) for form, secret in samples.SECRETS]
    for text in (wrap(text) for text in texts for wrap in samples.WRAPPINGS.values()):
        rows = [[number, "it's", "plain"] for number in range(20)]
        rows[9][2] = text

        assert Redactor(Policy()).value(rows)[9][2] == Redactor(Policy()).value(text)

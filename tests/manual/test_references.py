import pytest

from tests.manual.pages import PAGES
from tests.manual.references import REFERENCES


@pytest.mark.parametrize("name", REFERENCES)
def test_a_generated_page_is_up_to_date(name):
    assert PAGES[name].read_text(encoding="utf-8") == REFERENCES[name](), "Run `make docs`."

"""Renders a model's Markdown. HTML in it stays text, an image becomes a link, and only absolute links are followed."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markupsafe import Markup

_SAFE_URL = re.compile(r"(?i)https?://|mailto:")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_SAFE_URL.match(url))


def _fit_to_page(state: StateCore) -> None:
    for block in state.tokens:
        block.attrs.pop("style", None)  # A table's alignment, which the content security policy would refuse.
        if block.type in ("heading_open", "heading_close"):  # The page's own headings come first.
            block.tag = f"h{min(int(block.tag[1]) + 3, 6)}"
        for token in block.children or ():
            if token.type == "image":
                token.type = "html_inline"
                token.content = _image_link(str(token.attrs["src"]), token.content)
            elif token.type == "link_open":
                token.attrs |= {"title": token.attrs["href"], "target": "_blank", "rel": "noreferrer noopener"}


def _image_link(url: str, description: str) -> str:
    link = Markup('<a href="{0}" title="{0}" target="_blank" rel="noreferrer noopener">(image: {1})</a>')
    return str(link.format(url, description or url))


# A link's definition would not be shown, so it is left as text.
_parser = _Parser("js-default", {"html": False, "breaks": True}).disable("reference")
_parser.core.ruler.push("fit_to_page", _fit_to_page)


def to_html(text: str) -> Markup:
    return Markup(_parser.render(text))

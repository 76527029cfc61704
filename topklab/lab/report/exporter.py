"""nbconvert's exporter, set up for a page that several notebooks share."""

import base64
import html
import mimetypes
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import jinja2
from bs4 import BeautifulSoup
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import InvalidNotebook

# What Markdown produces, and what people add to format a cell. Any other tag, such as the one in Row<T>, is text.
_FORMATTING_TAGS = (
    "h[1-6]|p|div|center|blockquote|pre|hr|details|summary|ul|ol|li|dl|dt|dd|table|thead|tbody|tr|th|td|"
    "a|img|br|span|font|code|kbd|b|strong|i|em|u|s|del|small|sub|sup"
)
_OTHER_OPENING_BRACKET = re.compile(rf"<(?!/?({_FORMATTING_TAGS})[\s/>]|!--.*?-->)", re.IGNORECASE | re.DOTALL)


class PageExporter(HTMLExporter):
    """Exports text and outputs without the code."""

    def __init__(self) -> None:
        super().__init__(
            template_name="basic",
            exclude_input=True,
            exclude_output_prompt=True,
            exclude_anchor_links=True,
        )

    @jinja2.pass_context
    def markdown2html(self, context: Any, source: str) -> str:
        """nbconvert passes all HTML on, so a stray <script> in a sentence would hide the rest of the page."""
        try:
            rendered = super().markdown2html(context, source)
        except InvalidNotebook:  # The cell was copied from another notebook, without its attached picture.
            return f"<pre>{html.escape(source)}</pre>"
        return _OTHER_OPENING_BRACKET.sub("&lt;", rendered)


def embed_pictures(page: BeautifulSoup, folder: Path) -> None:
    """Copy into the page the pictures that a notebook in this folder shows by their paths. The page lies elsewhere."""
    for picture in page.find_all("img", src=True):
        path = folder / unquote(str(picture["src"]))
        # Path.is_file would raise for a picture that is embedded already, because its "name" is too long.
        if os.path.isfile(path):  # noqa: PTH113
            kind, _ = mimetypes.guess_type(path)
            picture["src"] = f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"

"""Names that need escaping, and a reader for the pages of the site."""

import html
import re

from tests.scores.factories import OUT

SPECIAL_NAMES = ["<script>document.title='x'</script>", "=cmd()", "a|b", "50%_x", "_$\\x$", "[&]{\x01}"]


def read_page_text(page, section=None):
    source = (OUT / f"{page}.html").read_text("utf-8")
    source = re.search(rf'<section id="{section}">.*?</section>', source, re.DOTALL)[0] if section else source
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", source)).split())

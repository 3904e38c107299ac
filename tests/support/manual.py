"""The examples in docs/."""

import re
from pathlib import Path


def blocks(page, language="python"):
    """A page is a name in docs/, or a whole path."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text("utf-8")
    return re.findall(f"(?s)```{language}\n(.*?)```", text)

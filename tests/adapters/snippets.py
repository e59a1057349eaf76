"""The code in docs/trainers.md, so that tests run just what a reader would copy."""

import re
from pathlib import Path

_PAGE = Path(__file__).parents[2] / "docs" / "trainers.md"


def snippet(heading, language="python", number=0):
    """A fenced block under a second-level heading."""
    section = _PAGE.read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"^```{language}\n(.*?)^```$", section, re.DOTALL | re.MULTILINE)[number]


def run_snippet(heading, number=0, **names):
    """Run a Python block in this process, and give its variables."""
    exec(snippet(heading, number=number), names)
    return names

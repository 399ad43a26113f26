"""Extract and run the manual's examples."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.S | re.M)


def extract_commands(page):
    """Return the arguments of each `salf` command in the shell blocks of `page`."""
    text = "".join(extract_code_blocks(page, "sh")).replace("\\\n", "")
    lines = (line for line in text.splitlines() if line.startswith("salf "))
    return [shlex.split(line, comments=True)[1:] for line in lines]


def run_page_commands(page, salf):
    assert extract_commands(page)
    return [salf(*command) for command in extract_commands(page)]


def run_page_python(page):
    for block in extract_code_blocks(page, "python"):
        exec(block, {"__name__": "__main__"})

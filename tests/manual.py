"""Running a manual's snippets, which simulate the files that they read."""

import re
import shlex
from pathlib import Path

from mcesid.cli.main import main

ROOT = Path(__file__).parents[1]


def snippets(page):
    """The page's Python blocks and `mcesid` commands, in order."""
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    found = []
    for language, code in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
        if language == "python":
            found.append(["python", code])
        elif language == "sh":
            found += [["mcesid", command] for command in re.findall(r"(?m)^mcesid (.*)", code)]
    return found


def run_snippets(snippets, page):
    """The names that the Python blocks define."""
    names = {}
    for language, code in snippets:
        if language == "python":
            exec(compile(code, page, "exec"), names)
        else:
            assert main(shlex.split(code)) == 0, code
    return names

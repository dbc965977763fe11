"""Running a page of the manual, which simulates the files that it reads."""

import re
import runpy
import shlex
from pathlib import Path

from mcesid.cli.main import main

ROOT = Path(__file__).parents[1]


def _run_commands(code):
    """Those of mcesid and of the examples. The others install or measure."""
    for command in re.split(r"\n| && ", code.replace("\\\n", " ")):
        match shlex.split(command, comments=True):
            case ["mcesid", *words]:
                assert main(words) == 0, command
            case ["python", script] if script.startswith("examples/"):
                runpy.run_path(script, run_name="__main__")


def run_page(page):
    """The names that its Python blocks define."""
    names = {}
    for language, code in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "sh":
            _run_commands(code)
    return names


def broken_links(page):
    links = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    return [link for link in links if not (page.parent / link).exists()]

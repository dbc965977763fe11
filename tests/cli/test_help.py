"""The help of the program and of each command."""

import pytest

from mcesid import __version__
from mcesid.cli.main import COMMANDS, main


def printed_help(capsys, *words):
    with pytest.raises(SystemExit) as stop:
        main([*words, "--help"])
    assert stop.value.code == 0
    return capsys.readouterr().out


def test_the_programs_help_lists_every_command(capsys):
    text = printed_help(capsys)
    assert [command for command in COMMANDS if command not in text] == []
    assert "95% bands" in " ".join(text.split())


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_prints_its_help(capsys, command):
    text = printed_help(capsys, command)
    assert text.startswith(f"usage: mcesid {command}")
    assert "%%" not in text


@pytest.mark.parametrize(
    ("flag", "beginning"), [("-h", "usage: mcesid"), ("--version", f"mcesid {__version__}")]
)
def test_the_program_describes_itself(capsys, flag, beginning):
    with pytest.raises(SystemExit, match="0"):
        main([flag])
    assert capsys.readouterr().out.startswith(beginning)

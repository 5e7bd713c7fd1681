"""The `parkes-im` command."""

import ast
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click.shell_completion import get_completion_class

import parkes_im.tasks as tasks
from parkes_im import __version__, process, shell
from parkes_im.cli.command import TaskCommand
from parkes_im.errors import TaskError
from parkes_im.runtime import display

MAIN_TASKS = ("flagdata_sigma", "extract_patches", "train_inpaint", "inpaint_spectra", "fgremove", "imaging_cl")

_SETTINGS: dict[str, Any] = {"help_option_names": ["-h", "--help"], "max_content_width": 120}
_PASS_ON = {"ignore_unknown_options": True, "allow_interspersed_args": False}
# Bash must not put a blank after `name=`.
_BASH_ASSIGNMENT = """
{function}_assign() {{ {function} "$@"; [[ ${{COMPREPLY[0]}} != *= ]] || compopt -o nospace; }}
complete -o nosort -F {function}_assign {program}
"""


class Tasks(click.Group):
    """All the tasks. Only the one that is asked for is imported."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*tasks.__all__, *self.commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands or (ctx.resilient_parsing and cmd_name not in tasks.__all__):
            return self.commands.get(cmd_name)
        return TaskCommand(shell.find(cmd_name))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Tasks"):
            formatter.write_dl([(name, _headline(name)) for name in tasks.__all__])
        with formatter.section("Other commands"):
            formatter.write_dl([(name, command.get_short_help_str(100)) for name, command in self.commands.items()])


def _headline(name: str) -> str:
    """The first line of a task's docstring, read without importing it."""
    module = ast.parse(Path(tasks.__file__).with_name(f"{name}.py").read_bytes())
    function = next(node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == name)
    return (ast.get_docstring(function) or "").partition("\n")[0]


@click.group(cls=Tasks, subcommand_metavar="TASK name=value ...")
@click.version_option(__version__, prog_name="parkes_im")
def parkes_im() -> None:
    """Tasks for single-dish 21-cm intensity mapping. `parkes-im TASK --help` describes one."""


@parkes_im.command(context_settings=_PASS_ON)
@click.argument("task", type=click.Choice(tasks.__all__), metavar="TASK")
@click.argument("values", nargs=-1, metavar="[name=value ...]")
def inp(task: str, values: tuple[str, ...]) -> None:
    """Show a task's parameters, as a file that can be saved and edited."""
    _invoke(TaskCommand(shell.find(task)), f"parkes-im {task}", ["--inp", *values])


@parkes_im.command(context_settings=_PASS_ON)
@click.argument("file", type=click.Path())
@click.argument("values", nargs=-1, metavar="[name=value ...]")
def go(file: str, values: tuple[str, ...]) -> None:
    """Run the task of a parameter file, with any changes."""
    task, _ = shell.tget(file)
    _invoke(TaskCommand(task), f"parkes-im {task.name}", [f"--params={file}", *values])


@parkes_im.command()
@click.argument("name", type=click.Choice(["bash", "zsh", "fish"]))
def completion(name: str) -> None:
    """Print the script that makes a shell complete our commands.

    Load it with: eval "$(parkes-im completion bash)"
    """
    completer = get_completion_class(name)
    assert completer
    for program in ("parkes-im", *MAIN_TASKS):
        script = completer(parkes_im, {}, program, f"_{program}_COMPLETE".replace("-", "_").upper())
        click.echo(script.source())
        if name == "bash":
            click.echo(_BASH_ASSIGNMENT.format(function=script.func_name, program=program))


def main() -> None:
    with process.dedicated():
        run(sys.argv[1:], Path(sys.argv[0]).name)


def run(words: Sequence[str], program: str = "parkes-im") -> None:
    """Run a command line, or the task after which the program is named. A failure ends in one line on stderr."""
    args = list(words) or ["--help"]
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # a batch system's stop clears drafts away
    try:
        if program in MAIN_TASKS:
            _invoke(TaskCommand(shell.find(program)), program, args)
        else:
            _invoke(parkes_im, "parkes-im", args)
    except KeyboardInterrupt:
        _fail("interrupted; no unfinished output was kept", 130)
    except click.ClickException as error:
        _fail(error.format_message(), 2)
    except Exception as error:
        if "--debug" in args:
            raise
        if isinstance(error, OSError) and error.filename:
            _fail(f"{error.filename}: {error.strerror}")
        if isinstance(error, TaskError):
            _fail(str(error))
        _fail(f"{' '.join(args[:2])}: unexpected {type(error).__name__}: {error} (--debug shows where)")
    finally:
        signal.signal(signal.SIGTERM, handler)


def _invoke(command: click.Command, program: str, args: list[str]) -> None:
    try:
        command.main(args, prog_name=program, standalone_mode=False, **_SETTINGS)
    except click.Abort as abort:  # click takes every EOFError for Ctrl-D, but here it means a file that ends too soon
        raise abort.__cause__ or KeyboardInterrupt from None


def _fail(message: str, status: int = 1) -> None:
    click.echo(f"error: {display.printable(' '.join(message.splitlines()))}", err=True)
    sys.exit(status)

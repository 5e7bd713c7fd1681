"""The `parkes-im` command."""

import ast
import json
import logging
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from parkes_im import __version__, tasks
from parkes_im.errors import TaskError
from parkes_im.runtime import display
from parkes_im.runtime.task import REQUIRED, Parameter, Task, suggest


class TaskCommand(click.Command):
    """A task's command. It takes `name=value` as well as `--name value`."""

    def __init__(self, task: Task) -> None:
        flags = [
            click.Option(["--json", "as_json"], is_flag=True, help="Print the summary as JSON."),
            click.Option(["--quiet"], is_flag=True, help="Show no progress, and log only warnings."),
            click.Option(["--debug"], is_flag=True, help="Show a traceback on failure."),
        ]
        examples = "".join(f"  {line}\n" for line in task.examples.splitlines() if line)
        super().__init__(
            task.name,
            callback=self.run,
            params=[*map(_option, task.parameters.values()), *flags],
            help=task.description,
            epilog=f"\b\nExamples:\n{examples}",
            options_metavar="name=value ...",
        )
        self.task = task

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, args if ctx.resilient_parsing else list(self._as_options(args)))

    def _as_options(self, args: Sequence[str]) -> Iterator[str]:
        """`name=value` as `--name=value`. Bare words continue a list, as when a shell expands `--infiles *.fits`."""
        name, awaited = "", False
        for word in args:
            assignment = re.fullmatch(r"(--)?([A-Za-z_]\w*)=(.*)", word, flags=re.DOTALL)
            kind = self.task.parameters[name].kind if name in self.task.parameters else None
            if word.startswith("--") or word == "-h":
                name, awaited = word[2:].partition("=")[0], not assignment
                yield word
            elif assignment and not (awaited and kind and kind.base is not bool):
                name, awaited = assignment[2], False
                if name not in self.task.parameters:
                    raise TaskError(f"{self.name} has no parameter {name!r}{suggest(name, self.task.parameters)}")
                yield f"--{word}"
            elif awaited:
                awaited = False
                yield word
            elif kind and kind.container:
                yield f"--{name}={word}"
            else:
                raise TaskError(f"{word}: give parameters as name=value, with no blanks around the =")

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [CompletionItem(f"{name}=") for name in self.task.parameters if name.startswith(incomplete)]
        return names + super().shell_complete(ctx, incomplete)

    def run(self, *, as_json: bool, quiet: bool, debug: bool, **options: tuple[str, ...]) -> None:
        logging.basicConfig(format="%(levelname)s %(message)s")
        logging.getLogger("parkes_im").setLevel(logging.WARNING if quiet else logging.INFO)
        given: dict[str, Any] = {}
        for name, values in options.items():
            if len(values) > 1 and not self.task.parameters[name].kind.container:
                raise TaskError(f"{name} is given more than once")
            if values:
                given[name] = values if len(values) > 1 else values[0]
        summary = self.task(**given)
        click.echo(json.dumps(summary) if as_json else "\n".join(display.lines(summary)))


class Tasks(click.Group):
    """All the tasks. Only the one that is asked for is imported."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*tasks.__all__, *self.commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in tasks.__all__:
            return TaskCommand(getattr(tasks, cmd_name))
        if cmd_name not in self.commands and not ctx.resilient_parsing:
            raise TaskError(f"there is no task {cmd_name!r}{suggest(cmd_name, self.list_commands(ctx))}")
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Tasks"):
            formatter.write_dl([(name, _headline(name)) for name in tasks.__all__])


def _headline(name: str) -> str:
    """The first line of a task's docstring, read without importing it."""
    module = ast.parse(Path(tasks.__file__).with_name(f"{name}.py").read_bytes())
    function = next(node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == name)
    return (ast.get_docstring(function) or "").partition("\n")[0]


def _option(parameter: Parameter) -> click.Option:
    kind = parameter.kind
    if parameter.default is REQUIRED:
        note = "  [required]"
    else:
        note = f"  [default: {kind.show(parameter.default)}]" if kind.show(parameter.default) else ""
    bare: dict[str, Any] = {"is_flag": False, "flag_value": "true"} if kind.base is bool else {}
    return click.Option(
        [f"--{parameter.name}", parameter.name], multiple=True, metavar=kind.label, help=parameter.help + note, **bare
    )


@click.group(cls=Tasks, subcommand_metavar="TASK name=value ...")
@click.version_option(__version__, prog_name="parkes_im")
def parkes_im() -> None:
    """Tasks for single-dish 21-cm intensity mapping. `parkes-im TASK --help` describes one."""


def main(args: Sequence[str] | None = None) -> None:
    """Run a command line. A failure ends in one line on stderr, and a non-zero status."""
    args = list(sys.argv[1:] if args is None else args) or ["--help"]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a batch system's stop clears drafts away
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 120}
    try:
        parkes_im.main(args, prog_name="parkes-im", standalone_mode=False, **settings)  # type: ignore[call-overload]
    except (click.Abort, KeyboardInterrupt):
        _fail("interrupted; no unfinished output was kept", 130)
    except click.ClickException as error:
        _fail(error.format_message(), 2)
    except Exception as error:
        if "--debug" in args:
            raise
        if isinstance(error, TaskError):
            _fail(str(error), 1)
        _fail(f"{' '.join(args[:2])}: unexpected {type(error).__name__}: {error} (--debug shows where)", 1)


def task_main() -> None:
    """Run the task that the command is named after."""
    main([Path(sys.argv[0]).name, *(sys.argv[1:] or ["--help"])])


def _fail(message: str, status: int) -> None:
    click.echo(f"error: {display.printable(' '.join(message.splitlines()))}", err=True)
    sys.exit(status)

"""A task as a click command."""

import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from parkes_im import shell
from parkes_im.errors import TaskError
from parkes_im.runtime import display
from parkes_im.runtime.kinds import REQUIRED, Parameter, suggest
from parkes_im.runtime.task import Task


class TaskCommand(click.Command):
    """It takes `name=value` as well as `--name value`."""

    def __init__(self, task: Task) -> None:
        file = click.Path(path_type=Path)
        flags = [
            click.Option(["--params", "_params"], type=file, help="Take values from a parameter file."),
            click.Option(["--save", "_save"], type=file, help="Save the values to a parameter file."),
            click.Option(["--inp", "_inp"], is_flag=True, help="Show the values, and do not run."),
            click.Option(["--json", "_json"], is_flag=True, help="Print the summary as JSON."),
            click.Option(["--quiet", "_quiet"], is_flag=True, help="Show no progress, and log only warnings."),
            click.Option(["--debug"], is_flag=True, expose_value=False, help="Show a traceback on failure."),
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

    def run(
        self, _params: Path | None, _save: Path | None, _inp: bool, _json: bool, _quiet: bool, **typed: Any
    ) -> None:
        logging.basicConfig(format="%(levelname)s %(message)s")
        logging.getLogger("parkes_im").setLevel(logging.WARNING if _quiet else logging.INFO)
        given = (shell.tget(_params, self.task)[1] if _params else {}) | dict(self._given(typed))
        if _save:
            shell.tput(self.task, _save, **given)
        if _inp:
            shell.inp(self.task, **given)
            return
        try:
            _print(self.task(**given), _json)
        except TaskError as error:
            if error.summary:
                _print(error.summary, _json)
            raise

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        # Bash makes three words of `name=value`; other shells keep it whole.
        name, equals, start = incomplete.partition("=")
        if not equals:
            words = ctx.args[:-1] if ctx.args[-1:] == ["="] else ctx.args
            name, start = words[-1] if words[-2:-1] != ["="] and words else "", incomplete
        if name in self.task.parameters:
            return _values(self.task.parameters[name], start, f"{name}=" if equals else "")
        names = [CompletionItem(f"{name}=") for name in self.task.parameters if name.startswith(incomplete)]
        return names + super().shell_complete(ctx, incomplete)

    def _given(self, typed: Mapping[str, tuple[str, ...]]) -> Iterator[tuple[str, Any]]:
        for name, values in typed.items():
            if len(values) > 1 and not self.task.parameters[name].kind.container:
                raise TaskError(f"{name} is given more than once")
            if values:
                yield name, values if len(values) > 1 else values[0]

    def _as_options(self, args: Sequence[str]) -> Iterator[str]:
        """`name=value` as `--name=value`. Bare words continue a list, as when a shell expands `--infiles *.fits`."""
        parameters, name, awaited = self.task.parameters, "", False
        for word in args:
            assignment = re.fullmatch(r"(--)?([A-Za-z_]\w*)=(.*)", word, flags=re.DOTALL)
            kind = parameters[name].kind if name in parameters else None
            if word.startswith("--") or word == "-h":
                name = word[2:].partition("=")[0]
                awaited = not assignment and name not in ("inp", "json", "quiet", "debug")
                yield word
            elif assignment and not (awaited and not (kind and kind.base is bool)):
                name, awaited = assignment[2], False
                if name not in parameters:
                    raise TaskError(f"{self.name} has no parameter {name!r}{suggest(name, parameters)}")
                yield f"--{word}"
            elif awaited:
                awaited = False
                yield word
            elif kind and kind.container:
                yield f"--{name}={word}"
            else:
                raise TaskError(f"{word}: give parameters as name=value, with no blanks around the =")


def _print(summary: Mapping[str, Any], as_json: bool) -> None:
    click.echo(json.dumps(summary) if as_json else "\n".join(display.lines(summary)))


def _option(parameter: Parameter) -> click.Option:
    kind = parameter.kind
    if parameter.default is REQUIRED:
        note = "  [required]"
    else:
        note = f"  [default: {kind.show(parameter.default)}]" if kind.show(parameter.default) else ""
    bare: dict[str, Any] = {"is_flag": False, "flag_value": "true"} if kind.base is bool else {}
    return click.Option(
        [f"--{parameter.name}", parameter.name],
        multiple=True,
        metavar=kind.label,
        help=parameter.help + note,
        shell_complete=lambda ctx, option, start: _values(parameter, start),
        **bare,
    )


def _values(parameter: Parameter, start: str, prefix: str = "") -> list[CompletionItem]:
    kind = parameter.kind
    choices = ("true", "false") if kind.base is bool else tuple(map(str, kind.choices))
    if choices:
        return [CompletionItem(prefix + choice) for choice in choices if choice.startswith(start)]
    return [CompletionItem(prefix + start, type="file")] if kind.base is Path else []

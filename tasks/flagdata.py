"""The flagdata task."""

from pathlib import Path
from typing import Literal

from parkes_im.errors import TaskError
from parkes_im.runtime.task import Summary, task
from parkes_im.selection import Selection


@task
def flagdata(
    infile: Path,
    outfile: Path | None = None,
    *,
    mode: Literal["manual", "list", "unflag", "summary", "restored"] = "manual",
    inpfile: Path | None = None,
    reason: tuple[str, ...] = (),
    selection: Selection,
    overwrite: bool = False,
) -> Summary:
    """Flag or unflag a selection, apply a list of flag commands, or count flags.

    Unlike CASA's flagdata, it writes a new file and leaves its input as it is.

    Parameters
    ----------
    outfile
        The flagged copy. `mode=summary` writes none.
    mode
        `manual` flags the selection and `unflag` clears its flags, except on samples that are not finite. `list`
        applies the commands in `inpfile`, in order, within the selection. `restored` flags the filled samples again.
        `summary` counts flagged and restored samples.
    inpfile
        For `mode=list`: a text file with one command a line, such as `scan='1~3' spw='0:10~20' reason='GPS'`.
    reason
        For `mode=list`: apply only the commands with one of these reasons.

    Examples
    --------
    parkes-im flagdata infile=scan.sdfits outfile=flagged.sdfits beam=13 spw='*:805~806MHz'
    parkes-im flagdata infile=scan.sdfits outfile=flagged.sdfits mode=list inpfile=flags.txt
    parkes-im flagdata infile=flagged.sdfits mode=summary
    """
    from parkes_im.pipeline.hand_flags import Rule, apply_rules, count_flags, read_rules

    if mode == "list" and not inpfile:
        raise TaskError("mode=list needs inpfile=")
    if mode != "list" and (inpfile or reason):
        raise TaskError(f"inpfile and reason belong to mode=list, not to mode={mode}")
    if mode == "summary":
        if outfile:
            raise TaskError(f"{outfile}: mode=summary writes no file; --json prints the counts")
        return count_flags(infile, selection)
    if not outfile:
        raise TaskError(f"{infile}: mode={mode} needs outfile=, as a task never changes its input")
    rules = read_rules(inpfile, reason) if inpfile else [Rule(mode)]
    return apply_rules(infile, outfile, rules, selection, overwrite=overwrite)

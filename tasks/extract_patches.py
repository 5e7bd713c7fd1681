from pathlib import Path
from typing import Annotated

from parkes_im.runtime.kinds import Fraction, Range, Whole
from parkes_im.runtime.task import Summary, task
from parkes_im.selection import Selection


@task
def extract_patches(
    infiles: list[Path],
    outfile: Path,
    *,
    size: Annotated[int, Range(16, 4096)] = 256,
    maxmasked: Fraction = 0.4,
    validation: Annotated[float, Range(0, 0.5)] = 0.2,
    seed: Whole = 0,
    selection: Selection,
    overwrite: bool = False,
) -> Summary:
    """Cut random training patches, with their flags, from flagged spectra.

    A waterfall of n1 cycles and n2 channels gives 3 n1 n2 / size^2 patches. One that is shorter or narrower than `size`
    gives patches as short or narrow as itself. Restored samples count as flagged. No validation sample is in a training
    patch: whole scans are held out if there are enough, else whole beams, else the end of each waterfall.

    Parameters
    ----------
    outfile
        The HDF5 file of patches, for `train_inpaint`.
    size
        The side of a patch, in cycles and channels. The paper tries 128, 256 and 512.
    maxmasked
        The largest flagged fraction of a patch.
    validation
        The fraction of the data held out for validation.

    Examples
    --------
    parkes-im extract_patches infiles='flagged/*.sdfits' outfile=patches.h5
    """
    from parkes_im.pipeline.stream import blocks, selected_layouts
    from parkes_im.runtime.call import history
    from parkes_im.runtime.output import staged
    from parkes_im.runtime.progress import progress
    from parkes_im.training.patches import choose_holdout, waterfalls_of, write_patches

    with staged(outfile, overwrite=overwrite) as draft:
        layouts = [layout for _, layout in selected_layouts(infiles, selection)]
        holdout = choose_holdout(layouts, validation)
        scans = progress(blocks(infiles, selection), "extract_patches", len(layouts))
        counts = write_patches(
            draft,
            (waterfall for path, scan in scans for waterfall in waterfalls_of(scan, path.name)),
            size=size,
            maxmasked=maxmasked,
            validation=validation,
            holdout=holdout,
            seed=seed,
            history=history(),
            source=infiles[0] if len(infiles) == 1 else f"{infiles[0]} and the other inputs",
        )
    return {
        "outfile": outfile,
        "size": size,
        "patches": counts["train"] + counts["valid"],
        "holdout": holdout,
        **counts,
    }

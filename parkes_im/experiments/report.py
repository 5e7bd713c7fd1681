"""Tables and figures from whatever results a folder holds."""

import json

from parkes_im.experiments.figures import figures
from parkes_im.experiments.store import Store
from parkes_im.experiments.tables import tables
from parkes_im.runtime.output import staged


def write_report(store: Store) -> list[str]:
    """Write them beside the results, and return their names."""
    results = store.results()
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items())
    texts = {"results.json": f"{{\n{lines}\n}}\n", "tables.md": tables(results)}
    drawn = {f"{name}.png": figure for name, figure in figures(results, store.examples())}
    for name in (*texts, *drawn):
        with staged(store.folder / name, overwrite=True) as draft:
            if name in texts:
                draft.write_text(texts[name])
            else:
                drawn[name].savefig(draft, dpi=90)
    return [*texts, *drawn]

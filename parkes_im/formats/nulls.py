"""Null tests, in FITS."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from astropy.io import fits

from parkes_im.formats.products import check_product, new_header, open_fits, table
from parkes_im.power.nulls import NullTest

_RESULTS = ("VALUE", "ERR", "COVARIANCE")


def write_nulls(path: Path | str, tests: Sequence[NullTest], history: Iterable[str] = ()) -> None:
    """The table NULLS has a row for each test, and NULL1, NULL2 and so on have their bins."""
    rows = [test.summary() for test in tests]
    overview = {name.upper(): np.array([row[name] for row in rows]) for name in rows[0]}
    hdus = [fits.PrimaryHDU(header=new_header("nulls", history)), table("NULLS", **overview)]
    for number, test in enumerate(tests, 1):
        bins = {name.upper(): np.asarray(column) for name, column in test.bins.items()}
        hdus.append(table(f"NULL{number}", **bins, VALUE=test.values, ERR=test.err, COVARIANCE=test.covariance))
    fits.HDUList(hdus).writeto(path, overwrite=True)


def read_nulls(path: Path | str) -> list[NullTest]:
    """The tests that `write_nulls` wrote."""
    with open_fits(path) as hdus:
        check_product(path, hdus[0].header, "nulls", "holds no null tests")
        return [_test(row, hdus[f"NULL{number}"].data) for number, row in enumerate(hdus["NULLS"].data, 1)]


def _test(row: fits.FITS_record, rows: fits.FITS_rec) -> NullTest:
    return NullTest(
        name=row["NAME"],
        kind=row["KIND"],
        chi2=float(row["CHI2"]),
        dof=int(row["DOF"]),
        bins={name.lower(): np.array(rows[name], float) for name in rows.names if name not in _RESULTS},
        values=np.array(rows["VALUE"], float),
        covariance=np.array(rows["COVARIANCE"], float).reshape(len(rows), -1),
    )

"""Galaxy catalogues as surveys publish them and as people save them."""

import pytest
from astropy import units
from astropy.table import Table

from parkes_im.errors import TaskError
from parkes_im.formats.catalogues import read_catalogue

RA, DEC, Z = [15.5, 359.25], [-0.5, 12.25], [0.75, 0.8]
TEXTS = {
    "csv": "ID,RA,DEC,Z\na,15.5,-0.5,0.75\nb,359.25,12.25,0.8\n",
    "spreadsheet": "\ufeffMy galaxies;;\r\n\r\nRA (deg);Dec (deg);Redshift\r\n15,5;-0,5;0,75\r\n;;\r\n359,25;12,25;0,8",
    "savetxt": "# RA and Dec in degrees\n# ra dec z\n1.55e+01 -5e-01 0.75\n# a note\n359.25   12.25 0.8\n",
    "sexagesimal": "ra\tdec\tzspec\n01:02:00\t\u221200:30:00\t0.75\n23 57 00\t+12 15 00\t0.8\n",
    "vizier": "#Title: x\n_RAJ2000\t_DEJ2000\tz\ndeg\tdeg\t \n---\t---\t---\n15.5\t-0.5\t0.75\n359.25\t12.25\t0.8\n",
    "blanks": "ra,dec,z\n15.5,-0.5,0.75\n1,1,-99\n2,,0.5\n3,n/a,0.5\n359.25,12.25,0.8\n",
}


def assert_ours(catalogue):
    assert [*catalogue.ra, *catalogue.dec, *catalogue.z] == pytest.approx(RA + DEC + Z)


@pytest.mark.parametrize("style", TEXTS)
def test_text(tmp_path, style):
    (path := tmp_path / "galaxies.txt").write_bytes(TEXTS[style].encode())
    assert_ours(read_catalogue(path))


@pytest.mark.parametrize("name", ["g.fits", "g.FITS.gz", "g.ecsv", "g.vot"])
def test_tables_with_units_and_weights(tmp_path, name):
    table = Table({"TARGET_RA": (RA * units.deg).to("rad"), "TARGET_DEC": DEC, "Z": Z, "WEIGHT": [1, 2]})
    table.write(tmp_path / name, format={"ecsv": "ascii.ecsv", "vot": "votable"}.get(name[2:], "fits"))
    assert_ours(catalogue := read_catalogue(tmp_path / name))
    assert list(catalogue.weight) == [1, 2]


def test_randoms_need_no_redshifts(tmp_path):
    (path := tmp_path / "randoms.csv").write_text("RA,DEC\n1,2\n")
    assert read_catalogue(path, redshifts=False).z is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no line names the columns"),
        ("1 2 0.5\n", "no line names the columns"),
        ("RA,DEC\n1,2\n", "has no column Z"),
        ("RA,DEC,Z\n", "no row has a value"),
        ("RA,DEC,Z\n1,95,0.5\n", "row 1 has DEC = 95"),
        ("RA,DEC,Z\n1,2,0.5\n1,2,22000\n", "row 2 has Z = 22000"),
        ("RA,DEC,Z\n1,2,high\n", "row 1 has Z = 'high'"),
        ("ra,dec,z,redshift\n1,2,19.5,0.5\n", "could each be the redshift"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, text, message):
    (path := tmp_path / "galaxies.csv").write_text(text)
    with pytest.raises(TaskError, match=f"galaxies.csv: .*{message}"):
        read_catalogue(path)

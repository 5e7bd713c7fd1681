"""Galaxy catalogues as surveys publish them and as people save them."""

import gzip

import pytest
from astropy import units
from astropy.coordinates import SkyCoord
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
    "hours": "ra,dec,z\nhours,deg,\n1.03333333,-0.5,0.75\n23.95,12.25,0.8\n",
    "commented units": "# id ra dec z\n#  [h] [deg]\n1 1.03333333 -0.5 0.75\n2 23.95 12.25 0.8\n",
    "radians": "z;Dec;RA\n-;(rad);(rad)\n0.75;-0.008726646;0.27052603\n0.8;0.21380283;6.2700953\n",
    "epoch and unit": "RA (J2000) [hr],Dec in degrees (J2000),z\n1.03333333,-0.5,0.75\n23.95,12.25,0.8\n",
    "symbols": "ra,dec,z\n1h02m00s,-0\u00b030\u203200\u2033,0.75\n359.25\u00b0,12.25\u00b0,0.8\n",
    "two epochs": "ra dec ra2000 dec2000 z\n1:00 -1:00 1:02:00 -0:30:00 0.75\n23:54 12:00 23:57 12:15 0.8\n",
    "old epoch beside": "RA1950,DE1950,RA,DEC,z\n15,-1,15.5,-0.5,0.75\n358,12,359.25,12.25,0.8\n",
    "totals": "name,ra,dec,z\na,15.5,-0.5,0.75\nb,359.25,12.25,0.8\nMean,187,5.9,0.77\nTotal: 2 galaxies\n",
    "blanks": "ra,dec,z\n15.5,-0.5,0.75\n1,1,-99\n2,,0.5\n3,n/a,0.5\n359.25,12.25,0.8\n",
}


def assert_ours(catalogue):
    assert [*catalogue.ra, *catalogue.dec, *catalogue.z] == pytest.approx(RA + DEC + Z)


@pytest.mark.parametrize("style", TEXTS)
def test_text(tmp_path, style):
    (path := tmp_path / "galaxies.txt").write_bytes(TEXTS[style].encode())
    assert_ours(read_catalogue(path))


@pytest.mark.parametrize("name", ["g.fits", "g.FITS.gz", "g.ecsv", "g.vot", "g.tbl"])
def test_tables_with_units_and_weights(tmp_path, name):
    table = Table({"TARGET_RA": (RA * units.deg).to("rad"), "TARGET_DEC": DEC, "Z": Z, "WEIGHT": [1, 2]})
    table.write(tmp_path / name, format={"ecsv": "ascii.ecsv", "vot": "votable", "tbl": "ipac"}.get(name[2:], "fits"))
    assert_ours(catalogue := read_catalogue(tmp_path / name))
    assert list(catalogue.weight) == [1, 2]


@pytest.mark.parametrize(
    ("name", "columns", "meta"),
    [
        ("g.csv", ("RA_B1950", "DEC_B1950"), {}),
        ("g.fits", ("RA", "DEC"), {"EQUINOX": 1950.0}),
        ("g.txt", ("ra", "dec"), {"comments": ["Colless et al. 2000; positions are B1950"]}),
    ],
)
def test_b1950_is_precessed(tmp_path, name, columns, meta):
    old = SkyCoord(RA, DEC, unit="deg").fk4
    table = Table([old.ra.deg, old.dec.deg, Z], names=[*columns, "Z"], meta=meta)
    table.write(tmp_path / name, format="ascii" if name == "g.txt" else None)
    assert_ours(read_catalogue(tmp_path / name))


@pytest.mark.parametrize(("last", "count"), [("60,6,1.5", 3), ("20,2,0.5", 3), ("20,2,0.6", 4)])
def test_an_unlabelled_row_of_sums_or_means_is_no_galaxy(tmp_path, last, count):
    (path := tmp_path / "galaxies.csv").write_text(f"ra,dec,z\n10,1,0.4\n15,1,0.5\n35,4,0.6\n{last}\n")
    assert read_catalogue(path).ra.size == count


def test_compressed_text_is_read_unless_it_was_cut_short(tmp_path):
    (path := tmp_path / "g.csv.gz").write_bytes(packed := gzip.compress(TEXTS["csv"].encode()))
    assert_ours(read_catalogue(path))
    path.write_bytes(packed[:-12])
    with pytest.raises(TaskError, match=r"g\.csv\.gz: "):
        read_catalogue(path)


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
        ("# B1950 or J2000\nra,dec,z\n1,2,0.5\n", "could be B1950 or J2000"),
        ("ra dec size z\nh deg arcmin\n1 2 3 0.5\n", "do not line up"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, text, message):
    (path := tmp_path / "galaxies.csv").write_text(text)
    with pytest.raises(TaskError, match=f"galaxies.csv: .*{message}"):
        read_catalogue(path)

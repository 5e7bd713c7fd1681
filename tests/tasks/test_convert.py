import numpy as np
import pytest
from astropy.io import fits
from casacore.tables import table

from parkes_im.errors import TaskError
from parkes_im.formats.spectra import create, open_spectra
from parkes_im.scan import make_scan
from parkes_im.tasks import convert

DATA = np.arange(2 * 2 * 4 * 16, dtype="f4").reshape(2, 2, 4, 16)


@pytest.fixture
def infile(tmp_path):
    create(tmp_path / "in.sdfits", [make_scan(DATA, DATA == 37, DATA == 200)], history=["parkes_im 0 bandpass"])
    return tmp_path / "in.sdfits"


def test_the_suffix_chooses_a_measurement_set_which_keeps_masks_and_history(infile, tmp_path):
    summary = convert(infile, tmp_path / "out.ms")
    assert [summary[name] for name in ("from", "to", "samples", "flagged", "restored")] == ["atnf", "ms", 256, 1, 1]
    with table(str(tmp_path / "out.ms"), ack=False) as main:
        assert [main.getcol("FLOAT_DATA")[main.getcol(name)].tolist() for name in ("FLAG", "RESTORED")] == [[37], [200]]
    with open_spectra(tmp_path / "out.ms") as spectra:
        assert [line.split()[2] for line in spectra.history] == ["bandpass", "convert"]


@pytest.mark.parametrize("format", ["sdfits", "gbt"])
def test_nanflagged_blanks_flagged_samples_and_no_others(infile, tmp_path, format):
    convert(infile, tmp_path / "out.fits", format=format, nanflagged=True)
    with fits.open(tmp_path / "out.fits") as file:
        assert [hdu.name for hdu in file] == ["PRIMARY", "SINGLE DISH"]
        assert set(DATA.ravel()) - set(file[1].data["DATA"].ravel()) == {37}


def test_the_same_format_keeps_columns_of_its_own(infile, tmp_path):
    with fits.open(infile) as file:
        file[1].columns.add_col(fits.Column("WINDSPEE", "E", array=np.arange(8)))
        file.writeto(tmp_path / "windy.sdfits")
    convert(tmp_path / "windy.sdfits", tmp_path / "out.sdfits", nanflagged=True)
    assert fits.getdata(tmp_path / "out.sdfits")["WINDSPEE"].tolist() == list(range(8))


def test_a_selection_is_cut_out_with_its_coordinates(infile, tmp_path):
    convert(infile, tmp_path / "out.sdfits", beam="2", pol="YY", spw="0:4~9")
    rows = fits.getdata(tmp_path / "out.sdfits")
    assert np.array_equal(rows["DATA"][:, 0, 0, 0], DATA[1, 1, :, 4:10])
    assert (rows["BEAM"][0], fits.getval(tmp_path / "out.sdfits", "CRVAL2", 1)) == (2, -6)
    assert rows["CRVAL1"][0] == pytest.approx(800e6 + 4e6 / 54, abs=1e-3)


def test_sdhdf_is_not_written(infile, tmp_path):
    with pytest.raises(TaskError, match="not SDHDF"):
        convert(infile, tmp_path / "out.hdf")
    assert [path.name for path in tmp_path.iterdir()] == ["in.sdfits"]

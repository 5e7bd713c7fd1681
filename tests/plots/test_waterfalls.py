import io

import numpy as np
import pytest
from matplotlib.colors import to_rgb

from parkes_im.plots.waterfalls import FLAGGED, MAX_PIXELS, RESTORED, Waterfall, find_stretch, waterfall_figure
from parkes_im.scan import make_scan


def total_power(shape=(40, 64)):
    """A steep bandpass times 1% noise."""
    return np.geomspace(100, 1000, shape[1]) * np.random.default_rng(0).normal(1, 0.01, shape)


def pictures(figure):
    """The images of values, and then those of states."""
    return [axes.images[0] for axes in figure.axes if axes.images]


def tinted(image, colour):
    """The pixels whose hue is that of `colour`."""
    pixels, hue = (values - np.mean(values, -1, keepdims=True) for values in (image.get_array(), to_rgb(colour)))
    return np.asarray(pixels @ hue > 0.3 * hue @ hue)


def test_each_sample_is_drawn_in_the_colour_of_its_state():
    flagged, restored = np.random.default_rng(1).random((2, 40, 64)) < 0.1
    scan = make_scan(total_power(), flagged, restored)
    values, states = pictures(waterfall_figure({"a": Waterfall.of(scan)}))
    assert np.array_equal(values.get_array().mask, flagged)
    assert np.array_equal(tinted(states, FLAGGED), flagged)
    assert np.array_equal(tinted(states, RESTORED), restored & ~flagged)


def test_total_power_is_shown_in_per_cent_and_residuals_in_their_unit():
    data = total_power()
    stretch = find_stretch(Waterfall.of(make_scan(data)))
    assert stretch.label.endswith("(%)")
    assert stretch(data).std(0) == pytest.approx(1, rel=0.4)
    residual = np.random.default_rng(2).normal(0, 3, data.shape)
    stretch = find_stretch(Waterfall.of(make_scan(residual, unit="K")))
    assert stretch.label.endswith("(K)")
    assert stretch(residual).std() == pytest.approx(3, rel=0.1)


def test_gaps_in_a_drifting_gain_leave_no_stripe():
    data = np.outer(np.linspace(1, 1.1, 40), np.geomspace(100, 1000, 64))
    flagged = np.zeros(data.shape, bool)
    flagged[:25, 30] = True
    flat = find_stretch(Waterfall.of(make_scan(data, flagged)))(data)
    assert np.abs(flat[:, 30] - flat[:, 29]).max() < 0.3  # a plain median would be 3% off


@pytest.mark.parametrize("junk", [0, 3e38, np.nan, -np.inf])
def test_what_lies_under_a_flag_does_not_change_the_values_drawn(junk):
    data, flagged = total_power().astype("f4"), np.random.default_rng(1).random((40, 64)) < 0.3
    stages = [Waterfall.of(make_scan(values, flagged)) for values in (data, np.where(flagged, junk, data))]
    clean, spoilt = (pictures(waterfall_figure({"a": stage}))[0] for stage in stages)
    assert np.array_equal(clean.get_array().filled(0), spoilt.get_array().filled(0))
    assert clean.get_clim() == spoilt.get_clim()


def test_a_steady_carrier_shows_against_the_restored_bandpass():
    data, carrier = total_power(), np.arange(64) == 20
    stages = {
        "raw": make_scan(data * (1 + 0.5 * carrier)),
        "filled": make_scan(data, restored=carrier),
        "other": make_scan(data - data.mean(0)),
    }
    raw, filled, other = pictures(waterfall_figure({name: Waterfall.of(scan) for name, scan in stages.items()}))[:3]
    assert raw.get_clim() == filled.get_clim() != other.get_clim()
    assert raw.get_array()[:, 20].mean() == pytest.approx(50, abs=2)


def test_one_flagged_channel_among_many_is_seen_at_its_frequency():
    freq = np.linspace(900e6, 700e6, 30000)
    scan = make_scan(total_power((4, freq.size)), np.arange(freq.size) == 7500, freq=freq)
    states = pictures(waterfall_figure({"a": Waterfall.of(scan)}))[1]
    (column,) = np.flatnonzero(tinted(states, FLAGGED).all(0))
    left, right = states.get_extent()[:2]
    assert states.get_array().shape[1] == MAX_PIXELS[1]
    assert left + (right - left) * (column + 0.5) / MAX_PIXELS[1] == pytest.approx(850, abs=0.2)
    assert states.axes.get_xlim() == pytest.approx((700, 900), abs=0.01)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("shape", "flagged"), [((1, 1), False), ((1, 70), False), ((9, 1), False), ((9, 9), True)])
def test_degenerate_waterfalls_and_awkward_text_are_drawn(shape, flagged):
    text = r"$\nonsense{$"
    figure = waterfall_figure({text: Waterfall.of(make_scan(np.ones(shape), flagged, field=text, unit=text))})
    figure.savefig(io.BytesIO(), format="png", dpi=20)
    assert figure.get_suptitle().startswith(text)

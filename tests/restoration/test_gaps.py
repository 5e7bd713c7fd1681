import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from parkes_im.restoration.gaps import MAXGAP, fillable


def filled(missing, maxgap=MAXGAP):
    return fillable(torch.from_numpy(missing)[None], maxgap)[0].numpy()


def test_a_wide_band_edge_that_was_never_measured_stays_flagged():
    missing = np.zeros((50, 64), bool)
    missing[:, :12] = missing[:, -3:] = True
    assert np.flatnonzero(filled(missing).any(0)).tolist() == [61, 62, 63]


def test_a_narrow_dead_band_is_filled_and_a_wide_one_is_not():
    missing = np.zeros((50, 600), bool)
    missing[:, 100:102] = missing[:, 300:500] = True
    assert np.flatnonzero(filled(missing).any(0)).tolist() == [100, 101]


def test_a_dead_channel_is_filled_where_it_crosses_a_dead_cycle():
    missing = np.zeros((50, 60), bool)
    missing[20:23] = missing[:, 30:34] = True
    assert np.array_equal(filled(missing), missing)


def test_by_default_a_transmitter_of_2_mhz_for_20_minutes_is_filled():
    missing = np.zeros((800, 1080), bool)
    missing[100:370, 400:508] = True
    assert np.array_equal(filled(missing), missing)


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 30))
def test_a_block_is_filled_if_it_is_short_on_either_axis(cycles, channels, maxgap):
    missing = np.zeros((60, 70), bool)
    missing[10 : 10 + cycles, 20 : 20 + channels] = True
    assert np.array_equal(filled(missing, maxgap), missing & (min(cycles, channels) <= maxgap))


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 30))
def test_a_corner_is_filled_if_it_is_half_as_short(cycles, channels, maxgap):
    missing = np.zeros((60, 70), bool)
    missing[:cycles, -channels:] = True
    assert np.array_equal(filled(missing, maxgap), missing & (min(cycles, channels) <= maxgap // 2))

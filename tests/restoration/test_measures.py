import numpy as np
import pytest

from parkes_im.restoration.measures import paper_measures, psnr, ssim

RAMP = 10 + np.tile(np.linspace(0, 1, 200) ** 2, (150, 1))
EVERYWHERE = np.ones(RAMP.shape, bool)


def test_cm_cu_is_the_scale_of_the_fill_and_ignores_what_stays_flagged():
    restored, flagged = np.zeros((2, *RAMP.shape), bool)
    restored[:, 50:80], flagged[:, 120:125], flagged[7] = True, True, True
    filled = np.where(flagged, np.nan, np.where(restored, 0.97 * RAMP, RAMP))
    measures = paper_measures(filled, ~restored & ~flagged, restored & ~flagged)
    assert measures.cm_cu == pytest.approx(0.97)
    assert np.isfinite(measures).all()


def test_an_error_of_a_hundredth_of_the_range_is_40_db():
    assert psnr(RAMP + 0.01, RAMP, EVERYWHERE) == pytest.approx(40)


def test_ssim_of_noise_on_a_flat_image_is_its_structure_term():
    reference = np.ones(RAMP.shape)
    reference[0, 0] = 0
    noisy = reference + 0.03 * np.random.default_rng(0).standard_normal(RAMP.shape)
    assert ssim(reference, reference, EVERYWHERE) == pytest.approx(1)
    assert ssim(noisy, reference, EVERYWHERE) == pytest.approx(0.03**2 / (2 * 0.03**2), abs=0.02)
    assert ssim(5e4 + 7 * noisy, 5e4 + 7 * reference, EVERYWHERE) == pytest.approx(ssim(noisy, reference, EVERYWHERE))


def test_nothing_to_score_gives_no_number():
    assert np.isnan(paper_measures(RAMP, ~EVERYWHERE, ~EVERYWHERE)).all()


def test_a_burst_that_leaves_a_cycle_a_few_channels_does_not_spoil_the_measures():
    rng = np.random.default_rng(0)
    truth = np.broadcast_to(np.linspace(2.5, 3.5, 64)[:, None], (64, 256))
    gaps = np.zeros(truth.shape, bool)
    gaps[:, 100:130] = True
    data = truth + 0.2 * rng.normal(size=truth.shape)
    before = paper_measures(np.where(gaps, truth, data), ~gaps, gaps)
    gaps[20, 6:] = True
    after = paper_measures(np.where(gaps, truth, data), ~gaps, gaps)
    assert after.cm_cu == pytest.approx(1, abs=0.002)
    assert after == pytest.approx(before, rel=0.01)

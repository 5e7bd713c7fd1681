"""The jumps in a curve whose steps are otherwise an autoregression. Arrays of the model are float64."""

import numpy as np
from numpy import float32 as f4
from numpy import uint64 as u8

from parkes_im.flagging.search.constants import NARROW
from parkes_im.kernels import NAN, bridge, exact, helper, kernel, quantile, running_quantile, step_scatter
from parkes_im.scan import Floats, Mask
from parkes_im.stats import MAD_TO_SIGMA

HIGHEST_ORDER = 16  # follows eight sine waves
ROUNDS = 5


@kernel
def find_jumps(steps: Floats, measured: Mask, nsigma: float, least: float, doubt: float) -> tuple[float, Floats]:
    """What each step has beyond the curve's own: 0, or at least `least`, or a rough value where it is not measured.

    Suspect steps are freed, and predicted from the rest. Then the model is fitted again, and the suspects are revised.
    The first suspects must pass `doubt` times the threshold. The jumps come after the model's cost, in nats.
    """
    size, order = steps.size, max(min(steps.size // 16, HIGHEST_ORDER), 2)
    free, smooth, weights = np.zeros(size, np.bool_), np.empty(size), np.empty(size)
    jumps = np.empty(size, f4)
    for k in range(size):
        jumps[k] = steps[k] if measured[k] else NAN
    limit = step_scatter(jumps)
    slope = running_quantile(bridge(jumps), 5, 0.5, True)
    for k in range(size):
        free[k] = not measured[k] or abs(steps[k] - slope[k]) > doubt * max(nsigma * limit[k], least)
        smooth[k], weights[k] = np.nan if free[k] else steps[k], not free[k]
    bridge(smooth)
    for turn in range(ROUNDS):
        taps = _autoregression(smooth, weights, order)
        inverse = _inverse_variance(smooth, taps, free, weights)
        precision = _precision(taps, inverse)
        variance = _predict(smooth, free, precision)
        changed = False
        for k in range(size):
            jump = steps[k] - smooth[k]
            needed = max(0.8 * nsigma * np.sqrt(variance[k]), least, 0.15 * abs(smooth[k]))
            if free[k] and measured[k] and not abs(jump) > needed:
                free[k], smooth[k], changed = False, steps[k], True
            jumps[k] = jump if free[k] else 0
        if changed:
            _predict(smooth, free, precision)
        if turn == ROUNDS - 1 or not (_free_more(smooth, free, precision, nsigma, least) or changed or not turn):
            break
        _predict(smooth, free, precision)
    cost = 0.0
    for k in range(size):
        cost += 8 * (jumps[k] != 0) - np.log(inverse[min(k, inverse.size - 1)]) / 2
    return cost, jumps


@helper
def _autoregression(values: Floats, weights: Floats, order: int) -> Floats:
    """The taps of the filter that whitens a series, forwards or backwards. The last is 1."""
    count = values.size - order
    products, weighted, taps = np.empty((order + 1, order + 1)), np.empty(count), np.empty(order + 1)
    for row in range(order + 1):
        for k in range(count):
            weighted[k] = weights[k] * weights[u8(k + order)] * values[u8(k + row)]
        for column in range(row + 1):
            total = 0.0
            for k in range(count):
                total += weighted[k] * values[u8(k + column)]
            products[row, column] = products[column, row] = total
    both, ridge = np.empty((order, order + 1)), 1e-9 * products[0, 0] + 1e-9
    for row in range(order):
        for column in range(order + 1):
            both[row, column] = products[row, column] + products[order - row, order - column] + ridge * (row == column)
    for pivot in range(order):
        for row in range(order):
            factor = 0.0 if row == pivot else both[row, pivot] / both[pivot, pivot]
            for column in range(order + 1):
                both[row, column] -= factor * both[pivot, column]
    for row in range(order + 1):
        taps[row] = -both[row, order] / both[row, row] if row < order else 1
    return taps


@exact
def _inverse_variance(values: Floats, taps: Floats, free: Mask, weights: Floats) -> Floats:
    """That of the whitened series, from its local scatter. The outliers lose their `weights` for the next fit."""
    order = taps.size - 1
    count = values.size - order
    errors, sizes, inverse = np.zeros(count), np.empty(count, f4), np.empty(count)
    for tap in range(order + 1):
        for k in range(count):
            errors[k] += taps[tap] * values[u8(k + tap)]
    for k in range(count):
        sizes[k] = NAN if free[k + order] or free[k + order - 1] else abs(errors[k])
    usual = np.fmax(quantile(sizes, 0.5), 1e-3)
    for k in range(count):
        sizes[k] = sizes[k] if sizes[k] == sizes[k] else usual
    local = running_quantile(sizes, 61, 0.5, True)
    for k in range(count):
        sigma = MAD_TO_SIGMA * max(local[k], usual) * (1 + order / count)  # the fit has taken up some of the scatter
        inverse[k] = 1 / sigma**2
        weights[k + order] = 0 if free[k + order] or abs(errors[k]) > 3.5 * sigma else usual / sigma
    for k in range(order):
        weights[k] = 0 if free[k] else usual * np.sqrt(inverse[0])
    return inverse


@exact
def _precision(taps: Floats, inverse: Floats) -> Floats:
    """The series' inverse covariance, as the diagonals [lag, place] above the main one."""
    order = taps.size - 1
    precision = np.zeros((max(order, NARROW) + 1, inverse.size + order))
    for lag in range(order + 1):
        for tap in range(order + 1 - lag):
            product = (taps[tap] * taps[tap + lag] + taps[order - tap] * taps[order - tap - lag]) / 2
            for k in range(inverse.size):
                precision[lag, u8(k + tap)] += product * inverse[k]
    return precision


@exact
def _evidence(values: Floats, precision: Floats) -> Floats:
    """The precision times the series."""
    result = np.zeros(values.size)
    for lag in range(len(precision)):
        for k in range(values.size - lag):
            result[k] += precision[lag, k] * values[u8(k + lag)]
        for k in range(values.size - lag if lag else 0):
            result[u8(k + lag)] += precision[lag, k] * values[k]
    return result


@exact
def _predict(values: Floats, free: Mask, precision: Floats) -> Floats:
    """Give the free values their likeliest, and return their variance: a banded LDL' and Takahashi's recurrence."""
    index, count, band = np.empty(values.size, np.int64), 0, len(precision)
    for k in range(values.size):
        index[count], count = k, count + free[k]
    factors, inverse, variance = np.zeros((count, band)), np.zeros((count, band)), np.zeros(values.size)
    target, reach = _evidence(values, precision), np.empty(count, np.int64)
    for i in range(count):
        lag = 0
        while i + lag < count and index[i + lag] - index[i] < band:
            factors[i, lag], lag = precision[index[i + lag] - index[i], index[i]], lag + 1
        factors[i, 0], reach[i] = factors[i, 0] * (1 + 1e-9), lag
    for i in range(count):
        for lag in range(1, reach[i]):
            ratio = factors[i, lag] / factors[i, 0]
            for further in range(lag, reach[i]):
                factors[i + lag, further - lag] -= ratio * factors[i, further]
            factors[i, lag] = ratio
            target[index[i + lag]] -= ratio * target[index[i]]
    for i in range(count - 1, -1, -1):
        shift, inverse[i, 0] = target[index[i]] / factors[i, 0], 1 / factors[i, 0]
        for lag in range(1, reach[i]):
            shift -= factors[i, lag] * target[index[i + lag]]
            for other in range(1, reach[i]):
                inverse[i, lag] -= factors[i, other] * inverse[i + min(lag, other), abs(lag - other)]
            inverse[i, 0] -= factors[i, lag] * inverse[i, lag]
        target[index[i]], variance[index[i]] = shift, inverse[i, 0]
        values[index[i]] -= shift
    return variance


@exact
def _free_more(values: Floats, free: Mask, precision: Floats, nsigma: float, least: float) -> bool:
    """Free the steps where a matched filter finds a lone edge, or both edges of a narrow plateau or notch."""
    evidence, size, more = _evidence(values, precision), values.size, False
    best, widths = np.zeros(size, f4), np.empty(size, np.int64)
    for k in range(size):
        for width in range(0 if free[k] else min(NARROW + 1, size - k)):
            total, weight = evidence[k], precision[0, k]
            if width:
                total, weight = total - evidence[k + width], weight + precision[0, k + width] - 2 * precision[width, k]
            needed = 1.1 * nsigma + 1 if width else 0.8 * nsigma
            if total**2 > needed**2 * weight and abs(total) > max(least, 0.15 * abs(values[k])) * weight:
                score = abs(total) / np.sqrt(weight) - (width > 0)
                if score > best[k]:
                    best[k], widths[k] = score, width
    for k in range(size):
        highest = best[k] > 0
        for other in range(max(k - len(precision), 0), min(k + len(precision), size) if highest else 0):
            highest &= best[other] <= best[k]
        if highest:
            free[k] = free[k + widths[k]] = more = True
    return more

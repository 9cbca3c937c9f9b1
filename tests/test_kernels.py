"""Every shortcut against `exact`, which draws each weight afresh, and against theory."""

import numpy as np
import pytest
from scipy import fft, stats

import duckboot
from duckboot.inference import methods
from duckboot.inference.estimates import Estimates
from duckboot.request.spec import METHODS
from duckboot.request.tuning import Tuning
from duckboot.resampling.draws import fresh_weights
from duckboot.resampling.iid import IidSampler
from duckboot.resampling.shifts import draws_and_shifts, fast_fft_length, shifted_sums

SHAPES = {
    "skewed": lambda rng, n: {"x": rng.lognormal(size=n)},
    "tied": lambda rng, n: {"x": rng.geometric(0.05, n).astype(float)},
    "sorted": lambda rng, n: {"x": np.sort(rng.exponential(size=n))},
    "clustered": lambda rng, n: {
        "unit": (unit := np.repeat(np.arange(n), rng.integers(1, 4, n))),
        "x": rng.exponential(size=n)[unit] + rng.normal(size=len(unit)),
    },
}


@pytest.fixture
def all_bounds(monkeypatch):
    """The ends of all six intervals from one run's distribution, a row for each seed."""
    seen, scalar = [], Estimates.distribution
    monkeypatch.setattr(Estimates, "distribution", lambda *given: seen.append(scalar(*given)) or seen[-1])

    def bounds(data, seeds, **options):
        ends = []
        for seed in seeds:
            duckboot.ci(
                data, "avg(x)", unit="unit" if "unit" in data else None, seed=seed, method="studentized", **options
            )
            ends.append([methods.METHODS[name](seen[-1]).bounds(0.025) for name in METHODS[1:]])
        return np.array(ends).reshape(len(seeds), -1), seen[-1].spread[0]

    return bounds


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow
def test_small_samples_match_exact_in_level_and_noise(shape, rng, all_bounds):
    data = SHAPES[shape](rng, 150)
    (fast, _), (exact, _) = (all_bounds(data, range(60), resamples=2000, exact=each) for each in (False, True))
    noise = np.sqrt((fast.var(axis=0) + exact.var(axis=0)) / 60)
    assert (abs(fast.mean(axis=0) - exact.mean(axis=0)) < 4 * noise).all()
    ratios = fast.std(axis=0) / exact.std(axis=0)
    # All the shifts of a draw weight every unit equally overall, which makes them steadier than fresh draws.
    assert 0.7 < ratios.mean() < 1.1 and ratios.max() < 1.5


@pytest.mark.parametrize("units", [99_000, 101_000])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow
def test_either_side_of_the_pooling_limit_matches_exact(shape, units, rng, all_bounds):
    data = SHAPES[shape](rng, units)
    fast, error = all_bounds(data, range(20), resamples=500)
    exact, _ = all_bounds(data, range(3), resamples=500, exact=True)
    # With independent draws, the 2.5% point of 500 normal replicates has this standard deviation.
    noise = 2.67 * error / np.sqrt(500)
    assert (abs(fast.mean(axis=0) - exact.mean(axis=0)) < 4 * 1.2 * noise * np.sqrt(1 / 20 + 1 / 3)).all()
    assert 0.7 < fast.std(axis=0).mean() / noise < 1.35


@pytest.mark.parametrize("scheme", ["multinomial", "poisson", "bayesian"])
@pytest.mark.parametrize(("cells", "most"), [(5, 1), (9, 1), (97, 1), (3000, 1), (40, 30), (400, 3), (600, 10**6)])
def test_sums_have_the_schemes_moments(scheme, cells, most, rng):
    x, frequencies = rng.exponential(size=cells) + 1, rng.integers(1, most + 1, cells).astype(float)
    [[sums]] = IidSampler(frequencies[None], scheme, [rng]).sums(x[None, None], 100_000, None)[0]
    n, about = frequencies.sum(), x - (0 if scheme == "poisson" else x @ frequencies / frequencies.sum())
    variance = about**2 @ frequencies * (n / (n + 1) if scheme == "bayesian" else 1)
    skew = about**3 @ frequencies / variance**1.5 * (2 * n**2 / (n + 1) / (n + 2) if scheme == "bayesian" else 1)
    z = (sums - x @ frequencies) / np.sqrt(variance)
    assert (z.mean(), z.var(), (z**3).mean()) == pytest.approx((0, 1, skew), abs=0.05)


@pytest.mark.parametrize(
    ("length", "count"),
    [(8, 50), (64, 100), (97, 300), (100, 130), (1000, 70), (4009, 1), (4009, 900)],
)
def test_shifted_sums_are_the_sums_under_each_shift(length, count, rng):
    draws, shifts = draws_and_shifts(length, count)
    columns, weights = rng.normal(size=(2, length)), rng.poisson(1, (draws, length))
    sums = shifted_sums(columns, count, lambda draws: weights)
    for resample in {0, count // 3, count - 1}:
        draw, shift = divmod(resample, shifts)
        assert sums[:, resample] == pytest.approx(columns @ np.roll(weights[draw], -shift), abs=1e-9)


@pytest.mark.parametrize("scheme", ["multinomial", "poisson", "bayesian"])
def test_balanced_draws_give_as_steady_an_error_as_fresh_ones(scheme, rng):
    x = rng.normal(size=(1, 1, 100))
    errors = [IidSampler(np.ones((1, 100)), scheme, [rng]).sums(x, 2000, None)[0].std() for _ in range(300)]
    # Fresh draws would give 1, and unbalanced shifts 1.4 or more.
    assert np.std(errors) / np.mean(errors) * np.sqrt(2 * 2000) < 1.2


def test_balancing_leaves_the_far_tail_of_a_weight_alone(rng):
    sums = [
        IidSampler(np.ones((1, 10)), "bayesian", [rng]).sums(np.eye(1, 10)[None], 15_000, None)[0] for _ in range(150)
    ]
    assert np.mean(np.array(sums) > 10 * stats.beta.isf(0.001, 1, 9)) == pytest.approx(0.001, rel=0.08)


@pytest.mark.parametrize(("trials", "share"), [(30, 0.5), (50_000, 0.12), (10**6, 3e-6), (10**9, 0.4)])
def test_two_cells_get_binomial_counts(trials, share, rng):
    counts = fresh_weights(np.array([share, 1 - share]) * trials, "multinomial", rng, trials, 40_000)[:, 0]
    ends = np.unique(stats.binom.ppf([0.001, 0.05, 0.5, 0.95, 0.999], trials, share))
    expected = np.diff(stats.binom.cdf(ends, trials, share), prepend=0, append=1) * len(counts)
    assert stats.chisquare(np.bincount(np.searchsorted(ends, counts)), expected).pvalue > 0.001
    assert abs(np.corrcoef(counts[1:], counts[:-1])[0, 1]) < 0.02


def test_replicates_of_a_large_run_are_drawn_again(rng):
    data = {"x": rng.normal(size=300), "g": np.arange(300) % 3}
    kept = duckboot.ci(data, "avg(x)", by="g", resamples=100).replicates()
    assert duckboot.ci(data, "avg(x)", by="g", resamples=100, tuning=Tuning(kept_values=150)).replicates() == kept


def test_pooled_strata_keep_their_sizes(rng):
    strata = rng.integers(0, 3, 150_000)
    [row] = duckboot.ci({"x": 50 * strata + rng.normal(size=150_000), "s": strata}, "avg(x)", strata="s")
    assert row.std_error == pytest.approx(150_000**-0.5, rel=0.04)


def test_pooled_pairs_stay_paired(rng):
    level = rng.normal(size=120_000) * 30
    data = {"id": np.tile(np.arange(120_000), 2), "arm": np.repeat(["control", "b"], 120_000)}
    [row] = duckboot.compare(
        data | {"x": np.tile(level, 2) + rng.normal(size=240_000)}, "avg(x)", variant="arm", unit="id"
    )
    assert row.std_error == pytest.approx((2 / 120_000) ** 0.5, rel=0.04)
    assert "120,000 units" in row.note


def test_a_small_arm_beside_a_pooled_one(rng):
    x = rng.exponential(size=200_030)
    data = {"x": x, "arm": np.repeat(["b", "control"], [30, 200_000])}
    mean, total = duckboot.compare(data, ["avg(x)", "sum(x)"], variant="arm")
    assert mean.std_error == pytest.approx(x[:30].std() / 30**0.5, rel=0.05)
    assert total.std_error == pytest.approx(np.linalg.norm(x), rel=0.04)


@pytest.mark.parametrize("unit", [None, "u"])
def test_pooled_quantiles_match_theory(rng, unit):
    n = 240_000
    values = rng.random(n // 2).repeat(2) if unit else rng.random(n)
    rows = duckboot.ci(
        {"x": values, "u": np.arange(n) // 2}, ["quantile_cont(x, 0.9)", "median(x) - avg(x)"], unit=unit
    )
    units = n // 2 if unit else n
    assert [row.std_error for row in rows] == pytest.approx([0.3 / units**0.5, (1 / 12 / units) ** 0.5], rel=0.15)


@pytest.mark.parametrize("scheme", ["poisson", "multinomial"])
def test_a_totals_replicates_lie_round_it(scheme):
    x = np.random.default_rng(0).normal(5, 1, 400)
    [row] = duckboot.ci({"x": x}, "sum(x)", scheme=scheme)
    error = np.sqrt(x @ x) if scheme == "poisson" else 20 * x.std()
    assert abs(row.bias) < 0.05 * error and not row.flags
    assert (row.std_error, row.high - row.low) == pytest.approx((error, 3.92 * error), rel=0.04)


@pytest.mark.parametrize(("units", "size"), [(82, 82), (109, 109), (109, 43), (1009, 400), (8209, 8209)])
def test_blanks_keep_the_spread_and_skew_of_a_sum(units, size, rng):
    x = rng.exponential(size=units)
    sampler = IidSampler(np.ones((1, units)), "multinomial", [rng], size=size)
    sums = np.hstack([sampler.plain_sums(x[None, None], 15_000, single=True)[0, 0] for _ in range(40)]).astype(float)
    centred = x - x.mean()
    assert sums.mean() == pytest.approx(size * x.mean(), abs=0.01 * sums.std())
    assert sums.var() == pytest.approx(size * x.var(), rel=0.01)
    skewness = np.mean((sums - sums.mean()) ** 3) / sums.std() ** 3
    assert skewness == pytest.approx(np.mean(centred**3) / x.std() ** 3 / size**0.5, abs=0.02)


@pytest.mark.parametrize("units", [82, 109, 1009])
def test_with_blanks_a_resample_is_still_a_weighting_of_the_units(units, rng):
    """Most resamples lack the one unit with a value, and they must sum to nothing."""
    x = np.eye(1, units)[None]
    [[sums]] = IidSampler(np.ones((1, units)), "multinomial", [rng]).plain_sums(x, 15_000, single=True)
    assert sums.min() > -1e-4
    assert np.mean(sums < 1e-4) == pytest.approx((1 - 1 / units) ** units, abs=0.02)


def test_quick_lengths_are_scipys(rng):
    small, large = np.arange(1, 3000), rng.integers(3000, 10**9, 1000)
    assert fast_fft_length(small).tolist() == [fft.next_fast_len(each, real=True) for each in small.tolist()]
    assert ((fast_fft_length(large) >= large) & (fast_fft_length(large) < 1.06 * large)).all()


def test_undefined_resamples_are_left_out_of_the_covariance(rng):
    replicates = rng.normal(100, 1, (2, 1, 90))
    replicates[0, 0, 0] = np.nan
    estimates = Estimates.of_replicates(np.full((2, 1), 100.0), replicates)
    assert estimates.resampled_covariance[..., 0] == pytest.approx(np.cov(replicates[:, 0, 1:]))

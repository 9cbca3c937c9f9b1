"""A small model of a series: a trend, seasons, a drifting level, and noise that fades.

    y = X β + u        u(t) = ε(t) + Σ (a + b φ^j) ε(t − j), over j ≥ 1

A share a of each shock ε stays for good, and a share b fades at the rate φ. That holds independent noise, AR(1), a
random walk in noise and, with b < 0, a slope that itself drifts. A short series cannot tell these apart, so none is
picked. Each point of a grid of noise models is weighted by its restricted likelihood.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np
from scipy.fft import next_fast_len
from scipy.linalg import toeplitz
from scipy.special import fdtrc, softmax, stdtr

from duckboot.resampling.shocks import Shocks
from duckboot.support.arrays import Floats, Integers
from duckboot.support.records import record

FEWEST_PERIODS = 8
_SPARE = 5  # degrees of freedom that the seasons must leave
_SURE = 0.99  # before a season is kept, or a trend or a drift is reported
_CLEARLY_BETTER = 2  # in log likelihood, before roots or logarithms are taken
_ANSCOMBE = 3 / 8  # added to a Poisson count, it makes the variance of the root nearly constant
_LARGEST_LOG = 30  # from the geometric mean; it keeps a wild path finite
_ROUNDING = 1e-5  # of the values' range; shocks smaller than this are those of an exact fit
_LEAP = 6  # times the mean size of a shock, which is nearly five deviations of a normal one
_SMEARED = 500  # the latest residuals that a mean is smeared with; more would only cost memory
_RIDGE = 1e-6  # keeps a regression solvable when a season's column has not come round yet
_PINNED = 1e9  # a penalty that holds a coefficient at 0
_DAMPING = 0.995  # the share of a change in slope that is left a period later
_SLOPE = 1  # the regressors are the level, the slope, and then the seasons


def _grid() -> Floats:
    """Return each noise model's a, b, φ and prior weight, as [quantity, model]. The first model also has no trend.

    Two months of a level that drifts often look flat, so the prior on drift decides how well such a series is covered,
    and how wide a flat one's range is. The coverage study's `forecasts` part measures both.
    """
    models: list[tuple[float, ...]] = [(0, 1, 0, 60 * _PINNED**0.5)]  # the root undoes what pinning costs in likelihood
    rates = {-0.3: 1, 0: 3, 0.3: 1, 0.6: 1, 0.8: 1, 0.9: 0.5, 0.97: 0.5}
    for lasting, weight in {0: 8, 0.04: 3, 0.1: 3, 0.2: 4, 0.35: 4, 0.6: 4, 1: 2, 2: 1.5, 4: 1, 10: 1, 25: 1}.items():
        invertible = {rate: share for rate, share in rates.items() if lasting * (1 - rate) <= 1.4}
        total = sum(invertible.values())
        models += [(lasting, 1 - lasting, rate, weight * share / total) for rate, share in invertible.items()]
    # Smooth trends are Holt's damped method, with a gain in level near that of an integrated random walk in noise.
    for gain, weight in {3e-4: 5, 1e-3: 10, 3e-3: 20, 0.01: 30, 0.03: 20, 0.1: 10}.items():
        climb = gain * _DAMPING / (1 - _DAMPING)
        models.append(((2 * gain) ** 0.5 + climb, -climb, _DAMPING, weight))
    return np.array(models).T


LASTING, FADING, RATE, PRIOR = _grid()


@lru_cache(32)
def _inverse_filters(size: int) -> np.ndarray:
    """Return the spectrum of the filter that turns `size` periods of noise back into shocks, as [model, frequency]."""
    # Each noise model is ARIMA(1, 1, 2), with these two moving-average coefficients.
    first, second = LASTING + (FADING - 1) * RATE - 1, (1 - LASTING - FADING) * RATE
    response = np.zeros((size, len(RATE)))
    response[0], response[1], response[2] = 1, -1 - RATE, RATE
    for lag in range(1, size):
        response[lag] -= first * response[lag - 1] + second * response[lag - 2]
    return np.fft.rfft(response.T, 2 * size)


def innovations(series: Floats) -> Floats:
    """Return the shocks that would make series[row, period] under each noise model, as [row, model, period]."""
    length = series.shape[1]
    size = next_fast_len(length + 3, real=True)
    return np.fft.irfft(np.fft.rfft(series, 2 * size)[:, None] * _inverse_filters(size))[..., :length]


@record
class Regressors:
    """The trend and seasons of a calendar, made ready for generalised least squares under every noise model.

    Series that have the same periods share one. The trend and the seasons keep each period in its place on the
    calendar, while the noise steps from one known period to the next.
    """

    names: np.ndarray  # the season of each column, and '' for the level and the slope
    columns: Floats  # [column, period], over the whole calendar
    whitened: Floats  # [model, column, known period]: the columns' innovations
    roots: Floats  # [model, column, column]: each times its transpose is the inverse of the Gram matrix
    carried: Floats  # [model, level or fading noise, known period]: what each shock leaves to the first coming period
    effects: Floats  # [model, level or fading noise, column]: what a unit of each coefficient adds to those
    subsets: dict[tuple[str, ...], "Regressors"]  # those that `keeping` has made

    @classmethod
    def of(cls, periods: int, known: Integers, seasons: Mapping[str, Floats]) -> "Regressors":
        """Return a level, a slope, and as many of the seasons' columns as the `known` periods leave room for."""
        names, columns = ["", ""], [np.ones(periods), (np.arange(periods) - known[-1]) / np.ptp(known)]
        for name, season in seasons.items():
            if len(columns) + len(season) + _SPARE <= len(known):
                names += [name] * len(season)
                columns += list(season)
        return cls._factored(
            np.array(names), np.array(columns), innovations(np.array(columns)[:, known]).swapaxes(0, 1)
        )

    @classmethod
    def _factored(cls, names: np.ndarray, columns: Floats, whitened: Floats) -> "Regressors":
        gram = whitened @ whitened.mT + _RIDGE**1.5 * np.eye(len(names))
        gram[0, _SLOPE, _SLOPE] += _PINNED
        fading = FADING[:, None] * RATE[:, None] ** np.arange(whitened.shape[-1], 0, -1)
        carried = np.stack(np.broadcast_arrays(LASTING[:, None], fading), axis=1)
        roots = np.linalg.inv(np.linalg.cholesky(gram)).mT
        return cls(names, columns, whitened.copy(), roots, carried, -carried @ whitened.mT, {})

    def keeping(self, seasons: tuple[str, ...]) -> "Regressors":
        """Return these regressors with only the named seasons."""
        if seasons not in self.subsets:
            kept = np.isin(self.names, ["", *seasons])
            self.subsets[seasons] = self._factored(self.names[kept], self.columns[kept], self.whitened[:, kept])
        return self.subsets[seasons]


@record
class Scale:
    """A Box-Cox transformation: the model sees the values themselves, their square roots or their logarithms."""

    centre: float = 0
    unit: float = 1
    power: float = 1  # 1, 1/2, or 0 for logarithms
    shift: float = 0  # added before a root is taken

    @classmethod
    def candidates(cls, values: Floats) -> list["Scale"]:
        """Return the scales to try, the plain one first.

        The noise of a count goes with the root of its level, and that of steady growth with the level itself.
        """
        unit, least = float(np.ptp(values)), values.min()
        scales = [cls(values.mean(), unit or 1)]
        if unit and least >= 0 and not (values % 1).any():
            # Values that leap from 0 to hundreds are no counts of ones, and their zeros must not decide the scale.
            shift = _ANSCOMBE * (1 if least else values[values > 0].min())
            scales.append(cls(np.exp(np.log(values + shift).mean()), unit, 0.5, shift))
        if unit and least > 0:
            scales.append(cls(np.exp(np.log(values).mean()), unit, 0))
        return scales

    def apply(self, values: Floats) -> Floats:
        """Return the values on this scale.

        At the geometric mean all scales have one slope, so that their likelihoods compare (Box and Cox, 1964).
        """
        if self.power == 1:
            return (values - self.centre) / self.unit
        ratios = np.maximum((values + self.shift) / self.centre, 1e-300)  # a user's model may predict less than 0
        if self.power == 0:
            return self.centre * np.log(ratios) / self.unit
        return 2 * self.centre * (np.sqrt(ratios) - 1) / self.unit

    def invert(self, scaled: Floats) -> Floats:
        """Return scaled values in the metric's own units."""
        if self.power == 1:
            return self.centre + self.unit * scaled
        relative = scaled * (self.unit / self.centre)
        if self.power == 0:
            return self.centre * np.exp(np.minimum(relative, _LARGEST_LOG))
        return self.centre * np.maximum(1 + relative / 2, 0) ** 2 - self.shift

    def mean(self, predictions: Floats, residuals: Floats) -> Floats:
        """Return predictions in the metric's units as means, which add up, by Duan's (1983) smearing with residuals."""
        if self.power == 0:  # one leap in level would outweigh all the other residuals
            limit = _LEAP * abs(residuals).mean()
            residuals = residuals.clip(-limit, limit)
        residuals = residuals[-_SMEARED:]
        return self.invert(predictions[:, None] + (residuals - residuals.mean())).mean(axis=1)


@record
class SeriesFit:
    """The regression of one series, on one scale, under every noise model. All its figures are on that scale."""

    scale: Scale
    regressors: Regressors
    innovations: Floats  # [model, known period], of the series
    coefficients: Floats  # [model, column]
    deviations: Floats  # of each model's shocks
    degrees_of_freedom: int
    weights: Floats  # each model's posterior probability
    best: int  # the model with the most weight

    @classmethod
    def of(cls, scale: Scale, regressors: Regressors, innovations: Floats) -> "SeriesFit":
        """Return the fit by generalised least squares, with the noise models weighted by restricted likelihood."""
        roots, squares = regressors.roots, np.vecdot(innovations, innovations)
        explained = roots.mT @ (regressors.whitened @ innovations[..., None])
        residual = np.maximum(squares - np.square(explained).sum(axis=(1, 2)), 1e-13 * squares + 1e-300)
        freedom = innovations.shape[1] - len(regressors.names)
        posteriors = np.log(np.linalg.diagonal(roots)).sum(axis=1) - freedom / 2 * np.log(residual) + np.log(PRIOR)
        coefficients, deviations = (roots @ explained)[..., 0], np.sqrt(residual / freedom)
        return cls(
            scale, regressors, innovations, coefficients, deviations, freedom, softmax(posteriors), posteriors.argmax()
        )

    def needs(self, season: str) -> bool:
        """Return whether an F test under the best model finds the season."""
        columns = self.regressors.names == season
        effects, root = self.coefficients[self.best, columns], self.regressors.roots[self.best, columns]
        statistic = effects @ np.linalg.solve(root @ root.T, effects) / len(effects) / self.deviations[self.best] ** 2
        return bool(fdtrc(len(effects), self.degrees_of_freedom, statistic) < 1 - _SURE)

    @property
    def residuals(self) -> Floats:
        """The best model's shock in each known period."""
        return self.innovations[self.best] - self.coefficients[self.best] @ self.regressors.whitened[self.best]

    def findings(self) -> list[str]:
        """Return, in words, the trend, the drift and the seasons that the series surely has."""
        errors = self.deviations * np.linalg.norm(self.regressors.roots[:, _SLOPE], axis=-1)
        rising = self.weights @ stdtr(self.degrees_of_freedom, self.coefficients[:, _SLOPE] / errors)
        drifting = self.weights @ ((LASTING > 0) | (RATE >= 0.8))  # noise that fades so slowly is as good as a drift
        found = {
            "a rising trend": rising > _SURE,
            "a falling trend": rising < 1 - _SURE,
            "a drifting level": drifting > _SURE and self.deviations.max() > _ROUNDING,
        }
        return [name for name in found if found[name]] + list(dict.fromkeys(self.regressors.names[2:]))

    def past_errors(self, targets: Integers) -> Floats:
        """Return the errors that the best model would have made, had it been fitted only up to each past origin.

        `targets` is [origin, horizon], as the result is: the rank among the known periods of each one to forecast.
        """
        whitened, shocks = self.regressors.whitened[self.best].T, self.innovations[self.best]
        firsts, steps = targets[:, :1], np.arange(targets.shape[1])
        grams = np.cumsum(whitened[:, :, None] * whitened[:, None], axis=0)[firsts[:, 0] - 1]
        moments = np.cumsum(whitened * shocks[:, None], axis=0)[firsts[:, 0] - 1]
        penalties = np.full(whitened.shape[1], _RIDGE)
        if self.best == 0:
            penalties[_SLOPE] = _PINNED
        coefficients = np.linalg.solve(grams + np.diag(penalties), moments[..., None])[..., 0]
        surprises = np.take_along_axis(
            shocks - coefficients @ whitened.T, np.minimum(firsts + steps, len(shocks) - 1), 1
        )
        response = LASTING[self.best] + FADING[self.best] * RATE[self.best] ** steps
        response[0] = 1
        return np.take_along_axis(surprises @ np.triu(toeplitz(response)), targets - firsts, 1)

    def forecast(self, periods: Integers, shocks: Shocks) -> tuple[Floats, Iterator[Floats]]:
        """Return the prediction for each of the periods that follow the known ones, and its error in every resample.

        A resample draws a noise model, its parameters and new shocks. The errors come by period, to save memory.
        """
        # The parameters are the level of the noise, its fading part, and the coefficients.
        regressors, columns = self.regressors, self.regressors.columns.T[periods]
        states = regressors.carried @ self.innovations[..., None] + regressors.effects @ self.coefficients[..., None]
        means = np.hstack([states[..., 0], self.coefficients])
        roots = np.hstack([regressors.effects @ regressors.roots, regressors.roots])
        noise = means[:, :1] + means[:, 1:2] * RATE[:, None] ** np.arange(len(periods))
        predictions = self.weights @ noise + columns @ (self.weights @ self.coefficients)

        def errors() -> Iterator[Floats]:
            ends = np.round(np.cumsum(self.weights) * shocks.count).astype(int)
            counts = np.diff(ends, prepend=0)
            lasting, fading, rate, deviations = np.repeat([LASTING, FADING, RATE, self.deviations], counts, axis=1)
            deviations *= shocks.scales(self.degrees_of_freedom)
            normals = shocks.parameter_errors(roots.shape[-1]) * deviations
            parameters = np.repeat(means.T, counts, axis=1)
            for model in np.flatnonzero(counts):
                resamples = slice(ends[model] - counts[model], ends[model])
                parameters[:, resamples] += roots[model] @ normals[:, resamples]
            level, passing, coefficients = parameters[0], parameters[1], parameters[2:]
            for row, prediction, standard in zip(columns, predictions, shocks.by_period(len(periods)), strict=True):
                shock = standard * deviations
                yield row @ coefficients + level + passing + shock - prediction
                level += lasting * shock
                passing += fading * shock
                passing *= rate

        return predictions, errors()


def fit_series(values: Floats, regressors: Regressors) -> list[SeriesFit]:
    """Return the fit of the known periods' values on their best scale, with only the seasons that they need.

    Roots win on a count's noise, which says nothing of its trend's shape. So the plain fit then follows, as an equal.
    """
    scales = Scale.candidates(values)
    shocks = innovations(np.array([scale.apply(values) for scale in scales]))
    fits = [SeriesFit.of(scale, regressors, own) for scale, own in zip(scales, shocks, strict=True)]
    # Laplace's likelihood, unlike the normal one, does not let a few holidays decide the scale.
    misfits = len(values) * np.log([abs(fit.residuals).mean() + 1e-300 for fit in fits])
    best = fits[np.argmin(misfits + _CLEARLY_BETTER * np.arange(len(fits)))]
    needed = regressors.keeping(tuple(filter(best.needs, dict.fromkeys(regressors.names[2:]))))
    chosen = [best, fits[0]] if best.scale.power == 0.5 else [best]
    return [SeriesFit.of(fit.scale, needed, fit.innovations) for fit in chosen]

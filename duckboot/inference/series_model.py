"""A small model of a series: a trend, seasons, a drifting level, and noise that fades.

    y = X β + u        u(t) = ε(t) + Σ (α + (1 − α) φ^j) ε(t − j), over j ≥ 1

A share α of each shock ε stays for good, and the rest fades at the rate φ. So u is ARIMA(1, 1, 1), which holds
independent noise, AR(1), a random walk in noise and, with α > 1, a slope that itself drifts. A short series cannot tell
these apart, so none is picked. Each pair on a grid is weighted by its restricted likelihood.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.special import fdtrc, logsumexp, softmax, stdtr

from duckboot.resampling.shocks import Shocks
from duckboot.support.arrays import Floats, Integers, spans

FEWEST_PERIODS = 8
_SPARE = 5  # degrees of freedom that the seasons must leave
_SURE = 0.99  # before a season is kept, or a trend or a drift is reported
_CLEARLY_BETTER = 2  # in log likelihood, before roots or logarithms are taken
_ANSCOMBE = 3 / 8  # added to a Poisson count, it makes the variance of the root nearly constant
_LARGEST_LOG = 30  # from the geometric mean; it keeps a wild path finite
_ROUNDING = 1e-5  # of the values' range; shocks smaller than this are those of an exact fit
_START, _SLOPE, _FIXED = 0, 2, 3  # the columns: noise from before the first period, the level, the slope, then seasons


def _grid() -> tuple[Floats, Floats, Floats]:
    """α, φ and their log prior.

    Two months of a level that drifts often look flat, so the prior on drift decides how well such a series is covered,
    and how wide a flat one's range is. The coverage study's `forecasts` part measures both.
    """
    alphas = {0: 8, 0.02: 1, 0.05: 2, 0.1: 3, 0.2: 4, 0.35: 4, 0.55: 3, 0.8: 1, 1: 1, 1.3: 1, 2: 1, 4: 1, 10: 1, 25: 1}
    phis = {-0.3: 1, 0: 3, 0.3: 1, 0.6: 1, 0.8: 1, 0.9: 0.5, 0.97: 0.5}
    models = []
    for alpha, weight in alphas.items():
        invertible = {phi: share for phi, share in phis.items() if alpha * (1 - phi) <= 1.4}
        models += [(alpha, phi, weight * share / sum(invertible.values())) for phi, share in invertible.items()]
    columns = np.array(models).T
    return columns[0], columns[1], np.log(columns[2])


ALPHA, PHI, _LOG_PRIOR = _grid()


def innovations(series: Floats) -> Floats:
    """The shocks that would make series[row, period] under each model, as [model, row, period]."""
    steps = np.diff(series, prepend=0)
    shocks = np.repeat(steps[None], len(PHI), axis=0)
    shocks[..., 1:] -= PHI[:, None, None] * steps[:, :-1]
    # ε(t) += θ ε(t − 1), by doubling the lag, which takes a few passes in place of one for each period.
    theta, lag = (1 - ALPHA * (1 - PHI))[:, None, None], 1
    while lag < series.shape[1]:
        shocks[..., lag:] += theta * shocks[..., :-lag]
        theta, lag = np.where(abs(theta) > 1e-20, theta**2, 0), 2 * lag
    return shocks


@dataclass(frozen=True)
class _Regression:
    """Generalised least squares on some of the columns. The first axis is the model."""

    columns: list[int]
    coefficients: Floats
    roots: Floats  # each times its transpose is the coefficients' covariance, over the shocks' variance
    variances: Floats
    degrees_of_freedom: int
    log_posteriors: Floats

    @property
    def best(self) -> int:
        return int(self.log_posteriors.argmax())

    def needs(self, columns: slice) -> bool:
        """By an F test under the best model."""
        own, root = self.coefficients[self.best, columns], self.roots[self.best, columns]
        f = own @ np.linalg.lstsq(root @ root.T, own)[0] / len(own) / self.variances[self.best]
        return bool(fdtrc(len(own), self.degrees_of_freedom, f) < 1 - _SURE)


@dataclass
class Regressors:
    """All that a fit needs of the calendar. Series that have the same periods can share it.

    The trend and the seasons keep each period in its place. The noise steps from one known period to the next.
    """

    values: Floats  # [column, period], over the whole calendar
    seasons: dict[str, slice]
    known: Integers
    whitened: Floats  # [model, column, known period]
    states: Floats  # [model, level or fading noise, column]: what a unit of each coefficient takes from them
    gram: Floats
    _roots: dict[tuple[int, ...], Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, periods: int, known: Integers, seasons: Mapping[str, Floats]) -> "Regressors":
        count, trend = len(known), (np.arange(periods) - known[-1]) / (known[-1] - known[0])
        blocks = {"": np.array([np.zeros(periods), np.ones(periods), trend])}
        for name, columns in seasons.items():
            if 0 < len(columns) <= count - _SPARE - sum(map(len, blocks.values())) + 1:
                blocks[name] = columns
        values = np.vstack(list(blocks.values()))
        whitened = innovations(values[:, known])
        # The noise that was already fading is a coefficient too, with its stationary law as its prior.
        size = (1 - ALPHA) * PHI / np.sqrt(1 - PHI**2)
        theta, steps = 1 - ALPHA * (1 - PHI), np.arange(count)
        whitened[:, _START] = size[:, None] * np.diff(theta[:, None] ** steps, prepend=0)
        states = _states(whitened)
        states[:, 1, _START] -= size * PHI**count
        priors = np.diag([1.0, *[1e-9] * (len(values) - 1)])
        places = dict(zip(blocks, spans(map(len, blocks.values())), strict=True))
        del places[""]
        return cls(values, places, known, whitened, states, whitened @ whitened.mT + priors)

    def regression(self, shocks: Floats, seasons: list[str]) -> _Regression:
        """For a series' `innovations`, as [model, period]."""
        every = range(len(self.values))
        columns = [*range(_FIXED), *(column for name in seasons for column in every[self.seasons[name]])]
        if (key := tuple(columns)) not in self._roots:
            self._roots[key] = np.linalg.inv(np.linalg.cholesky(self.gram[:, columns][:, :, columns])).mT
        roots, squares = self._roots[key], np.vecdot(shocks, shocks)
        explained = roots.mT @ (self.whitened @ shocks[..., None])[:, columns]
        left = np.maximum(squares - np.square(explained).sum(axis=(1, 2)), 1e-13 * squares.max() + 1e-300)
        freedom = len(self.known) - len(columns) + 1
        likelihoods = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1) - freedom / 2 * np.log(left)
        coefficients = (roots @ explained)[..., 0]
        return _Regression(columns, coefficients, roots, left / freedom, freedom, likelihoods + _LOG_PRIOR)


def _states(shocks: Floats) -> Floats:
    """The level and the fading noise that shocks[model, row, period] leave to the next period."""
    fading = (1 - ALPHA[:, None]) * PHI[:, None] ** np.arange(shocks.shape[-1], 0, -1)
    return np.stack([ALPHA[:, None] * shocks.sum(axis=-1), np.vecdot(shocks, fading[:, None])], axis=1)


@dataclass(frozen=True)
class Scale:
    """What the model sees of the values: their distance from a centre, or that of their square roots or logarithms."""

    centre: float
    unit: float
    power: float  # 1, 1/2, or 0 for logarithms
    shift: float = 0  # added before a root is taken

    @classmethod
    def candidates(cls, values: Floats) -> list["Scale"]:
        """The noise of a count goes with the root of its level, and that of steady growth with the level itself."""
        unit = float(np.ptp(values))
        scales = [cls(float(values.mean()), unit or 1, 1)]
        if unit and values.min() >= 0 and not (values % 1).any():
            # Values that leap from 0 to hundreds are no counts of ones, and their zeros must not decide the scale.
            shift = _ANSCOMBE * float(1 if values.min() else values[values > 0].min())
            scales.append(cls(float(np.exp(np.log(values + shift).mean())), unit, 0.5, shift))
        if unit and values.min() > 0:
            scales.append(cls(float(np.exp(np.log(values).mean())), unit, 0))
        return scales

    def applied(self, values: Floats) -> Floats:
        """At the geometric mean all have one slope, so their likelihoods compare (Box and Cox, 1964)."""
        if self.power == 1:
            return (values - self.centre) / self.unit
        if self.power == 0:
            return self.centre * np.log(values / self.centre) / self.unit
        return 2 * self.centre * (np.sqrt((values + self.shift) / self.centre) - 1) / self.unit

    def undone(self, scaled: Floats) -> Floats:
        if self.power == 1:
            return self.centre + self.unit * scaled
        if self.power == 0:
            return self.centre * np.exp(np.minimum(scaled * (self.unit / self.centre), _LARGEST_LOG))
        return self.centre * np.maximum(1 + scaled * (self.unit / self.centre / 2), 0) ** 2 - self.shift


@dataclass(frozen=True)
class Fit:
    """Under each model, the parameters are the level, the fading noise and the coefficients of `columns`."""

    scale: Scale
    seasons: list[str]
    columns: Floats  # [column, period]
    weights: Floats
    parameters: Floats  # [model, parameter]
    roots: Floats  # [model, parameter, independent error]
    deviations: Floats  # of each model's shocks
    degrees_of_freedom: int
    shocks: Floats  # the best model's, in each known period
    fitted: Floats  # what that model expected of each

    @classmethod
    def of(cls, values: Floats, regressors: Regressors) -> list["Fit"]:
        """`values` are those of the known periods. The best fit comes first, and each is as likely to hold.

        Roots win on a count's noise, which says nothing of its trend's shape. So the plain scale stays beside them.
        """
        scales = Scale.candidates(values)
        scaled = np.array([scale.applied(values) for scale in scales])
        shocks = innovations(scaled)
        full = [regressors.regression(shocks[:, row], list(regressors.seasons)) for row in range(len(scales))]
        evidence = np.array([logsumexp(each.log_posteriors) for each in full])
        row = int(np.argmax(evidence - _CLEARLY_BETTER * np.arange(len(scales))))
        rows = [row, 0] if scales[row].power == 0.5 else [row]
        seasons = [name for name, columns in regressors.seasons.items() if full[row].needs(columns)]
        return [cls._on(scales[each], scaled[each], shocks[:, each], regressors, seasons) for each in rows]

    @classmethod
    def _on(cls, scale: Scale, scaled: Floats, shocks: Floats, regressors: Regressors, seasons: list[str]) -> "Fit":
        fit = regressors.regression(shocks, seasons)
        effects = -regressors.states[:, :, fit.columns]
        states = _states(shocks[:, None]) + effects @ fit.coefficients[..., None]
        left = shocks[fit.best] - fit.coefficients[fit.best] @ regressors.whitened[fit.best, fit.columns]
        return cls(
            scale=scale,
            seasons=seasons,
            columns=regressors.values[fit.columns],
            weights=softmax(fit.log_posteriors),
            parameters=np.hstack([states[..., 0], fit.coefficients]),
            roots=np.concatenate([effects @ fit.roots, fit.roots], axis=1),
            deviations=np.sqrt(fit.variances) * bool(np.ptp(scaled)),
            degrees_of_freedom=fit.degrees_of_freedom,
            shocks=left,
            fitted=scale.undone(scaled - left),
        )

    @property
    def trend(self) -> int:
        """1 if it surely rises, −1 if it surely falls, and otherwise 0."""
        errors = self.deviations * np.linalg.norm(self.roots[:, 2 + _SLOPE], axis=-1)
        rising = self.weights @ stdtr(self.degrees_of_freedom, self.parameters[:, 2 + _SLOPE] / (errors + 1e-300))
        return int(rising > _SURE) - int(rising < 1 - _SURE)

    @property
    def drifts(self) -> bool:
        """Noise that fades very slowly is as good as a drift."""
        return bool(self.deviations.max() > _ROUNDING and self.weights[(ALPHA > 0) | (PHI >= 0.8)].sum() > _SURE)

    def expected(self, periods: Integers) -> Floats:
        """For the periods that follow the known ones, in turn."""
        level, fading, *_ = self.parameters.T
        noise = self.weights @ (level[:, None] + fading[:, None] * PHI[:, None] ** np.arange(len(periods)))
        centres = noise + self.weights @ self.parameters[:, 2:] @ self.columns[:, periods]
        if self.scale.power == 1:
            return self.scale.undone(centres)
        # Duan's (1983) smearing, so that these are means, which add up.
        shocks = self.shocks - self.shocks.mean()
        return np.array([self.scale.undone(centre + shocks).mean() for centre in centres])

    def paths(self, periods: Integers, shocks: Shocks) -> Iterator[Floats]:
        """The value of each of those periods in every resample. Each draws a model, its parameters and new shocks."""
        ends = np.round(np.cumsum(self.weights) * shocks.count).astype(int)
        counts = np.diff(ends, prepend=0)
        deviations = np.repeat(self.deviations, counts) * shocks.scales(self.degrees_of_freedom)
        errors = shocks.errors(self.roots.shape[-1]) * deviations
        parameters = np.empty((self.parameters.shape[1], shocks.count))
        for model in np.flatnonzero(counts):
            own = slice(ends[model] - counts[model], ends[model])
            parameters[:, own] = self.parameters[model, :, None] + self.roots[model] @ errors[:, own]

        alpha, phi = np.repeat(ALPHA, counts), np.repeat(PHI, counts)
        level, fading, coefficients = parameters[0], parameters[1], parameters[2:]
        for columns, standard in zip(self.columns.T[periods], shocks.in_turn(len(periods)), strict=True):
            shock = standard * deviations
            fading += shock
            yield self.scale.undone(columns @ coefficients + level + fading)
            shock *= alpha
            level += shock
            fading -= shock
            fading *= phi

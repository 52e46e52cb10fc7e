"""Fits amounts against the number of ranks, and chooses each one's form by cross-validation.

Arrays have a row for each recorded size, and a column for each amount.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pdes.common.arrays import Floats
from pdes.workload.traces.calls import Mask

Term = Callable[[Floats], Floats]

# A later form must predict this many times better to be chosen, and by more than rounding.
CLEARLY_BETTER, ROUNDING = 2, 1e-4
# The range takes in every form that predicts within this factor of the best, or within the noise.
PLAUSIBLE = 2
# A power of the ranks runs away, so it needs this much growth or else an error as low as this.
CLEAR_GROWTH, CLEAN = 1.5, 0.003
LARGE_SHARE = 0.2  # of all the amounts
# An amount that is all but absent from one recording has an error that means nothing.
MOST_ERROR = 0.6
NINE_IN_TEN = 1.645  # standard deviations


@dataclass(frozen=True)
class Form:
    """(a first(p) + b second(p)) ** power, for p ranks, with neither a nor b negative."""

    name: str
    first: Term
    second: Term = np.ones_like
    power: int = 1
    runs_away: bool = False

    def predict(self, ranks: Floats, amounts: Floats, there: float) -> Floats:
        """Least squares in the relative errors. If one term is left, it meets the last amount."""
        roots = amounts ** (1 / self.power)
        one, two = (term(ranks)[:, None] / roots for term in (self.first, self.second))
        squares, cross = ((one**2).sum(0), (two**2).sum(0)), (one * two).sum(0)
        determinant = squares[0] * squares[1] - cross**2
        a = (one.sum(0) * squares[1] - two.sum(0) * cross) / determinant
        b = (two.sum(0) * squares[0] - one.sum(0) * cross) / determinant
        a, b = (
            np.select([b < 0, a < 0], [1 / one[-1], 0], a),
            np.select([b < 0, a < 0], [0, 1 / two[-1]], b),
        )
        at = np.array(there, float)
        return (a * self.first(at) + b * self.second(at)) ** self.power

    def error(self, ranks: Floats, amounts: Floats) -> Floats:
        """With each size left out in turn. Two sizes can show only whether the form fits both."""
        errors = []
        for size in range(len(ranks)):
            kept = (np.arange(len(ranks)) != size) | (len(ranks) == 2)
            errors.append(
                np.log(self.predict(ranks[kept], amounts[kept], ranks[size]) / amounts[size])
            )
        return np.sqrt(np.mean(np.square(errors), axis=0))


def _power(exponent: float) -> Term:
    return lambda ranks: ranks**exponent


def _log(ranks: Floats) -> Floats:
    return np.log2(2 * ranks)


def forms_for(axes: int) -> list[Form]:
    """In order of preference. The first is the volume of a block with a halo."""
    halo = [Form(f"(a + b/p^(1/{axes}))^{axes}", _power(-1 / axes), power=axes)] * (axes > 1)
    return [
        *halo,
        Form("a + b/p", _power(-1)),
        Form("a + b/p^(2/3)", _power(-2 / 3)),
        Form("a + b/p^(1/2)", _power(-1 / 2)),
        Form("a + b log(p)/p", lambda ranks: _log(ranks) / ranks),
        Form("a + b log(p)", _log),
        Form("a log(p) + b/p", _power(-1), _log),
        Form("a + b p^(1/2)", _power(1 / 2), runs_away=True),
        Form("a + b p", _power(1), runs_away=True),
        Form("a p + b/p", _power(-1), _power(1), runs_away=True),
        Form("a + b p log(p)", lambda ranks: ranks * _log(ranks), runs_away=True),
        Form("a + b p^2", _power(2), runs_away=True),
    ]


@dataclass(frozen=True)
class Fit:
    value: Floats
    low: Floats
    high: Floats
    form: list[str]


def fit_forms(ranks: Floats, amounts: Floats, there: float, axes: int, noise: float) -> Fit:
    """`noise` is the relative standard deviation of an amount from one recording to the next."""
    forms, amounts = forms_for(axes), amounts.clip(1e-3 * amounts.max(axis=0)).clip(1e-9)
    errors = np.array([form.error(ranks, amounts) for form in forms])
    is_shown = _show_growth(amounts, errors, noise)
    runs_away = np.array([[form.runs_away] for form in forms])
    errors[runs_away & ~is_shown] = np.inf
    best, column = errors.min(axis=0), np.arange(amounts.shape[1])
    chosen = (errors <= CLEARLY_BETTER * best + ROUNDING).argmax(axis=0)
    # Noise does most harm if it tilts the amounts.
    slope = np.interp(np.log(ranks), np.log(ranks[[0, -1]]), (-1, 1))[:, None]
    tilt = np.exp(slope * NINE_IN_TEN * noise / np.sqrt(2))
    values = np.array(
        [[form.predict(ranks, amounts * tilt**way, there) for form in forms] for way in (0, -1, 1)]
    )
    is_plausible = errors <= PLAUSIBLE * best + ROUNDING + noise
    is_plausible &= ~runs_away | (np.arange(len(forms))[:, None] <= chosen)
    margin = np.exp(NINE_IN_TEN * np.hypot(errors[chosen, column].clip(max=MOST_ERROR), noise))
    return Fit(
        values[0, chosen, column],
        values.min(axis=(0, 1), where=is_plausible, initial=np.inf) / margin,
        values.max(axis=(0, 1), where=is_plausible, initial=0) * margin,
        [forms[number].name for number in chosen],
    )


def _show_growth(amounts: Floats, errors: Floats, noise: float) -> Mask:
    """By form and amount. The small amounts of a busy host can grow by chance."""
    is_tested = len(amounts) > 2
    grows = (amounts[-1] > CLEAR_GROWTH * amounts[0]) & (np.diff(amounts, axis=0) > 0).all(axis=0)
    if not noise:
        return grows | ((errors < CLEAN) & is_tested)
    is_large = amounts[-1] > LARGE_SHARE * amounts[-1].sum()
    return grows & (is_large | ((errors < noise) & is_tested))


def fit_power(x: Floats, amounts: Floats, growth: Floats | float) -> Floats:
    """The factor on each amount if x grows so much, by a fit to a power of x."""
    return growth ** slope(np.log(x), np.log(amounts.clip(1)))


def slope(x: Floats, y: Floats) -> Floats:
    """Least squares down each column, without the y that are NaN. 0 where x does not vary."""
    x = np.where(np.isnan(y), np.nan, x)
    x = x - np.nanmean(x, axis=0)
    spread = np.nansum(x * x, axis=0)
    return np.where(
        spread > 1e-18, np.nansum(x * (y - np.nanmax(y, axis=0)), axis=0) / spread.clip(1e-18), 0
    )

"""What the report says of dated series: history, forecast, components and backtest."""

import functools

import numpy as np
from matplotlib.axes import Axes

from gaussure._core.data import Array
from gaussure._estimators import forecasting
from gaussure._estimators.backtest import naive_forecast
from gaussure._models.panel import Panel, grouped
from gaussure.kernels._season import local_days
from gaussure.plot import _canvas as canvas
from gaussure.plot._reasons import draw_components
from gaussure.plot._report import words
from gaussure.plot._report.document import Block, Cell, Paragraph, Picture, Pictures, Row, Table
from gaussure.plot._subject import Subject

_SHOWN, _BANDS = 3, 6


def blocks(subject: Subject, level: float) -> list[Block]:
    """None for any other model."""
    if not isinstance(panel := subject.state.fits[0], Panel):
        return []
    (date, keys), X = forecasting.axes(subject.state), subject.state.schema.inputs(subject.table)
    predicted, lower, upper = subject.predictions(level)
    times, median, tested = X[:, panel.layout.time], predicted.quantile(0.5), []
    pictures: list[Picture] = []
    for place, own in (pair for pair in grouped(panel.places(X)) if pair[0] >= 0):
        own, past = own[times[own].argsort()], panel.rows.take(panel.histories[place])
        before = past.X[:, panel.layout.time]
        if len(later := own[times[own] > before[-1]]):
            naive = naive_forecast(past.y, len(later), panel.layout.step, date.pace.unit)
            y, steps = subject.y[later], np.arange(1, len(later) + 1)
            tested.append(
                [
                    steps,
                    np.abs(y - median[later]),
                    np.abs(y - naive),
                    (lower[later] <= y) & (y <= upper[later]),
                ]
            )
        if len(pictures) < 2 * _SHOWN:
            some = subject.take(own)
            name = words.listed([some.table[key.name][0].as_py() for key in keys]) or "the series"
            history = before[-8 * len(own) - 50 :], past.y[-8 * len(own) - 50 :]
            draw = functools.partial(
                _draw_forecast, some, history, times[own], median[own], lower[own], upper[own]
            )
            parts = functools.partial(draw_components, some, some.column(date.name))
            pictures += [
                Picture.of(
                    draw,
                    f"The history and the forecast of {name}.",
                    f"The history of {name}, its forecast, and what happened.",
                ),
                Picture.of(
                    parts,
                    f"The components of {name}.",
                    f"The parts that add up to the forecast of {name}.",
                ),
            ]
    shown = [Paragraph(f"The first {_SHOWN} series are shown.")] * (len(panel.codes) > _SHOWN)
    return [
        Paragraph("History and forecast", "heading"),
        *shown,
        Pictures(pictures),
        *(_backtest(*np.concatenate(tested, 1)) if tested else []),
    ]


def _draw_forecast(
    some: Subject,
    history: tuple[Array, Array],
    times: Array,
    median: Array,
    lower: Array,
    upper: Array,
    ax: Axes,
) -> None:
    date = forecasting.axes(some.state)[0]
    before, after = (
        (local_days(t, date.zone) * 86_400_000).astype("M8[ms]") for t in (history[0], times)
    )
    ax.plot(before, history[1], color=canvas.DATA, lw=0.8, label="history")
    ax.plot(after, median, color=canvas.MODEL, label="forecast")
    ax.fill_between(after, lower, upper, color=canvas.MODEL, alpha=0.22, lw=0)
    ax.scatter(after, some.y, color=canvas.ALERT, s=5, zorder=3, label="actual")
    canvas.label(ax.xaxis, date.name, after)
    canvas.label(ax.yaxis, some.name, median)
    canvas.legend(ax)


def _backtest(steps: Array, error: Array, naive: Array, inside: Array) -> list[Block]:
    rows = []
    for band in np.array_split(distinct := np.unique(steps), min(_BANDS, len(distinct))):
        own, name = (
            np.isin(steps, band),
            " to ".join(dict.fromkeys(f"{end:,.0f}" for end in band[[0, -1]])),
        )
        pair = error[own].mean(), naive[own].mean()
        misses = (Cell(words.number(miss), strong=miss < max(pair)) for miss in pair)
        rows.append(Row([Cell(name), *misses, Cell(f"{inside[own].mean():.0%}")]))
    text = (
        "The average miss on dates after the last that the model saw, beside that of repeating "
        "the last season (the seasonal naive forecast)."
    )
    return [
        Paragraph("Backtest", "heading"),
        Paragraph(text),
        Table(["Steps ahead", "This model", "Last season", "Inside"], rows),
    ]

"""The report on a point process and a pattern in its window."""

from typing import Any

import numpy as np
from scipy import special, stats

from gaussure._core.errors import counted, positive_number
from gaussure._estimators.point_process import GPPointProcess
from gaussure._estimators.points.cox import Cox
from gaussure.plot import _points as plots
from gaussure.plot._canvas import percent
from gaussure.plot._report import document, model, verdict, words
from gaussure.plot._report.document import Cell, Paragraph, Picture, Pictures, Row, Section, Table
from gaussure.plot._report.verdict import Gravity, News

_LEAST_NATS = 2  # by which two log likelihoods clearly differ


def page(gp: GPPointProcess, points: Any, title: str, level: float) -> str:
    cox, level = gp._cox, positive_number("level", level, below=1)
    sections = [_scores(cox, points, level), _intensity(gp, points, level)]
    if cox.covariates:
        sections.append(_effects(gp, level))
    return document.render(title, [*sections, _model(gp)], gp._describe_training_points(points))


def _scores(cox: Cox, points: Any, level: float) -> Section:
    scores = cox.compare_with_uniform(cox.axes.read(points))
    ours, uniform = scores["log_likelihood"], scores["uniform_log_likelihood"]
    count = int(scores["points"])
    mean, std = scores["expected_points"], scores["expected_points_std"]
    # A Poisson count whose own mean is uncertain is close to a negative binomial.
    low, high = stats.nbinom.interval(level, (mean / std) ** 2, mean / (mean + std**2))
    comparison = "about as well as"
    if abs(ours - uniform) > _LEAST_NATS:
        comparison = "better than" if ours > uniform else "worse than"
    is_inside = low <= count <= high
    news = [
        News.of(
            f"The model predicts this pattern of {counted(count, 'point')} {comparison} a uniform "
            "intensity does.",
            Gravity.USELESS,
            ours < uniform - _LEAST_NATS,
        ),
        News.of(
            f"It expected {mean:,.0f} points{_spell_gap(count - round(mean))}, and the count is "
            f"{'within' if is_inside else 'outside'} its {percent(level)} range.",
            Gravity.BIASED,
            not is_inside,
        ),
    ]
    rows = [
        Row([Cell(name), Cell(words.number(score, 10), strong=score == max(ours, uniform))])
        for name, score in (("This model", ours), ("A uniform intensity", uniform))
    ]
    gain = words.number(scores["gain_per_point"])
    facts = [
        ("Gain", f"{gain} nats a point over a uniform intensity. Higher is better."),
        ("Observed", f"{counted(count, 'point')}."),
        ("Expected", f"{mean:,.0f}, with a {percent(level)} range of {low:,.0f} to {high:,.0f}."),
    ]
    aside = (
        "The score is fair only for points that the fit did not see, gathered over the whole "
        "window with the same effort."
    )
    table = Table(["", "Log likelihood"], rows)
    return Section(
        "How well it predicts",
        [*verdict.lead(news), table, document.Facts(facts), Paragraph(aside, "aside")],
    )


def _spell_gap(shortfall: int) -> str:
    if not shortfall:
        return ""
    return f", which is {abs(shortfall):,} too {'few' if shortfall > 0 else 'many'}"


def _intensity(gp: GPPointProcess, points: Any, level: float) -> Section:
    caption = (
        "The expected rate of points, with its credible band. Ticks mark this pattern.",
        "The expected density of points; darker is denser. Dots mark this pattern.",
        "The expected density of points over the whole time. Dots mark this pattern.",
    )[len(gp._cox.axes.names) - 1]
    picture = Picture.of(
        lambda ax: plots.intensity(gp, points, level=level, ax=ax),
        "The fitted intensity, with the points on top",
        caption,
    )
    return Section("Where points are expected", [Pictures([picture])])


def _effects(gp: GPPointProcess, level: float) -> Section:
    rows, steps = [], gp._cox.moments[1].tolist()
    for (name, (mean, std)), step in zip(gp.effects_.items(), steps, strict=True):
        half = special.ndtri((1 + level) / 2) * std
        factor, low, high = map(words.number, np.exp(step * (mean + half * np.array([0, -1, 1]))))
        cells = [
            Cell(words.short(name), f"up by {words.number(step)}"),
            Cell(f"× {factor}", f"{low} to {high}", strong=abs(mean) > half),
            Cell(words.number(mean), f"± {words.number(std)}"),
        ]
        rows.append(Row(cells))
    text = (
        "Each factor multiplies the intensity where a covariate is higher by its standard "
        f"deviation, and all else is equal. One whose {percent(level)} interval holds 1 may be "
        "chance. The slope is that of the log intensity, a unit. Neither shows a cause."
    )
    picture = Picture.of(
        lambda ax: plots.covariate_effects(gp, level=level, ax=ax),
        "The factor on the intensity for each covariate, with its interval",
        "Right of the line, more of the covariate goes with more points.",
    )
    table = Table(["Covariate", "Factor", "Slope"], rows)
    return Section("What the covariates do", [Paragraph(text), table, Pictures([picture])])


def _model(gp: GPPointProcess) -> Section:
    cox = gp._cox
    text = (
        "The model is a Cox process. Points fall independently, at a rate that changes from place "
        "to place or over time. A Gaussian process learns that rate from the pattern, along with "
        "how quickly it changes, and says how sure it is."
    )
    rate = words.number(cox.mean_intensity)
    unit = plots.unit_of(cox, [*range(len(cox.lengths))])
    facts = [
        ("Fitted to", f"{counted(cox.points, 'point')}, counted in {len(cox.mesh):,} cells."),
        ("Window", words.short(cox.window.describe(cox.axes), 400) + "."),
        ("Mean intensity", words.short(f"{rate} {unit}.", 400)),
    ]
    details = model.specification(cox.model, ("kernel", "method"))
    return Section("The model", [Paragraph(text), document.Facts(facts), *details])

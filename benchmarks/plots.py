"""The routing plots: a panel for each recorded set."""

import io
import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from PIL import Image

_COLOURS = ("#0b4f9e", "#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#8c6d4f")  # told apart with colour blindness too
_MARKERS = "osD^vP"
_GREY = "#707070"
_SPACING = 0.055  # of a panel's height, between two names


def quality_against_cost(file, panels):
    """`panels` gives each set's outcomes, and each router's (dollars a task, score) at each price of cost."""
    figure, axes = _figure(panels, "Dollars for 1,000 tasks", "Mean score")
    for axis, (outcomes, routers) in zip(axes, panels.values(), strict=True):
        for place, (name, points) in enumerate(routers.items()):
            cost, score = np.transpose(points)
            axis.plot(1000 * cost, score, marker=_MARKERS[place], markersize=4.5, **_line(place, name))
        lowest = min(score for points in routers.values() for _, score in points)
        _fixed_agents(axis, outcomes, lowest)
    _save(figure, file)


def learning_curves(file, panels):
    """`panels` gives each set's routers, and for each the points that it gained on each task in turn."""
    figure, axes = _figure(panels, "Tasks so far", "Points so far, against the best fixed agent")
    for axis, routers in zip(axes, panels.values(), strict=True):
        floor = 0.0
        for place, (name, gains) in enumerate(routers.items()):
            tasks = np.arange(1, len(gains) + 1)
            so_far, first = gains.cumsum() / tasks, len(gains) // 50
            axis.plot(tasks[first:], so_far[first:], **_line(place, name))
            floor = min(floor, so_far[len(gains) // 5 :].min())
        axis.axhline(0, color=_GREY, linewidth=1, linestyle="--", label="Best fixed agent")
        axis.set_xlim(left=0)
        axis.set_ylim(bottom=1.15 * floor - 0.5)
    _save(figure, file)


def utility_against_calls(file, panels):
    """`panels` gives each set's learners, and for each its (paid calls, points) at each mark."""
    figure, axes = _figure(panels, "Paid calls while learning", "Points on unseen tasks")
    for axis, learners in zip(axes, panels.values(), strict=True):
        for place, (name, curve) in enumerate(learners.items()):
            axis.plot(*np.transpose(curve), marker=_MARKERS[place], markersize=4.5, **_line(place, name))
        axis.axhline(0, color=_GREY, linewidth=1, linestyle="--", label="Best fixed agent")
        axis.set_xscale("log")
        axis.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    _save(figure, file)


def _line(place, name):
    return {"label": name, "color": _COLOURS[place], "linewidth": 1.2 if place else 2.4, "zorder": 10 - place}


def _fixed_agents(axis, outcomes, lowest):
    costs, scores = 1000 * outcomes.cost.mean(axis=0), outcomes.score.mean(axis=0)
    # The panel's range suits the routers. Agents far below them are drawn on its lower edge.
    ceiling = max(scores.max(), axis.dataLim.ymax)
    span = max(ceiling - lowest, 0.01)
    floor, top = lowest - 0.45 * span, ceiling + 0.08 * span
    below = scores < floor
    axis.scatter(costs[~below], scores[~below], s=22, color=_GREY, label="One fixed agent", zorder=3)
    axis.scatter(costs[below], [floor] * below.sum(), s=26, color=_GREY, marker="v", clip_on=False, zorder=3)
    axis.set_xscale("log")
    axis.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.xaxis.set_minor_formatter(NullFormatter())
    left, right = axis.get_xlim()
    axis.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if right / left < 50 else (1,)))
    axis.set_ylim(floor, top)
    _name_agents(axis, outcomes.agents, costs, scores, floor, top)


def _name_agents(axis, names, costs, scores, floor, top):
    """The names stand in a column beside the panel, best first, so that none covers a line or another name."""
    heights = np.clip((scores - floor) / (top - floor), 0, 1)
    order, levels = np.argsort(scores), []
    for agent in order:
        levels.append(max(heights[agent], levels[-1] + _SPACING if levels else 0))
    for rank, (agent, level) in enumerate(zip(order, levels, strict=True)):
        shown = scores[agent] >= floor
        axis.annotate(
            names[agent] if shown else f"{names[agent]} ({scores[agent]:.2f})",
            (costs[agent], max(scores[agent], floor)),
            (1.03, min(level, 0.98 - _SPACING * (len(order) - 1 - rank))),
            textcoords="axes fraction",
            fontsize=7,
            color="#444444",
            va="center",
            annotation_clip=False,
            arrowprops={"arrowstyle": "-", "color": "#d0d0d0", "lw": 0.6, "relpos": (0, 0.5)} if shown else None,
            zorder=1,
        )


def _figure(titles, across, up):
    columns = min(2, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(11, 0.8 + 3.1 * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(len(titles))]
    for axis, title in zip(axes, titles, strict=True):
        axis.set_title(title, loc="left", fontsize=11, fontweight="bold")
        axis.spines[["top", "right"]].set_visible(False)
        axis.tick_params(labelsize=8.5)
    figure.supxlabel(across, fontsize=10)
    figure.supylabel(up, fontsize=10)
    return figure, axes


def _save(figure, file):
    handles, names = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside upper center", ncols=len(names), frameon=False, fontsize=9)
    drawn = io.BytesIO()
    figure.savefig(drawn, format="png", dpi=110)
    # A palette makes the file a third of the size.
    Image.open(drawn).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(file, optimize=True)

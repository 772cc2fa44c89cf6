"""The data in a matplotlib figure, in the form that E2B's SDKs read."""

import re
from typing import Any

Chart = dict[str, Any]


def name_of(artist: Any, kind: str, number: int) -> str:
    label = str(artist.get_label() or "_")
    return f"{kind} {number}" if label.startswith("_") else label


def labels_of(first: Any, second: Any) -> Chart:
    found: Chart = {}
    for name, axis in (("x", first), ("y", second)):
        label = axis.get_label_text()
        unit = re.search(r"\s\((.*?)\)|\[(.*?)\]", label)
        found |= {f"{name}_label": label or None, f"{name}_unit": unit and (unit[1] or unit[2])}
    return found


def scale_of(axis: Any) -> str:
    converter = type(axis.converter).__name__
    return "datetime" if "Date" in converter else "categorical" if "Category" in converter else str(axis.get_scale())


def values_on(axis: Any, numbers: Any) -> list[Any]:
    from matplotlib.dates import num2date

    if scale_of(axis) != "datetime":
        return [float(number) for number in numbers]
    return [num2date(number).replace(tzinfo=None).isoformat() for number in numbers]


def points_on(axis: Any, numbers: Any) -> list[Any]:
    if scale_of(axis) == "categorical":
        return [axis.get_major_formatter()(number) for number in numbers]
    return values_on(axis, numbers)


def category_at(axis: Any, position: float) -> str:
    ticks = zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=False)
    distance, text = min(((abs(tick - position), label.get_text()) for tick, label in ticks), default=(1, ""))
    is_named = scale_of(axis) == "categorical" or type(axis.get_major_locator()).__name__ == "FixedLocator"
    return str(text if is_named and distance <= 0.5 else f"{position:g}")


def point_chart(axes: Any, kind: str, series: list[tuple[str, Any]]) -> Chart:
    chart: Chart = {"type": kind, "elements": []} | labels_of(axes.xaxis, axes.yaxis)
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        chart[f"{name}_ticks"] = values_on(axis, axis.get_ticklocs())
        chart[f"{name}_tick_labels"] = [label.get_text() for label in axis.get_ticklabels()]
        chart[f"{name}_scale"] = scale_of(axis)
    for label, points in series:
        pairs = zip(points_on(axes.xaxis, points[:, 0]), points_on(axes.yaxis, points[:, 1]), strict=True)
        chart["elements"].append({"label": label, "points": list(pairs)})
    return chart


def bar_chart(axes: Any, groups: list[Any]) -> Chart:
    lying = groups[0].orientation == "horizontal"
    across, along = (axes.yaxis, axes.xaxis) if lying else (axes.xaxis, axes.yaxis)
    elements = []
    for number, group in enumerate(groups):
        for bar, value in zip(group, group.datavalues, strict=True):
            middle = bar.get_y() + bar.get_height() / 2 if lying else bar.get_x() + bar.get_width() / 2
            label = category_at(across, middle)
            elements.append({"label": label, "group": name_of(group, "Group", number), "value": value})
    return {"type": "bar", "elements": elements} | labels_of(across, along)


def boxes_in(lines: list[Any], place: int, axis: Any) -> list[Chart]:
    """Matplotlib draws two whiskers, two caps and the median, and later the outliers."""
    value, boxes = 1 - place, list[Chart]()
    for start, line in enumerate(lines):
        parts = [part.get_xydata() for part in lines[start : start + 5]]
        if boxes and line.get_linestyle() == "None":
            boxes[-1]["outliers"] = list(parts[0][:, value])
        if len(parts) < 5 or any(len(part) != 2 for part in parts):
            continue
        low, high, low_cap, high_cap, median = parts
        capped = (low_cap[:, value] == low[1, value]).all() and (high_cap[:, value] == high[1, value]).all()
        if capped and len({*low[:, place], *high[:, place]}) == 1:
            quartiles = {"first_quartile": low[0, value], "median": median[0, value], "third_quartile": high[0, value]}
            ends = {"min": low[1, value], "max": high[1, value], "outliers": []}
            boxes.append({"label": category_at(axis, low[0, place])} | quartiles | ends)
    return boxes


def content_of(axes: Any) -> Chart:
    def all_of(artists: Any, kind: str) -> list[Any]:
        return [artist for artist in artists if type(artist).__name__ == kind]

    if wedges := all_of(axes.patches, "Wedge"):
        slices = [{"label": w.get_label(), "angle": abs(w.theta2 - w.theta1), "radius": w.r} for w in wedges]
        return {"type": "pie", "elements": slices}
    if groups := all_of(axes.containers, "BarContainer"):
        return bar_chart(axes, groups)
    # A line across the whole plot marks a level, and is no data.
    lines = [line for line in axes.lines if line.get_transform() == axes.transData]
    for place, (across, along) in enumerate([(axes.xaxis, axes.yaxis), (axes.yaxis, axes.xaxis)]):
        if boxes := boxes_in(lines, place, across):
            return {"type": "box_and_whisker", "elements": boxes} | labels_of(across, along)
    if clouds := all_of(axes.collections, "PathCollection"):
        return point_chart(axes, "scatter", [(name_of(c, "Group", n), c.get_offsets()) for n, c in enumerate(clouds)])
    if lines:
        return point_chart(axes, "line", [(name_of(x, "Line", n), x.get_xydata()) for n, x in enumerate(lines)])
    return {"type": "unknown", "elements": []}


def chart_of(figure: Any) -> Chart:
    charts = [
        {"title": axes.get_title() or None} | content_of(axes)
        for axes in figure.axes
        if axes.get_label() != "<colorbar>"
    ]
    if len(charts) == 1:
        return charts[0]
    return {"type": "superchart", "title": figure._suptitle and figure._suptitle.get_text(), "elements": charts}

"""IPython, with results that a program can read: frames as columns, figures as charts."""

import io
import math
import os
import random
import sys
from collections.abc import Callable
from typing import Any

from charts import chart_of
from ipykernel.ipkernel import IPythonKernel
from pillow_results import PillowResults
from surroundings import Surroundings

MAX_VALUES = 1_000_000
Bundle = tuple[dict[str, Any], dict[str, Any]]


class TooLarge(Exception):
    pass


class Plain:
    """Turns a value into what JSON can hold."""

    def __init__(self) -> None:
        self.left = MAX_VALUES

    def __call__(self, value: Any) -> Any:
        self.left -= 1
        if self.left < 0:
            raise TooLarge
        if hasattr(value, "tolist"):
            value = value.tolist()
        if isinstance(value, dict):
            return {str(key): self(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self(item) for item in value]
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if value is None or isinstance(value, str | int):
            return value
        return value.isoformat() if hasattr(value, "isoformat") else str(value)


def is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def more_formats(value: Any) -> dict[str, Any]:
    if type(value) is str:
        return {"text/plain": value}
    if type(value) in (dict, list):
        return {"application/json": Plain()(value)}
    if is_a(value, "pandas", "DataFrame") and value.size < MAX_VALUES:
        return {"berth/data": Plain()(value.to_dict(orient="list"))}
    if is_a(value, "matplotlib.figure", "Figure") and value.axes:
        return {"berth/chart": Plain()(chart_of(value))}
    return {}


def with_more_formats(usual: Callable[..., Bundle]) -> Callable[..., Bundle]:
    def format_value(value: Any, *more: Any, **named: Any) -> Bundle:
        data, metadata = usual(value, *more, **named)
        try:
            return (data | more_formats(value) if data else data), metadata
        except Exception:
            # A value that is too large or too odd for them still has its usual formats.
            return data, metadata

    return format_value


def reseed() -> None:
    random.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "ssl" in sys.modules:
        sys.modules["ssl"].RAND_add(os.urandom(64), 64)


class PythonKernel(IPythonKernel):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # A figure is then one result, with its data and a page. The default sends all of plotly.js before it.
        os.environ.setdefault("PLOTLY_RENDERER", "plotly_mimetype+colab")
        self.surroundings = Surroundings()
        formatter = self.shell.display_formatter
        formatter.format = with_more_formats(formatter.format)
        PillowResults(self.shell)

    async def execute_request(self, stream: Any, ident: Any, parent: dict[str, Any]) -> None:
        if self.surroundings.is_new_sandbox():
            reseed()
        for name, value in self.surroundings.changes(parent).items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        await super().execute_request(stream, ident, parent)

    def warm_up(self) -> None:
        import pandas
        from matplotlib import pyplot

        frame = pandas.DataFrame({"x": [1, 2]})
        frame.to_html()
        figure, axes = pyplot.subplots()
        axes.plot(frame["x"])
        figure.savefig(io.BytesIO(), format="png")
        pyplot.close(figure)

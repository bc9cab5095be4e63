"""Tables, as queries take and give them."""

import html
import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Protocol, Self, TypeAlias

from . import _native
from .errors import InputTypeError

SHOWN_ROWS = 20


class ArrowStream(Protocol):
    """A table of pyarrow, pandas, Polars, DuckDB or any other library with Arrow's PyCapsule interface."""

    def __arrow_c_stream__(self) -> Any: ...


class ArrowBatch(Protocol):
    """One batch of such a table."""

    def __arrow_c_array__(self) -> Any: ...


Data: TypeAlias = ArrowStream | ArrowBatch | Mapping[str, Any]


class Report(dict[str, Any]):
    """How a query ran: the fields of its result line, such as "seconds", "devices", "phases" and "not_native"."""

    def _repr_html_(self) -> str:
        def line(*cells: object) -> str:
            return "<tr>" + "".join(f"<td>{html.escape(str(cell))}</td>" for cell in cells) + "</tr>"

        def phase(name: str, seconds: float, workers: list[dict[str, Any]]) -> str:
            shares = ", ".join(f"{worker['rows']:,} on {worker['device']}" for worker in workers)
            return line(name, f"{seconds * 1e3:.2f}", shares)

        setup = [phase(name, seconds, []) for name, seconds in self["setup_seconds"].items() if seconds]
        phases = [phase(each["name"], each["seconds"], each["workers"]) for each in self["phases"]]
        notes = [f"not native: {each['operator']}: {each['reason']}" for each in self["not_native"]]
        notes += [*filter(None, [self["fallback"]]), *self["warnings"]]
        summary = (
            f"{self['seconds']['median'] * 1e3:.2f} ms on {self['devices']}, for {self['input_rows']:,} rows in "
            f"and {self['result']['rows']:,} out. {self['link_bytes']:,} bytes crossed the link."
        )
        paragraphs = "".join(f"<p>{html.escape(text)}</p>" for text in [summary, *notes])
        return f"{paragraphs}<table><tr><th>step</th><th>ms</th><th>rows</th></tr>{''.join(setup + phases)}</table>"


class Table:
    """Named columns, on the host or on a GPU. Any library with Arrow's PyCapsule interface takes one.

    `Table(data)` takes a data frame, whose memory it shares, or a dict of arrays or tensors, which it copies within their
    device.
    """

    _rows: _native.Rows
    _report: _native.ResultLine | None = None

    def __init__(self, data: Data) -> None:
        if isinstance(data, Table):
            self._rows = data._rows
        elif hasattr(data, "__arrow_c_stream__"):
            self._rows = _native.Rows.from_stream(data.__arrow_c_stream__())
        elif hasattr(data, "__arrow_c_array__"):
            self._rows = _native.Rows.from_batch(*data.__arrow_c_array__())
        elif isinstance(data, Mapping):
            self._rows = _native.Rows.from_tensors([(str(name), column) for name, column in data.items()])
        else:
            expected = "a data frame with `__arrow_c_stream__`, or a dict of arrays"
            raise InputTypeError(f"a table must be {expected}, not a `{type(data).__name__}`")

    @classmethod
    def _of(cls, rows: _native.Rows, report: _native.ResultLine) -> Self:
        table = cls.__new__(cls)
        table._rows, table._report = rows, report
        return table

    @cached_property
    def report(self) -> Report | None:
        """How the query ran that gave it, if one did."""
        return Report(json.loads(self._report.to_json())) if self._report else None

    @property
    def columns(self) -> list[str]:
        """The names of its columns."""
        return self._rows.names()

    @property
    def gpu(self) -> int | None:
        """The GPU that holds it, or None if the host does."""
        return self._rows.gpu()

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, name: str) -> _native.Array:
        """A copy of one column on the table's device, for `torch.from_dlpack` or `numpy.asarray`.

        The column must hold integers, floats or truth values, and no nulls.
        """
        if not isinstance(name, str):
            raise InputTypeError(f"a column is chosen by its name, not by a `{type(name).__name__}`")
        return self._rows.column(name)

    def to_arrow(self) -> Any:
        """As a table of pyarrow."""
        import pyarrow

        return pyarrow.table(self)

    def to_pandas(self) -> Any:
        """As a data frame of pandas, which takes pyarrow."""
        return self.to_arrow().to_pandas()

    def to_polars(self) -> Any:
        """As a data frame of Polars."""
        import polars

        return polars.DataFrame(self)

    def __arrow_c_schema__(self) -> object:
        return self._rows.schema()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The rows keep their own types, which the interface allows."""
        return self._rows.stream()

    def __repr__(self) -> str:
        return self._rows.text(SHOWN_ROWS)

    def _repr_html_(self) -> str:
        return self._rows.html(SHOWN_ROWS)

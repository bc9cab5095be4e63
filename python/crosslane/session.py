"""SQL on data frames and files."""

import functools
import html
import os
from typing import TypeAlias

from . import _native
from ._keys import to_json
from .table import Data, Table

Source: TypeAlias = Data | str | os.PathLike[str]


class Plan(str):
    """A query's pipelines, and the operators that are not native."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self)}</pre>"


class Session:
    """Named tables, and the queries that run on them. Several threads may use one session at once.

    It takes an experiment's keys, such as `devices="gpu"`, `gpu_memory="8 GiB"` or `verify=True`. With `scale`, it has
    the tables of TPC-H.
    """

    def __init__(self, **keys: object) -> None:
        self._connection = _native.Connection(to_json(keys))

    def register(self, name: str, source: Source | None = None, **keys: object) -> None:
        """Adds a table, in place of any of that name. `DROP TABLE` removes it.

        The source is the path of a file or a folder, a data frame, or a dict of arrays or tensors. Each query reads it
        where it is. With a placement such as `memory="device"`, or with `load=True`, each column is instead encoded and
        placed when a query first needs it, and then stays there. The other keys are those of an experiment's
        `tables.NAME`, such as `delimiter=";"`. Without a source, they name a generator.
        """
        self._connection.register(_given(name, source, keys))

    def sql(self, query: str, /, **tables: Source) -> Table:
        """Runs some statements, and gives the rows of the last. The `tables` are there for this call alone."""
        return Table._of(*self._connection.sql(query, [_given(name, source, {}) for name, source in tables.items()]))

    def explain(self, query: str, /, **tables: Source) -> Plan:
        """Plans a query, and does not run it."""
        return Plan(self._connection.explain(query, [_given(name, source, {}) for name, source in tables.items()]))


def sql(query: str, /, **tables: Source) -> Table:
    """`Session.sql` in a default session, which all such calls share."""
    return _default_session().sql(query, **tables)


@functools.cache
def _default_session() -> Session:
    return Session()


def _given(name: str, source: Source | None, keys: dict[str, object]) -> tuple[str, _native.Rows | None, str]:
    if isinstance(source, str | os.PathLike):
        # The table must stay the same file when the current folder changes.
        path = os.path.join(os.getcwd(), os.path.expanduser(source))
        return name, None, to_json(keys | {"file": path})
    return name, None if source is None else Table(source)._rows, to_json(keys)

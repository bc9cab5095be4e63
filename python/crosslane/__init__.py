"""SQL and relational operators on all the CPUs and GPUs of a machine.

`sql` and `Session` query data frames and files. `join`, `sort` and the other operators take NumPy arrays and GPU
tensors. `run` runs experiments.

>>> import crosslane, pandas
>>> flights = pandas.DataFrame({"carrier": ["UA", "AA", "UA"], "delay": [11, 33, 20]})
>>> crosslane.sql("select carrier, max(delay) as worst from t group by 1 order by 1", t=flights)
carrier  worst
AA          33
UA          20
2 rows
"""

from . import _gpu, _native
from ._native import Array
from .errors import Error, ExecutionError, InputError, InputTypeError, OutOfMemoryError, UnavailableError
from .experiments import Page, PointsFailedError, Results, run
from .session import Plan, Session, sql
from .table import Report, Table
from .tensors import (
    argsort,
    difference,
    group_by,
    intersection,
    join,
    partition,
    sort,
    symmetric_difference,
    union,
    unique,
)

__all__ = [
    "Array",
    "Error",
    "ExecutionError",
    "InputError",
    "InputTypeError",
    "OutOfMemoryError",
    "Page",
    "Plan",
    "PointsFailedError",
    "Report",
    "Results",
    "Session",
    "Table",
    "UnavailableError",
    "argsort",
    "difference",
    "group_by",
    "intersection",
    "join",
    "partition",
    "run",
    "sort",
    "sql",
    "symmetric_difference",
    "trim",
    "union",
    "unique",
]
__version__ = _native.VERSION

_native.add_nvrtc_folders(_gpu.nvrtc_folders())


def trim() -> None:
    """Returns the memory that Crosslane keeps for later calls, on the host and on the GPUs, to the system."""
    _native.trim()

"""An experiment's keys, on their way from Python's values to Crosslane."""

import json
import os
from collections.abc import Mapping

from .errors import InputTypeError


def to_json(value: object) -> str:
    """Paths, ranges and NumPy's numbers count as the text, the lists and the numbers that they stand for."""
    return json.dumps(value, default=_plain, ensure_ascii=False)


def _plain(value: object) -> object:
    match value:
        case os.PathLike():
            return os.fsdecode(value)
        case Mapping():
            return dict(value)
        case range():
            return list(value)
        case _ if hasattr(value, "tolist"):
            return value.tolist()
    raise InputTypeError(f"a key takes text, numbers, truth values, lists and dicts, not a `{type(value).__name__}`")

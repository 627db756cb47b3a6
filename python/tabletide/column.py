"""Named and typed columns of values, for `new_table`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import dtypes


@dataclass(frozen=True, slots=True)
class InputColumn:
    """A column of any type."""

    name: str
    data_type: dtypes.DType
    input_data: Any
    """A list, or a NumPy, pandas or Arrow array."""


def _maker(data_type: dtypes.DType) -> Callable[[str, Any], InputColumn]:
    def make(name: str, data: Any) -> InputColumn:
        return InputColumn(name, data_type, data)

    make.__doc__ = f"A column of type `{data_type}`."
    return make


bool_col = _maker(dtypes.bool_)
byte_col = _maker(dtypes.int8)
short_col = _maker(dtypes.int16)
int_col = _maker(dtypes.int32)
long_col = _maker(dtypes.int64)
float_col = _maker(dtypes.float32)
double_col = _maker(dtypes.float64)
string_col = _maker(dtypes.string)
symbol_col = _maker(dtypes.symbol)
datetime_col = _maker(dtypes.Instant)

"""What Tabletide and Deephaven each provide to `blink.py` and `blink_subscriber.py`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

SYMBOL, EXCHANGE = "AAAA", "XNYS"
AGGREGATES = {"sum_": "Sum=qty", "avg": "Avg=price", "min_": "Min=price", "max_": "Max=price"}

Step = Callable[[], object]


@dataclass
class Reading:
    """What a listener has made of each column. It counts the rows of one symbol and exchange."""

    rows: int = 0
    latest: int = 0
    of_symbol: int = 0
    price: float = 0
    quantity: int = 0
    of_exchange: int = 0


class Blink(ABC):
    """A blink table of trades, for one run. Its table and publisher have Deephaven's methods."""

    table: Any
    publisher: Any
    agg: Any

    @abstractmethod
    def ready_made(self, batches: list[pa.RecordBatch]) -> list[Any]:
        """The product's own tables."""

    def adder(self, tables: list[Any]) -> Step:
        """The quickest way to add each of these ready-made tables."""
        return self.python_adder(tables)

    def python_adder(self, tables: list[Any]) -> Step:
        add = self.publisher.add

        def step() -> None:
            for table in tables:
                add(table)

        return step

    @abstractmethod
    def arrow_adder(self, batch: pa.RecordBatch) -> Step:
        """Adds the batch, and converts it each time if the product must."""

    @abstractmethod
    def counter(self) -> Callable[[], int]:
        """A way to ask how many rows the table has had from now on."""

    @abstractmethod
    def settle(self) -> None:
        """Waits for the end of the cycle that is running."""

    @abstractmethod
    def to_arrow(self, table: Any) -> pa.Table: ...

    @abstractmethod
    def listen(self, reading: Reading) -> None: ...

    @abstractmethod
    def share(self) -> str:
        """Offers the table to other processes, and returns what they need to find it."""

    @abstractmethod
    def close(self) -> None: ...

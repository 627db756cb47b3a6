"""A pyarrow Flight server that holds, in memory, the batches of an Arrow file."""

import sys

import pyarrow as pa
from pyarrow import flight


class Server(flight.FlightServerBase):  # type: ignore[misc]
    def __init__(self, address: str, table: pa.Table) -> None:
        self.table = table
        super().__init__(f"grpc://{address}")

    def do_get(
        self, context: flight.ServerCallContext, ticket: flight.Ticket
    ) -> flight.RecordBatchStream:
        # No Python runs while this streams, and each dictionary is sent once.
        return flight.RecordBatchStream(self.table)


if __name__ == "__main__":
    with pa.OSFile(sys.argv[2]) as file:
        Server(sys.argv[1], pa.ipc.open_stream(file).read_all()).serve()

"""Live totals in your own process, with no server: python examples/totals.py"""

from tabletide import UpdateGraph, agg, dtypes
from tabletide.stream.table_publisher import table_publisher

graph = UpdateGraph(manual=True)  # otherwise a cycle starts as soon as rows wait
readings, publisher = table_publisher(
    "readings", {"Sensor": dtypes.symbol, "Value": dtypes.double}, update_graph=graph
)
totals = readings.agg_by([agg.count_("N"), agg.max_("Peak=Value")], by="Sensor")

for values in ([20.5, 7.0], [21.5, 6.0]):
    publisher.add({"Sensor": ["roof", "cellar"], "Value": values})
    graph.step()

for row in totals.to_arrow().to_pylist():
    print(f"{row['Sensor']}: {row['N']} readings, peak {row['Peak']}")

"""One-minute bars that the server keeps up to date as trades arrive.

With a server running: python examples/bars.py
"""

import tabletide as tt

BARS = """
    create view if not exists bars as
    select date_bin(interval '1 minute', ts) as minute, sym,
           max(price) as high, sum(qty) as volume
    from trades group by minute, sym
"""

with tt.connect() as c:
    columns = {"ts": "timestamp(UTC)", "sym": "symbol", "price": "float64", "qty": "int32"}
    c.create_table("trades", columns, exist_ok=True)
    c.sql(BARS)

    with c.writer("trades") as w:
        w.write_row("2027-01-04T14:30:00Z", "TIDE", 10.0, 100)
        w.write_row("2027-01-04T14:31:30Z", "TIDE", 12.0, 200)
        w.write_row("2027-01-04T14:30:40Z", "TIDE", 11.0, 300)  # late, and corrects its bar

    for bar in c.sql("select * from bars order by minute").to_pylist():
        print(f"{bar['minute']:%H:%M} {bar['sym']} high {bar['high']} volume {bar['volume']}")

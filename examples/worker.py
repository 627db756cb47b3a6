"""A worker that carries on where it left off. Start several, and they share the rows.

After `cargo run --example feed`: python examples/worker.py
"""

import tabletide as tt

with tt.connect() as c:
    done = 0
    # Without `follow=False`, it would wait for more.
    with c.subscribe("ticks", group="workers", offset=0, follow=False) as s:
        for delivery in s:  # asking for the next acknowledges the last
            done += delivery.data.num_rows
    print(f"processed {done} rows")

"""Tables that follow others."""

import tabletide as tt


def test_an_embedded_server_follows_a_table_across_its_own_restart(server, tmp_path):
    with tt.connect(server.address) as source:
        source.create_table("t", {"n": "int64"})
        source.publish("t", {"n": [0, 1]})
        with tt.open(tmp_path / "copy") as c:
            topic = c.subscribe_table(server.address, "t", action="a", offset=1, into="u")
            assert topic.endswith("/t/a")
        source.publish("t", {"n": [2]})
        with tt.open(tmp_path / "copy") as c:
            rows = (row["n"] for d in c.subscribe("u", offset=0) for row in d.data.to_pylist())
            assert [next(rows), next(rows)] == [1, 2]
            c.unsubscribe_table(server.address, "t", action="a")
            assert c.status()["upstreams"] == []

//! Scripts and objects are bounded, and the server outlives what passes a bound.

use crate::rig::{Node, Wire, object, request, upload};

fn nest(open: &str, inside: &str, close: &str, depth: usize) -> String {
    [open.repeat(depth), inside.into(), close.repeat(depth)].concat()
}

#[test]
fn nesting() {
    let node = Node::new();
    let shapes = |depth| {
        [
            nest("(", "1", ")", depth),
            nest("abs(", "1", ")", depth),
            nest("{", "1", "}", depth),
            nest("if (true) ", "1", "", depth),
            nest("try {", "1", "} catch (ex) {}", depth / 2),
            nest("for (i in [1]) ", "x = 1", "", depth) + "; x",
            nest("", "1", " * 1", depth),
            format!(
                "t = table(1 as n); exec sum(n) from {}",
                nest("(select * from ", "t", ")", depth / 2)
            ),
            format!("t = table(1 as n); exec sum({}) from t", nest("abs(", "n", ")", depth / 2)),
            format!("x = 1; for (i in 1..{depth}) x = [x, `a]; size(x) - 1"),
            nest("rpc(`node1, ", "abs, 1", ")", 1)
                .replace("abs", &("rpc, `node1, ".repeat(depth) + "abs")),
        ]
    };
    node.gives(&shapes(58).each_ref().map(|script| (script.as_str(), "1")));
    node.refuses(
        &shapes(5000).each_ref().map(|script| (script.as_str(), "nested more than 64 deep")),
    );
    // The deepest of statements around the deepest of calls.
    let both = nest("for (i in [1]) ", &format!("x = 1{}", " * 1".repeat(63)), "", 58) + "; x";
    node.gives(&[(&both, "1")]);
    let filter =
        "f = 'm -> select * from m where n > size(subscribeTable(, `t, , 0, t, , , , , , f))'";
    let endless =
        format!("share streamTable(1 as n) as t; {filter}; subscribeTable(, `t, , 0, t, filter=f)");
    node.refuses(&[(&endless, "nested more than 64 deep")]);
}

#[test]
fn size_and_steps() {
    let big = "x = take(blob(`a), 1); for (i in 1..10) x = x <- x; s = `a; for (i in 1..20) s += s";
    Node::new().refuses(&[
        ("take(1, 2000000000)", "256 MiB"),
        ("1..2000000000", "256 MiB"),
        ("rand(1.0, 2000000000)", "256 MiB"),
        ("table(1:2000000000, [`a], [INT])", "256 MiB"),
        (&format!("{big}; take(s, 1000)"), "256 MiB"),
        (&format!("{big}; s + string(1..1000)"), "256 MiB"),
        ("x = 1 2; for (i in 1..60) x = [x, x]", "256 MiB"),
        (&format!("{big}; y = take(s, 200); a = y; b = y; c = y; d = y; e = y"), "1024 MiB"),
        (&format!("{big}; print(s, s)"), "print at most 1 MiB"),
        ("try { for (i in 0:2000000000) {} } catch (ex) {}", "1000000 steps"),
        ("sleep(301000)", "at most 300s"),
        (&" ".repeat(2 << 20), "at most 1 MiB"),
    ]);
}

#[test]
fn objects() {
    let node = Node::new();
    let (tuple, long) = (object([25, 1], &[1, 1], &[]), "a".repeat(1 << 16) + "\0");
    let symbols = object([145, 1], &[5000, 1, 0, 1], &[long.as_bytes(), &[0; 20_000]].concat());
    for (bytes, words) in [
        (upload(&object([5, 1], &[i32::MAX, 1], &[])), "at most 262144 KiB"),
        (upload(&object([18, 1], &[i32::MAX, 1], &[])), "at most 262144 KiB"),
        (upload(&object([25, 1], &[i32::MAX, 1], &[])), "at most 262144 KiB"),
        (upload(&object([0, 6], &[0, i32::MAX], &[])), "at most 262144 KiB"),
        (upload(&symbols), "at most 262144 KiB"),
        (upload(&tuple.repeat(10_000)), "nested more than 64 deep"),
        (upload(&object([4, 1], &[-1, 1], &[])), "negative"),
        (upload(&[60, 0, 0]), "data type 60"),
        (request(0, "function\nversion\n0\n0", &[]), "little-endian"),
        (b"API 0 99999999999 / 0\n".into(), "at most 1 MiB"),
        (b"API nonsense\n".into(), "not a DolphinDB request"),
    ] {
        let mut wire = Wire::to(node.address());
        let said = wire.ask(&bytes);
        assert!(said.contains(words), "{said}");
        assert!(wire.rest().is_empty());
    }
    node.gives(&[("1 + 1", "2")]);
}

#[test]
fn connections() {
    let node = Node::serving(&["--max-connections", "1"]);
    let mut first = Wire::to(node.address());
    assert_eq!(first.run("x = 1"), "OK");
    assert!(Wire::to(node.address()).run("1").contains("as many connections"));
}

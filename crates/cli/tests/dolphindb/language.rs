//! What scripts compute, and what they refuse.

use crate::rig::Node;

#[test]
fn literals() {
    Node::new().gives(&[
        ("1 2 -3", "[1,2,-3]"),
        ("[1, 2.5, NULL]", "[1,2.5,]"),
        ("(1, `a, 1 2)", "(1,\"a\",[1,2])"),
        ("`a`b.c`000905", "[\"a\",\"b.c\",\"000905\"]"),
        ("/* one */ 'it\\'s' // two", "it's"),
        (
            "typestr(1l) + typestr(1h) + typestr(1.5f) + typestr('a') + typestr(3000000000)",
            "LONGSHORTFLOATCHARLONG",
        ),
        ("isNull(00i) && isNull(int()) && isNull(\"\")", "true"),
        ("1970.01.30d..1970.02.01d", "[1970.01.30,1970.01.31,1970.02.01]"),
        ("2023.12M + 0..1", "[2023.12M,2024.01M]"),
        (
            "(13:30m, 13:30:10, 13:30:10.008, 2024.02.29T13)",
            "(13:30m,13:30:10,13:30:10.008,2024.02.29T13)",
        ),
        ("2024.02.29 13:30:10.008007006", "2024.02.29T13:30:10.008007006"),
        ("10:0", "10 : 0"),
        ("3..1", "[3,2,1]"),
    ]);
}

#[test]
fn operators() {
    Node::new().gives(&[
        ("1 + 2 * 3 - 4", "3"),
        ("1..3 * 2", "[2,4,6]"),
        ("(-7 / 2, -7 % 2, 7 \\ 2, 7 / 0, 7.0 / 2)", "(-4,1,3.5,,3.5)"),
        ("x = 5\nx - 1", "4"),
        ("x = 5\n-1", "-1"),
        ("(1 +\n2)", "3"),
        ("1 NULL 3 + 1", "[2,,4]"),
        ("1 NULL 3 < 2", "[true,true,false]"),
        ("\"S\" + string(1..2)", "[\"S1\",\"S2\"]"),
        ("2024.03.01 - 2024.02.01", "29"),
        ("2024.01.01 < 2024.01.01T00:00:01", "true"),
        ("`a`z in `b`a", "[true,false]"),
        ("!(1 == 2) and not false or false", "true"),
        ("1 2 <- 3", "[1,2,3]"),
    ]);
}

#[test]
fn vectors_and_casts() {
    Node::new().gives(&[
        ("take(1 2 3, 5)", "[1,2,3,1,2]"),
        ("take(1 2 3, -4)", "[3,1,2,3]"),
        ("x = rand(3, 1000); (min(x), max(x), size(x))", "(0,2,1000)"),
        ("x = rand(2.0, 1000); min(x) >= 0 && max(x) < 2 && max(x) > 1", "true"),
        ("sum(rand(`a`b, 100) in `a`b)", "100"),
        (
            "x = 10 20 30; (x[0], x[1:3], x[2 0], x[7], last(x), avg(x))",
            "(10,[20,30],[30,10],,30,20)",
        ),
        ("\"a:b\".split(\":\")[1]", "b"),
        ("d = dict(`a`b, 1 2); d.b + d[`a]", "3"),
        ("(int(2.5), int(\"42\"), 7 $ DOUBLE / 2, long(1970.01.03), bool(2))", "(3,42,3.5,2,true)"),
        (
            "t = 2024.02.29T13:30:10.008; (date(t), month(t), minute(t))",
            "(2024.02.29,2024.02M,13:30m)",
        ),
        ("(date(\"2024.02.29\"), date(1969.12.31T23:00:00))", "(2024.02.29,1969.12.31)"),
        ("now() > 2024.01.01 && today() <= date(now(true))", "true"),
        ("x = array(INT[], 0, 9); x.append!([1 2, [3]]); x[0]", "[1,2]"),
        ("table(2:2, `a`b, take(INT, 2))", "a,b 0,0 0,0"),
        ("a = 1 2; t = table(a, `x as b); t.append!(t); t.a", "[1,2,1,2]"),
    ]);
}

#[test]
fn statements() {
    Node::new().gives(&[
        ("n = 0; for (i in 1..9) { if (i == 2) continue; if (i > 4) break; n += i }; n", "8"),
        ("for (i in 0:2) print(i)", "0 1"),
        ("for (row in table(1 2 as n)) { print(row.n * 2) }", "2 4"),
        ("if (false) { x = 1 } else if (true) x = 2\nelse x = 3\ngo\nx", "2"),
        ("try { absent } catch (ex) { print(`caught) }", "caught"),
        ("x = 1; undef(`x); defined(`x)", "false"),
        ("x = 1; undef all; defined(`x)", "false"),
    ]);
}

#[test]
fn queries_of_shared_and_own_tables() {
    let node = Node::new();
    let table = "table(`A`B`A`a_b as Sym, 5 NULL 1 7 as qty, 09:00:00.500 + 0..3 * 1000 as t)";
    node.run(&format!("share {table} as trades"));
    let cases = [
        ("select sym, qty * 2 as twice from T where qty > 1", "sym,twice A,10 a_b,14"),
        ("exec Sym from T where qty < 5", "[\"B\",\"A\"]"),
        ("exec Sym from T where qty != 5, not qty > 1", "[\"B\",\"A\"]"),
        ("exec Sym from T where qty = NULL", "[\"B\"]"),
        ("exec qty from T where Sym like \"a_?\" or Sym like \"A_\"", "[7]"),
        ("exec qty from T where Sym = \"x' or '1'='1\"", "[]"),
        ("some = `B`a_b; exec qty from T where Sym in some", "[,7]"),
        ("exec qty from T where qty between 1 and 5", "[5,1]"),
        ("exec qty from T where t >= 09:00:02", "[1,7]"),
        ("exec max(t) from T", "09:00:03.500"),
        ("select count(*), last(qty) from T group by Sym limit 2", "Sym,count,last_qty A,2,1 B,1,"),
        ("exec qty from T order by Sym desc", "[7,,5,1]"),
        ("exec qty from T order by qty limit 1, 2", "[1,5]"),
        ("select top 1 qty\nfrom (select * from T where qty > 5)\nwhere qty > 0", "qty 7"),
    ];
    for set_up in ["T = trades".into(), format!("T = {table}")] {
        let scripts = cases.map(|(query, _)| format!("{set_up}\n{query}"));
        node.gives(&Vec::from_iter(
            scripts.iter().zip(cases).map(|(s, case)| (s.as_str(), case.1)),
        ));
    }
}

#[test]
fn what_is_outside_the_subset_is_named_with_its_line() {
    let node = Node::new();
    let share = "share streamTable(1 2 as n) as early\n";
    node.refuses(&[
        (
            &format!("{share}\nloadTable(`a,\n`b)"),
            "line 3: Can't recognize function name loadTable",
        ),
        (
            &format!("{share}try {{ t.mavg(3) }} catch (ex) {{}}"),
            "line 2: Can't recognize function name mavg",
        ),
        (&format!("{share}def f(x) {{ return x }}"), "line 2: def is not supported"),
        ("t = table(1 2 as n)\nselect * from t context by n", "line 2: context is not supported"),
        (
            "t = table(1 2 as n)\nselect take(n, 1) from t",
            "line 2: take of a column is not supported",
        ),
        ("1\nx = 1 ^ 2", "line 2: '^' is not supported"),
        ("take(1, 2, 3)", "line 1: take: it takes at most 2 arguments"),
        ("take(1, size=2)", "argument size is not supported"),
        ("for (i in 1 2) {\n  take(1)\n}", "line 2: take: n is missing"),
        ("streamTable(1:0, [`a], [ANY])", "a column cannot be ANY"),
        ("2147483647 + 1", "out of range"),
        ("1 2 + 1 2 3", "not of one length"),
        ("2024.02.30", "no such date"),
        ("if (true) {", "the script ends"),
    ]);
    node.gives(&[("existsStreamTable(`early)", "false")]);
}

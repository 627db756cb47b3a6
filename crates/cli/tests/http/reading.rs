//! Queries, the status, and what is answered when there is nothing to give.

use tabletide_testing::wait_until;

use crate::curl::{begin, curl, head};
use crate::shell::{Shell, TRADES};

#[test]
fn a_query_gives_the_bytes_that_the_command_gives() {
    let (shell, query) = (Shell::filled(), "select sym, sum(qty) from t group by sym order by sym");
    for format in ["csv", "jsonl", "table", "arrow", "parquet"] {
        let reply = shell.post(&format!("/api/sql?format={format}"), query);
        let printed = shell.run(&format!("sql '{query}' --format {format}")).ok().out;
        assert_eq!((reply.status, reply.body), (200, printed), "{format}");
    }
    assert_eq!(shell.post("/api/sql", "select * from t where qty > 9").text(), "sym,qty\n");
    assert_eq!(shell.post("/api/sql", "create view v as select sym from t").status, 204);
    assert_eq!(shell.rows("v"), "A B A C B");
}

#[test]
fn a_query_that_fails_never_passes_for_whole() {
    let shell = Shell::filled();
    shell.post("/api/sql", "select price from t").refused(400, "qty");
    shell.post("/api/sql", "select * from none").refused(404, "none");
    shell.post("/api/sql", "select 1 / qty from t").refused(400, "zero");
    shell.post("/api/sql", "copy t to 'out.csv'").refused(403, "files");
    let late = shell.post("/api/sql", "select 1 / (value - 90000) from range(100000)");
    assert!(!late.is_whole);
}

#[test]
fn the_status_is_the_commands_for_each_project() {
    let shell = Shell::filled();
    shell.run("subscribe t --action mine --offset 0 --limit 2").ok();
    wait_until("the two to agree", || shell.get("/api/status").json() == shell.status());
    assert_eq!(shell.get("/api/tables").json(), shell.status()["tables"]);
    assert_eq!(shell.get("/api/tables/T").json(), shell.status()["tables"][0]);
    shell.post("/api/tables/u?project=other", TRADES).json();
    let other = curl(&shell.url("/api/tables"), None, &["-H", "tabletide-project: other"]).json();
    assert_eq!((other.as_array().unwrap().len(), &other[0]["table"]), (1, &"/u".into()));
    shell.get("/api/tables/u").refused(404, "/u");
    shell.get("/nothing").refused(404, "/api/sql");
}

#[test]
fn a_connection_takes_a_place_and_one_that_has_none_is_told() {
    let shell = Shell::serving(&["--max-connections", "1"]);
    let mut held = begin(shell.server.address(), "GET /healthz HTTP/1.1\nHost: localhost\n\n");
    assert!(head(&mut held).starts_with("HTTP/1.1 200"));
    shell.get("/healthz").refused(503, "as many connections");
    drop(held);
    wait_until("its place to be free", || shell.get("/healthz").status == 200);
}

//! Requests in SQL, Flight and HTTP, to a server with some tables.

use arrow_flight::sql::{
    ActionCreatePreparedStatementRequest, CommandGetTables, CommandPreparedStatementQuery,
    CommandStatementIngest, CommandStatementQuery, ProstMessageExt, TableDefinitionOptions,
    TableExistsOption, TableNotExistOption,
};
use arrow_flight::{Action, FlightDescriptor, Ticket};
use prost::Message;
use tabletide_client::{Client, Filter, Result, SubscribeOptions};

use crate::doors::{flight, grpc_framed, http, upload};
use crate::fuzzer::{Case, Outcome, Target};
use crate::rig::history;
use crate::stock::*;

/// Reads the start of a result, which may be endless.
fn query(client: &Client, text: &str) -> Result<()> {
    client.sql(text)?.take(3).try_for_each(|batch| batch.map(|batch| validate(&batch)))
}

/// A subscription's filter, condition and times.
pub(crate) fn selections() -> Target {
    let stocked = Stocked::new();
    let filtered = [
        ("i8", "-128"),
        ("f32", "0.1"),
        ("money", "0.01"),
        ("bytes", "0x00ff"),
        ("day", "1969-12-31"),
        ("span", "1h30m"),
    ];
    for (column, _) in filtered {
        let table = tabletide_client::Definition::from(every_type()).filter_column(column);
        stocked.client.create_table(column, table).unwrap();
        stocked.client.publish(column, &rows(EVERY_TYPE, &every_type())).unwrap();
    }
    let samples = filtered.map(|(column, value)| Case::new(column, [value])).into_iter().chain([
        Case::new("since", ["2027-01-04T14:30:00.5+09:00"]),
        Case::new("where", ["i32 / 2 + 1 > u8 and sym in ('TIDE', 'B') or text like 'a%'"]),
        Case::new("where", ["at > timestamp '2020-01-01' - interval '1 day' and abs(f64) < 3e2"]),
        Case::new("where", ["not yes or numbers[1] = 1 or cast(money as double) between -1 and 2"]),
    ]);
    Target::new(samples, move |case| {
        let (client, text) = (&stocked.client, case.text(0));
        let read = |table: &str, options: SubscribeOptions| {
            let mut all = client.subscribe(table, options)?;
            all.try_for_each(|delivery| delivery.map(|delivery| validate(&delivery.data)))
        };
        match case.kind.as_str() {
            "since" => {
                read("all", history().since(&*text)).and(read("all", history().until(&*text)))
            }
            "where" => read("all", history().where_(text)),
            table => {
                let _ = read(table, history().filter(Filter::range(0, &text)));
                read(table, history().filter(Filter::values([text])))
            }
        }
        .is_accepted()
    })
}

pub(crate) fn queries() -> Target {
    let samples = [
        "select sym, sum(qty * 2) as n, avg(price) from trades where _offset >= 1 group by 1 order by n limit 5 offset 1",
        "select * from \"all\" where _offset between 0 and 2 and at_ms < '2030-01-01T00:00:00Z' -- why",
        "with t as (select qty % 3 - 1 as a from trades) select -a, repeat('ab', 2), lpad('a', 3) from t;",
        "select t.sym, n.qty from trades t join totals n on t.sym = n.sym where t.sym in ('A', 'B')",
        "select date_bin(interval '1 minute', ts), lag(qty, 1) over (order by ts) from trades",
        "explain select count(*) from range(1, 10) union all values (1)",
        "describe trades",
    ];
    let stocked = Stocked::new();
    Target::of_text(&samples, move |text| query(&stocked.client, text).is_accepted())
}

pub(crate) fn views() -> Target {
    let samples = [
        "as select sym, qty * 2 + 1 as twice from trades where price > 10",
        "with (grace = '5s') as select date_bin(interval '1 minute', ts) as minute, sym, sum(qty) as n from trades group by minute, sym",
        "as select sym, first_value(price order by ts) as open, max(price), count(*), avg(qty) from trades group by sym having count(*) > 0",
        "with (horizon = '10m') as select t.ts, q.price from trades t asof join trades q match_condition (t.ts >= q.ts) on t.sym = q.sym",
        "with (horizon_rows = 2) as select t.qty, q.price from trades t join trades q on t.sym = q.sym",
        "as select sym, qty from totals order by qty desc limit 2",
        "as select qty from trades union all select i32 from \"all\"",
    ];
    let stocked = Stocked::new();
    Target::of_text(&samples, move |text| {
        let client = &stocked.client;
        let is_made = query(client, &format!("create view v {text}")).is_accepted();
        // It may have failed on a row.
        let _ = query(client, "select * from v");
        query(client, "drop view if exists v").unwrap();
        is_made
    })
}

pub(crate) fn ticket(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    Ticket::new(bytes.as_ref().to_vec()).encode_to_vec()
}

pub(crate) fn path(table: &str) -> FlightDescriptor {
    FlightDescriptor::new_path(vec![table.into()])
}

fn command(command: impl ProstMessageExt) -> FlightDescriptor {
    FlightDescriptor::new_cmd(command.as_any().encode_to_vec())
}

pub(crate) fn statement(query: &str) -> Vec<u8> {
    ticket(command(CommandStatementQuery { query: query.into(), transaction_id: None }).cmd)
}

/// For rows that make their table if there is none.
pub(crate) fn ingest(table: &str) -> FlightDescriptor {
    let table_definition_options = Some(TableDefinitionOptions {
        if_not_exist: TableNotExistOption::Create.into(),
        if_exists: TableExistsOption::Append.into(),
    });
    command(CommandStatementIngest {
        table: table.into(),
        table_definition_options,
        ..<_>::default()
    })
}

/// A handle is the query, and then any messages that have bound its parameters.
pub(crate) fn prepared(query: &str, bound: &[Vec<u8>]) -> FlightDescriptor {
    let mut handle = query.to_owned().encode_to_vec();
    bound.iter().for_each(|message| prost::encoding::bytes::encode(2, message, &mut handle));
    command(CommandPreparedStatementQuery { prepared_statement_handle: handle.into() })
}

pub(crate) fn flight_calls() -> Target {
    let (all, some) = (rows(EVERY_TYPE, &every_type()), rows(TRADES, &trades()));
    let (query, one) = ("select $1, $2, $3, $4", some.slice(0, 1));
    let prepare =
        ActionCreatePreparedStatementRequest { query: "select ? + 1".into(), transaction_id: None };
    let prepare = Action::new("CreatePreparedStatement", prepare.as_any().encode_to_vec());
    let tables = CommandGetTables {
        table_name_filter_pattern: Some("t%_\\s".into()),
        include_schema: true,
        ..<_>::default()
    };
    let samples = [
        Case::new("DoPut", upload(path("all"), &all)),
        Case::new("DoPut", upload(path("trades"), &some)),
        Case::new("DoPut", upload(ingest("made"), &some)),
        Case::new("DoPut", upload(prepared(query, &[]), &one)),
        Case::new("DoGet", [ticket(prepared(query, &upload(path(""), &one)).cmd)]),
        Case::new("DoGet", [ticket(command(tables).cmd)]),
        Case::new("DoAction", [prepare.encode_to_vec()]),
        Case::new("GetFlightInfo", [path("trades").encode_to_vec()]),
        Case::new(
            "ticket",
            [
                r#"{"table": "trades", "offset": 1, "filter": ["A", 2], "columns": ["qty", "_offset"]}"#,
            ],
        ),
        Case::new("ticket", [r#"{"table": "totals", "where": "qty > 0"}"#]),
        Case::new("framing", [grpc_framed(&upload(path("trades"), &one))]),
    ];
    let stocked = Stocked::new();
    let run = move |case: &Case| {
        let (method, body) = match case.kind.as_str() {
            "ticket" => ("DoGet", grpc_framed(&[ticket(&case.parts[0])])),
            "framing" => ("DoPut", case.parts[0].clone()),
            method => (method, grpc_framed(&case.parts)),
        };
        flight(&stocked.address, method, "default", body).is_accepted()
    };
    Target::new(samples, run).catching()
}

pub(crate) fn http_requests() -> Target {
    const HOST: &str = "Host: 127.0.0.1:8848";
    const JSON: &str = "Host: localhost\r\nContent-Type: application/json";
    let browser = "Host: [::1]:8848\r\nOrigin: http://[::1]:8848\r\nSec-Fetch-Site: same-origin\r\n\
        tabletide-project: default\r\nAccept-Encoding: gzip";
    let samples = [
        ["POST /api/tables/trades?zone=UTC&skip_lines=0&separator=%2C", HOST, TRADES],
        [
            "POST /api/tables/md/a%20b?filter_column=sym&retain_for=2h&retain_rows=5&retain_bytes=1MiB&dedupe_on=sym,qty",
            HOST,
            TRADES,
        ],
        [
            "POST /api/tables/typed?no_header&types=a+decimal(5,2),b+date&project=p1",
            HOST,
            "1.5,2024-01-31\n",
        ],
        ["POST /api/sql?format=table", HOST, "select * from \"all\" limit 2"],
        ["GET /api/tables/trades", browser, ""],
        ["GET /metrics?project=default", browser, ""],
        ["GET /api/console/overview", HOST, ""],
        ["POST /api/console/sql", HOST, "select 1.5, 'a'"],
        [
            "POST /api/console/rows",
            JSON,
            r#"{"table":"all","limit":2,"from":0,"before":9,"forward":true,"where":"i8 < 1"}"#,
        ],
        [
            "POST /api/console/rows",
            JSON,
            r#"{"table":"totals","limit":5,"skip":1,"sort":"qty","descending":true}"#,
        ],
        [
            "POST /api/console/points",
            JSON,
            r#"{"table":"trades","y":"price","x":"ts","key":"sym","keys":["A",null],"from":0,"most":9,"width":1,"span":60000}"#,
        ],
        [
            "POST /api/console/points",
            JSON,
            r#"{"table":"all","y":"f64","at":5,"keys":[],"width":0.5}"#,
        ],
    ];
    let stocked = Stocked::new();
    // The method stays, since it chooses the door.
    let sample = |[start, headers, body]: [&str; 3]| {
        let (method, path) = start.split_once(' ').unwrap();
        Case::new(method, [path, headers, body])
    };
    Target::new(samples.map(sample), move |case| {
        let start = [case.kind.as_bytes(), b" ", &case.parts[0]].concat();
        http(&stocked.address, &start, &case.parts[1], &case.parts[2]).is_accepted()
    })
}

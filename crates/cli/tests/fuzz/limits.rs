//! Input past each limit, through each door that can carry it, to a server with little memory.

use std::fmt::Display;
use std::iter::repeat_n;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::*;
use arrow_schema::{DataType, Field};
use prost::Message as _;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;
use tabletide_client::{Client, Definition, Filter, Group, Storage};
use tabletide_model::batch::{Batch, Encoder, Head};
use tabletide_model::{Follow, Origin, Subscribe, limits};
use tabletide_testing::{wait_for, wait_until};
use tabletide_wire::Message;

use crate::doors::*;
use crate::frames::{hello, name, open_writer, publish};
use crate::requests::{ingest, path, prepared, statement, ticket};
use crate::rig::{Rig, batch, history, ints, numbered, numbers, texts};
use crate::shell::Shell;
use crate::stock::packed;

const MIB: usize = 1 << 20;
/// The allocator reserves a gigabyte at a time, so the cap is well above what is ever resident.
const CAP_BYTES: u64 = 3 << 30;
const RESIDENT_BYTES: usize = 768 * MIB;
/// For a build that is not optimised, on a busy machine.
const QUICK: Duration = Duration::from_secs(20);

/// A server's doors.
struct Doors {
    address: String,
    client: Client,
}

fn told<T>(result: Result<T, impl Display>) -> Answer {
    result.map(drop).map_err(|error| error.to_string())
}

impl Doors {
    fn at(address: &str) -> Self {
        Self { address: address.into(), client: Client::connect(address).unwrap() }
    }

    fn native(&self, frames: &[Frame]) -> Answer {
        native(&self.address, &framed(&[&[hello("default")], frames].concat()))
    }

    fn flight(&self, method: &str, messages: &[Vec<u8>]) -> Answer {
        flight(&self.address, method, "default", grpc_framed(messages))
    }

    fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Answer {
        let headers = b"Host: localhost\r\nContent-Type: application/json";
        http(&self.address, format!("POST {path}").as_bytes(), headers, body.as_ref())
    }

    fn get(&self, request: serde_json::Value) -> Answer {
        self.flight("DoGet", &[ticket(request.to_string())])
    }

    /// It is refused in time, with these words, and nothing is stored.
    #[track_caller]
    fn refuses_with(&self, words: &[&str], attempt: impl FnOnce() -> Answer) {
        let (before, began) = (self.client.tables().unwrap(), Instant::now());
        let refusal = attempt().expect_err("it is refused");
        assert!(began.elapsed() < QUICK, "it took {:?}", began.elapsed());
        let is_clear = words.iter().all(|words| refusal.contains(words)) && refusal.len() < 4096;
        assert!(is_clear, "{refusal:.500}");
        assert!(self.client.tables().unwrap() == before, "something is stored");
    }

    #[track_caller]
    fn refuses(&self, words: &str, attempt: impl FnOnce() -> Answer) {
        self.refuses_with(&[words, "[limit]"], attempt);
    }

    /// Through Flight and HTTP, either of which would make the table.
    #[track_caller]
    fn refuses_arrow(&self, words: &str, table: &str, data: &RecordBatch) {
        let (messages, stream) = (upload(ingest(table), data), arrow_stream(data));
        self.refuses(words, || self.flight("DoPut", &messages));
        self.refuses(words, || self.post(&format!("/api/tables/{table}"), stream));
    }

    #[track_caller]
    fn refuses_sql(&self, words: &str, text: &str) {
        let rows = || self.client.sql(text)?.try_for_each(|batch| batch.map(drop));
        self.refuses(words, || told(rows()));
        self.refuses(words, || self.flight("DoGet", &[statement(text)]));
        self.refuses(words, || self.post("/api/sql", text));
        self.refuses(words, || self.post("/api/console/sql", text));
    }

    #[track_caller]
    fn refuses_condition(&self, words: &str, condition: &str) {
        let request = json!({ "table": "t", "where": condition });
        self.refuses_sql(words, &format!("select * from t where {condition}"));
        self.refuses_sql(words, &format!("create view v as select * from t where {condition}"));
        self.refuses(words, || told(self.client.subscribe("t", history().where_(condition))));
        self.refuses(words, || self.post("/api/console/rows", request.to_string()));
        self.refuses(words, || self.get(request));
    }

    fn create(&self, table: &str, columns: &str) -> Definition {
        let definition = Definition::parse(columns).unwrap();
        self.client.create_table(table, definition).unwrap().definition
    }
}

/// Runs a test against the real server, which has a table `t`, and must work afterwards.
fn capped(test: impl FnOnce(&Doors, &Shell)) {
    let shell = Shell::serving(&["--query-memory", "64MiB"]);
    let (id, cap) = (shell.server.id(), Some(CAP_BYTES));
    prlimit(Pid::from_raw(id as i32), Resource::Data, Rlimit { current: cap, maximum: cap })
        .unwrap();
    let doors = Doors::at(shell.server.address());
    doors.client.create_table("t", numbers()).unwrap();
    test(&doors, &shell);
    doors.client.publish("t", &numbered(0..1)).unwrap();
    doors.flight("DoPut", &upload(path("t"), &numbered(1..2))).unwrap();
    doors.post("/api/tables/t", "id,sym\n2,S2\n").unwrap();
    assert_eq!(shell.rows("t"), "0,S0 1,S1 2,S2");
    let most = most_resident_bytes(&shell);
    assert!(most < RESIDENT_BYTES, "it took {most} bytes");
}

fn most_resident_bytes(shell: &Shell) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", shell.server.id())).unwrap();
    let kib = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    kib.parse::<usize>().unwrap() << 10
}

fn nulls(columns: usize, rows: usize) -> RecordBatch {
    let column = |nth| (format!("c{nth}"), Arc::new(NullArray::new(rows)) as ArrayRef);
    RecordBatch::try_from_iter((0..columns).map(column)).unwrap()
}

fn zeros(bytes: usize) -> ArrayRef {
    Arc::new(BinaryArray::from_iter_values([vec![0; bytes]]))
}

fn repeated(value: ArrayRef, rows: usize) -> ArrayRef {
    Arc::new(DictionaryArray::new(Int32Array::from_value(0, rows), value))
}

/// A publish whose head says what it likes.
fn declared(head: Head, body: &[u8]) -> Frame {
    let origin = Origin { writer: 1, sequence: 0, unacknowledged: 0, position: None };
    let own =
        tabletide_wire::Publish { stream: 0, origin, retry_from: None, unhurried: false, head };
    [encode(&Message::Publish(own)), body.into()]
}

#[test]
fn too_many_rows_or_values() {
    capped(|doors, _| {
        doors.create("one", "c0 bool");
        let some = packed(&numbers().schema, &numbered(0..1));
        let mut head = Encoder::default().head(&some);
        head.rows = limits::BATCH_ROWS as u32 + 1;
        let frames = [open_writer("t", 1, None), declared(head, some.body())];
        doors.refuses("rows", || doors.native(&frames));
        doors.refuses_arrow("rows", "one", &nulls(1, limits::BATCH_ROWS + 1));
        doors.create("five", "c0 bool, c1 bool, c2 bool, c3 bool, c4 bool");
        doors.refuses_arrow("values", "five", &nulls(5, limits::BATCH_ROWS));
    });
}

#[test]
fn too_many_bytes_in_a_publish() {
    capped(|doors, _| {
        doors.create("blobs", "a binary");
        let data = batch([("a", zeros(limits::BATCH_BYTES + 1))]);
        let whole = Batch::pack(data.columns(), <_>::default());
        let frames = [open_writer("blobs", 1, None), publish(&whole, 1, None)];
        doors.refuses("MiB", || doors.native(&frames));
        doors.refuses("MiB", || told(doors.client.send("news", &data, None)));
        doors.refuses_arrow("", "blobs", &data);
        let row = ["a\n0x", &"00".repeat(8 * MIB), "\n"].concat();
        doors.refuses("16 MiB", || doors.post("/api/tables/blobs", row));
    });
}

#[test]
fn small_messages_that_stand_for_huge_ones() {
    capped(|doors, _| {
        doors.create("blobs", "a binary, b binary");
        let (half, piece) = (zeros(64 * MIB + 1), repeated(zeros(MIB), 129));
        let twice = |column: &ArrayRef| batch([("a", column.clone()), ("b", column.clone())]);
        doors.refuses_arrow("decompress", "blobs", &twice(&half));
        doors.refuses_arrow("dictionaries", "blobs", &twice(&repeated(half, 1)));
        doors.refuses_arrow("256 MiB", "blobs", &twice(&piece));
        let wide = Arc::new(FixedSizeBinaryArray::try_from_iter([vec![0u8; MIB]].iter()).unwrap());
        doors.refuses_arrow("256 MiB", "blobs", &twice(&repeated(wide, 1 << 16)));
    });
}

#[test]
fn sizes_that_are_only_declared() {
    capped(|doors, _| {
        let frame = |message: usize, payload: usize, kind: u8| {
            let lengths = [message, payload].map(|bytes| (bytes as u32).to_le_bytes()).concat();
            [framed(&[hello("default")]), lengths, vec![kind; 8]].concat()
        };
        let (rows, call) = (frame(8, limits::FRAME_BYTES, 0), frame(32 * MIB, 0, 7));
        doors.refuses("over the limit", || native(&doors.address, &rows));
        doors.refuses("over the limit", || native(&doors.address, &call));
        for (method, most) in
            [("DoPut", 128), ("DoGet", 32), ("GetFlightInfo", 32), ("DoAction", 32)]
        {
            let prefix = [&[0][..], &((most * MIB) as u32 + 1).to_be_bytes()].concat();
            let words = format!("{most} MiB");
            doors.refuses(&words, || flight(&doors.address, method, "default", prefix));
        }
        let length = format!("Content-Length: {}\r\nHost: localhost", (1 << 30) + 1);
        let start = b"POST /api/tables/t";
        doors.refuses("1 GiB", || http(&doors.address, start, length.as_bytes(), b""));
        let parameters = upload(prepared("select $1", &[]), &batch([("a", noise(MIB))]));
        doors.refuses("1 MiB", || doors.flight("DoPut", &parameters));
    });
}

/// A value that does not compress.
fn noise(bytes: usize) -> ArrayRef {
    let mut value = vec![0; bytes];
    fastrand::Rng::with_seed(1).fill(&mut value);
    Arc::new(BinaryArray::from_iter_values([value]))
}

/// The client's types cannot hold what is past a limit, so the call is written out.
fn create_table(table: &str, columns: &[(String, &str, String)]) -> Frame {
    let (call, create, none) = (7u32, 0u32, None::<u8>);
    let columns = Vec::from_iter(
        columns.iter().map(|(name, kind, label)| (name, kind, false, vec![("", label)])),
    );
    said((call, create, table, columns, [none; 3], Vec::<u8>::new(), [none; 4], false))
}

#[test]
fn columns_past_their_limits() {
    capped(|doors, _| {
        let (many, long) = (limits::COLUMNS + 1, "c".repeat(limits::NAME_BYTES + 1));
        let label = "m".repeat(limits::METADATA_BYTES + 1);
        let column =
            |name: &str, kind, label: &str| vec![(name.to_owned(), kind, label.to_owned())];
        doors
            .native(&[create_table("fits", &column(&long[1..], "bool[][][][]", &label[1..]))])
            .unwrap();
        for columns in [
            (0..many).flat_map(|nth| column(&format!("c{nth}"), "bool", "")).collect(),
            column(&long, "bool", ""),
            column("c", "bool[][][][][]", ""),
            column("c", "bool", &label),
        ] {
            doors.refuses_with(&["malformed"], || doors.native(&[create_table("new", &columns)]));
        }

        let empty = |field| RecordBatch::new_empty(arrow_schema::Schema::new(vec![field]).into());
        let plain = |name: &str| Field::new(name, DataType::Boolean, true);
        let deep = (0..5).fold(DataType::Boolean, |item, _| DataType::new_list(item, true));
        doors.refuses_arrow("4096 columns", "new", &nulls(many, 1));
        doors.refuses_arrow("255 bytes", "new", &empty(plain(&long)));
        doors.refuses_arrow("nested", "new", &empty(plain("c").with_data_type(deep)));
        doors.refuses_arrow(
            "metadata",
            "new",
            &empty(plain("c").with_metadata([(String::new(), label)])),
        );

        let each = |spell: fn(usize) -> String| Vec::from_iter((0..many).map(spell)).join(",");
        let csv = format!("{}\n{}\n", each(|nth| format!("c{nth}")), each(|_| "1".into()));
        let json = format!("{{{}}}\n", each(|nth| format!("\"c{nth}\":1")));
        doors.refuses("4096 columns", || doors.post("/api/tables/new", csv));
        doors.refuses("4096 columns", || doors.post("/api/tables/new", json));
        doors.refuses("255 bytes", || doors.post("/api/tables/new", format!("{long}\n1\n")));
        doors.refuses_with(&["nested"], || {
            doors.post("/api/tables/new?types=c+bool[][][][][]", "c\n")
        });
        doors.refuses_sql("255 bytes", &format!("create view new as select id as {long} from t"));
    });
}

#[test]
fn names_past_their_limits() {
    capped(|doors, _| {
        let long = "n".repeat(limits::NAME_BYTES + 1);
        for (words, subject) in [("255 bytes", &long), ("32 components", &["n"; 33].join("/"))] {
            let frame = create_table(subject, &[("c".into(), "bool", String::new())]);
            doors.refuses_with(&["malformed"], || doors.native(&[frame]));
            doors.refuses_arrow(words, subject, &numbered(0..1));
            doors
                .refuses(words, || doors.flight("GetFlightInfo", &[path(subject).encode_to_vec()]));
            doors.refuses_with(&[words], || doors.get(json!({ "table": subject })));
            doors.refuses_sql(words, &format!("create view \"{subject}\" as select id from t"));
        }
        let words = "255 bytes";
        doors.refuses(words, || native(&doors.address, &framed(&[hello(&long)])));
        doors.refuses(words, || {
            flight(&doors.address, "ListFlights", &long, grpc_framed(&[vec![]]))
        });
        doors.refuses(words, || doors.post(&format!("/api/tables/t?project={long}"), "a\n1\n"));
        doors.refuses(words, || doors.native(&[open_writer("t", 1, Some(&long))]));
        for request in [
            Subscribe { action: Some(long.clone()), ..name("t").into() },
            Subscribe { group: Some(Group::from(&*long)), ..name("t").into() },
            Subscribe { name: long.clone(), ..name("t").into() },
        ] {
            doors.refuses(words, || doors.native(&[said(Message::Subscribe(request.into()))]));
        }
    });
}

#[test]
fn too_many_values_patterns_or_tables_in_a_request() {
    capped(|doors, _| {
        let values = vec!["1"; limits::FILTER_VALUES + 1];
        let options = history().filter(Filter::values(&values));
        doors.refuses("values", || told(doors.client.subscribe("t", options)));
        doors.refuses("values", || doors.get(json!({ "table": "t", "filter": values })));
        let patterns =
            (0..=limits::PATTERNS).map(|nth| (name(&format!("p{nth}")), false)).collect();
        let follow = Follow { patterns, each: name("t").into(), resume: None, age: <_>::default() };
        doors.refuses("patterns", || doors.native(&[said(Message::Follow(follow.into()))]));
        doors.refuses("256", || told(doors.client.replay(&["t"; 257], <_>::default())));
    });
}

#[test]
fn writers_past_their_limits() {
    capped(|doors, _| {
        let table = numbers().storage(Storage::Memory);
        let row = packed(
            &doors.client.create_table("m", table).unwrap().definition.schema,
            &numbered(0..1),
        );
        let named = |nth: u64, bytes: usize| {
            [
                open_writer("m", nth, Some(&format!("w{nth}"))),
                publish(&row, nth, Some(vec![0; bytes])),
            ]
        };
        doors.refuses("4096 bytes", || doors.native(&named(0, limits::POSITION_BYTES + 1)));
        doors.native(&Vec::from_iter((0..4096).flat_map(|nth| named(nth, 1)))).unwrap();
        doors.refuses("writers' names", || doors.native(&named(4096, 1)));
    });
}

#[test]
fn sql_past_its_limits() {
    capped(|doors, shell| {
        let long = format!("id = 1{}", " ".repeat(limits::SQL_BYTES));
        let wordy = format!("id in ({})", ["id"; limits::SQL_WORDS].join(","));
        let deep = format!("id = 1{}", "+1".repeat(limits::SQL_NESTING));
        for (words, condition) in [("4 MiB", &long), ("words", &wordy), ("nest", &deep)] {
            doors.refuses_condition(words, condition);
        }
        doors.refuses("", || doors.post("/api/sql", long.repeat(2)));
        for huge in [
            "repeat('ab', N)",
            "lpad('a', N)",
            "rpad('a', N)",
            "array_repeat(1, N)",
            "array_resize([1], N)",
        ] {
            doors.refuses_sql("256 MiB", &format!("select {}", huge.replace('N', "1000000000")));
        }
        doors.refuses_sql("--query-memory", "select * from range(1000000000) order by value desc");
        shell.feed("shell", &format!("select {long}\n")).fails(1, "at most 4194304 bytes");
        shell.write("again.cm", "source again.cm\n");
        shell.feed("shell", "source again.cm\n").fails(1, "16");
    });
}

/// `WITH` queries of which each reads the last, as `A`.
fn chain(links: usize, link: &str) -> String {
    let link =
        |nth: usize| format!(", a{} as ({})", nth + 1, link.replace('A', &format!("a{nth}")));
    let chain = String::from_iter((0..links).map(link));
    format!("with a0 as (select id from t){chain} select count(*) as n from a{links}")
}

#[test]
fn sql_that_would_overflow_the_stack_or_plan_for_ever() {
    capped(|doors, _| {
        let lists = |deep: usize| format!("1::int{} is null", "[]".repeat(deep));
        let cast = |name: &str, deep: usize| {
            format!("{name}(1, '{}Int8{}') is null", "List(".repeat(deep), ")".repeat(deep))
        };
        for (words, condition) in [
            ("nested", lists(8000)),
            ("256 bytes", cast("arrow_cast", 100_000)),
            ("256 bytes", cast("ARROW_TRY_CAST", 100_000)),
        ] {
            doors.refuses_sql(words, &format!("select {condition}"));
            doors.refuses(words, || told(doors.client.subscribe("t", history().where_(condition))));
        }
        let (doubling, deepening) =
            ("select * from A union all select * from A", "select [[[[id]]]] as id from A");
        doors.refuses_sql("nested", &format!("{}select 1", "explain ".repeat(16_000)));
        doors.refuses_sql("4096 tables", &chain(30, doubling));
        doors.refuses_sql("4096 tables", &format!("create view v as {}", chain(30, doubling)));
        doors.refuses_sql("512 deep", &chain(200, deepening));
        doors.refuses_sql("32 deep", &chain(9, deepening).replace("count(*)", "id"));
        for fits in
            [chain(3, doubling), chain(3, deepening), format!("select {}", cast("arrow_cast", 3))]
        {
            doors.post("/api/sql", fits).unwrap();
        }
        // What is only just let through must harm none of the threads that it reaches.
        let deepest = format!("select 1::int{}", "[]".repeat(32));
        assert_eq!(doors.client.sql(&deepest).unwrap().count(), 1);
        doors.flight("DoGet", &[statement(&deepest)]).unwrap();
        let explains = format!("{}select 1", "explain ".repeat(limits::SQL_NESTING));
        doors.refuses_with(&["[sql]"], || doors.post("/api/sql", explains));
        doors.create("one", "id int64");
        doors.post("/api/tables/one", "id\n1\n").unwrap();
        let condition = format!("id::int{} is not null", "[]".repeat(32));
        let found = doors.client.subscribe("one", history().where_(&condition)).unwrap();
        assert_eq!(found.map(|delivery| delivery.unwrap().rows()).sum::<usize>(), 1);
        let request = json!({ "table": "one", "where": condition });
        doors.post("/api/console/rows", request.to_string()).unwrap();
    });
}

#[test]
fn sql_of_many_small_tokens_takes_little_memory() {
    capped(|doors, shell| {
        for token in ["(", " ", "1,"] {
            let many = token.repeat((limits::SQL_BYTES - 99) / token.len());
            doors.refuses_sql("tokens", &format!("select {many}1"));
            doors.refuses_condition("tokens", &format!("id in (/*!{many}*/1)"));
        }
        assert!(most_resident_bytes(shell) < RESIDENT_BYTES / 2);
    });
}

#[test]
fn sql_that_grows_as_it_is_planned() {
    capped(|doors, _| {
        for doubling in ["(X between false and true)", "coalesce(X, true)", "ifnull(X, true)"] {
            let nested = (0..20).fold("(id = 1)".into(), |x: String, _| doubling.replace('X', &x));
            doors.refuses_condition("written out", &nested);
            doors
                .client
                .subscribe("t", history().where_(doubling.replace('X', "(id = 1)")))
                .unwrap();
        }
        let sums = chain(40, "select id + id as id from A");
        doors.refuses_sql("written out", &format!("{sums} where id > 0"));
        doors.refuses_sql("written out", &format!("create view v as {sums} where id > 0"));
        doors.refuses_sql("4097 columns", &format!("select 1{}", ",1".repeat(100_000)));
    });
}

#[test]
fn the_longest_arithmetic_is_planned_in_time() {
    capped(|doors, _| {
        for link in [" + id - 1", " * id / 2"] {
            let (long, began) = (link.repeat(limits::SQL_NESTING / 2 - 1), Instant::now());
            doors.post("/api/sql", format!("select id{long} from t")).unwrap();
            doors.client.subscribe("t", history().where_(format!("id{long} > 0"))).unwrap();
            assert!(began.elapsed() < 3 * QUICK, "it took {:?}", began.elapsed());
        }
    });
}

#[test]
fn queries_give_way_but_do_not_starve() {
    capped(|doors, shell| {
        doors.post("/api/sql", "select 1").unwrap();
        let niceness = |wanted: &str| {
            let threads = std::fs::read_dir(format!("/proc/{}/task", shell.server.id())).unwrap();
            let mut stats =
                threads.flat_map(|it| std::fs::read_to_string(it.unwrap().path().join("stat")));
            let stat = stats.find(|stat| stat.contains(wanted)).unwrap();
            stat.split(' ').nth(18).unwrap().parse::<i32>().unwrap()
        };
        let due = (niceness("(server)") + 5).min(19);
        wait_until("the queries' priority", || niceness("(query)") == due);
    });
}

#[test]
fn views_on_too_many_views() {
    capped(|doors, _| {
        doors.create("v0", "id int64");
        let view = |nth: usize| format!("create view v{nth} as select id from v{}", nth - 1);
        (1..=64).for_each(|nth| doors.post("/api/sql", view(nth)).unwrap());
        doors.refuses_sql("64 deep", &view(65));
    });
}

/// These are lowered, as only a program that embeds the server can.
#[test]
fn too_many_tables_or_keys() {
    let rig = Rig::with(|config| (config.engine.max_tables, config.engine.max_keys) = (1, 2));
    let (doors, more) =
        (Doors::at(&rig.address), batch([("id", ints(1..4)), ("sym", texts(repeat_n("A", 3)))]));
    rig.client.create_table("t", numbers().dedupe_on(&["id"])).unwrap();
    doors.refuses("tables", || told(rig.client.create_table("new", numbers())));
    doors.refuses_arrow("tables", "new", &more);
    doors.refuses_sql("tables", "create view new as select id from t");
    doors.refuses("keys", || told(rig.client.publish("t", &more)));
    doors.refuses_arrow("keys", "t", &more);
    rig.add(0..2);
}

#[test]
fn too_many_connections() {
    let shell = Shell::serving(&["--max-connections", "2"]);
    let doors = Doors::at(shell.server.address());
    doors.client.create_table("t", numbers()).unwrap();
    let held = doors.client.subscribe("t", <_>::default()).unwrap();
    doors.refuses("connections", || doors.native(&[]));
    doors.refuses("connections", || doors.flight("DoPut", &upload(path("t"), &numbered(0..1))));
    doors.refuses("connections", || doors.post("/api/tables/t", "id,sym\n1,A\n"));
    drop(held);
    wait_for("a place", || doors.post("/api/tables/t", "id,sym\n1,A\n").ok());
}

#[test]
fn a_body_that_stops_coming() {
    let rig = Rig::with(|config| config.silence_timeout = Duration::from_secs(1));
    let (doors, headers) = (Doors::at(&rig.address), b"Content-Length: 99\r\nHost: localhost");
    for path in ["/api/tables/t", "/api/sql", "/api/console/sql"] {
        let start = format!("POST {path}");
        doors.refuses_with(&["[timeout]"], || {
            http(&rig.address, start.as_bytes(), headers, b"a\n1\n")
        });
    }
}

//! Views, driven as the engine drives them, against the same `SELECT` as a query.

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::Int32Type;
use tabletide_engine::{Input, Machine, Planned, Planner, Source, Work};
use tabletide_graph::{Shape, Views};
use tabletide_model::{Change, Code, Definition, Result, RowStore, Subject};

use crate::rig::{COLUMNS, Feed, lines, query, rows, schema, sorted};

fn plan_with(views: Views, text: &str, columns: &str, shapes: [Shape; 2]) -> Result<Planned> {
    let mut find = |subject: &Subject| {
        let shape = shapes[usize::from(subject.as_str() == "/u")];
        Ok(Source { subject: subject.clone(), definition: Definition::parse(columns)?, shape })
    };
    views.plan(&format!("create view w {text}"), &mut find)
}

fn plan(text: &str) -> Result<Planned> {
    plan_with(Views::default(), text, COLUMNS, [Shape::Append; 2])
}

/// A view that is saved and loaded again after every cycle.
struct Driven {
    make: Box<dyn Fn() -> Planned>,
    machine: Box<dyn Machine>,
    shape: Shape,
    sources: Vec<(Subject, Vec<usize>)>,
    rows: RowStore,
}

impl Driven {
    fn new(text: &str, columns: &'static str, shapes: [Shape; 2]) -> Self {
        let text = text.to_owned();
        let make = Box::new(move || {
            plan_with(Views::default(), &text, columns, shapes)
                .unwrap_or_else(|e| panic!("{text}: {e}"))
        });
        let Planned { sources, schema, work: Work::Machine(shape, machine), .. } = make() else {
            panic!("it should keep state")
        };
        Self { make, machine, shape, sources, rows: RowStore::new(schema.arrow().clone()) }
    }

    fn step(&mut self, inputs: [Input; 2]) -> Change {
        let mut inputs = inputs.map(Some);
        let input = |(subject, columns): &(Subject, Vec<usize>)| {
            let mut input = inputs[usize::from(subject.as_str() == "/u")].take().unwrap();
            input.changes.iter_mut().for_each(|c| c.rows = c.rows.project(columns).unwrap());
            input
        };
        let change = self.machine.step(self.sources.iter().map(input).collect()).unwrap();
        assert!(
            change.removed.iter().all(|id| self.rows.contains(*id) && !change.ids.contains(id))
        );
        self.rows.apply(&change).unwrap();
        change
    }

    fn restart(&mut self) {
        let saved = self.machine.save().unwrap();
        self.start_from(&saved);
    }

    fn start_from(&mut self, saved: &[u8]) {
        let Work::Machine(_, machine) = (self.make)().work else { unreachable!() };
        self.machine = machine;
        self.machine.load(saved).unwrap();
    }

    fn lines(&self) -> Vec<String> {
        lines(&all(&self.rows))
    }

    /// Gives each source rows of text, and returns those that the view adds or replaces.
    fn feed(&mut self, columns: &str, texts: [&str; 2]) -> Vec<String> {
        let change = self.step(texts.map(|text| appending(vec![rows(columns, text)])));
        self.restart();
        sorted(lines(&[change.rows]))
    }
}

fn all(store: &RowStore) -> Vec<RecordBatch> {
    store
        .all()
        .unwrap()
        .into_iter()
        .map(|(_, rows)| rows)
        .chain([store.get(&[]).unwrap()])
        .collect()
}

fn appending(batches: Vec<RecordBatch>) -> Input {
    let change = |rows| Change { removed: Vec::new(), ids: Vec::new(), rows };
    Input { reset: false, changes: batches.into_iter().map(change).collect() }
}

/// One cycle of a source, which is also applied to `store`.
fn cycle(feed: &mut Feed, shape: Shape, store: &mut RowStore) -> Input {
    let mut input = appending(feed.cycle());
    input.reset = shape == Shape::Changing && feed.rng.u8(..8) == 0;
    if input.reset {
        *store = RowStore::new(schema().arrow().clone());
    }
    for change in &mut input.changes {
        let (first, rows) = (store.len() as u64, change.rows.num_rows() as u64);
        if shape == Shape::Changing {
            let first = change.rows.column(1).as_primitive::<Int32Type>().iter().flatten().next();
            change.ids = (first.unwrap_or(0) as u64..).take(rows as usize).collect();
            change.removed = vec![feed.rng.u64(..20)];
            change.removed.retain(|id| !change.ids.contains(id));
            store.apply(change).unwrap();
        } else {
            store
                .apply(&Change { ids: (first..first + rows).collect(), ..change.clone() })
                .unwrap();
        }
    }
    input
}

fn check_shapes(shapes: [Shape; 2], options: &str, select: &str) {
    let mut view = Driven::new(&format!("{options} as {select}"), COLUMNS, shapes);
    let mut stores = [(); 2].map(|()| RowStore::new(schema().arrow().clone()));
    let (mut feed, mut seen) = (Feed::new(select.len() as u64 + shapes[0] as u64), 0);
    for nth in 0..14 {
        view.step([0, 1].map(|side| cycle(&mut feed, shapes[side], &mut stores[side])));
        let wanted = query(select, &[("t", &all(&stores[0])), ("u", &all(&stores[1]))]);
        assert_eq!(
            sorted(view.lines()),
            sorted(lines(&wanted)),
            "{select} over {shapes:?}, cycle {nth}"
        );
        seen += view.rows.len();
        if nth % 3 == 0 {
            view.restart();
        }
    }
    assert!(seen > 0, "{select} never had a row");
}

fn check(select: &str) {
    check_shapes([Shape::Append; 2], "", select);
    check_shapes([Shape::Changing; 2], "", select);
}

#[test]
fn aggregates() {
    check("select count(*), count(x), sum(v), min(s), max(ts) from t");
    check("select count(*) from t");
    check(
        "select k, sum(v) * 2 as twice, sum(x), sum(d), avg(d), avg(v), min(x), max(k), stddev_pop(v), \
         var_pop(v), bool_and(b), bool_or(b), sum(ts - timestamp '1970-01-01') as span \
         from t where id > 0 group by k having count(*) % 3 > 0",
    );
    check(
        "select v % 2 as odd, s, count(*) filter (where b), max(x) filter (where id > 4), count(distinct k), \
         last_value(n order by n) filter (where b), first_value(v order by n) ignore nulls from t group by 1, 2",
    );
    check("select distinct k, b from t");
    check_shapes(
        [Shape::Blink; 2],
        "",
        "select k, sum(v), last_value(n), first_value(l) from t group by k",
    );
}

#[test]
fn other_ways_to_write_it() {
    check(
        "with a as (select k as key, v from t) select key, sum(v) from a group by all order by 2",
    );
    check("select upper(k) as u, nullif(k, 'a') as n, max(k || s) from t group by 1, 2");
    check("select case when b then k end as c, x = 0 as z, x, count(1) from t group by 1, 2, 3");
    check(
        "select cast(ts as date) as day, d, sum(arrow_cast(id, 'UInt8')), max(null) from t group by 1, 2",
    );
    check(
        "select arrow_cast(s, 'Utf8View') as w, substr(s, 2) as r, max(md.id) from t md group by 1, 2",
    );
    check("select sum(cast(x as real)), min(cast(x as real)), avg(ts - ts), count(l) from t");
    check("select n from t union select v from u");
    check(
        "select t.k, count(*) from t left join u on t.id = u.id and u.b where u.n is null group by t.k",
    );
    check("select k, m from (select k, max(n) as m from t group by k) order by m desc limit 2");
    check("select t.n, u.ts from t asof join u match_condition (t.ts >= u.ts)");
    check(
        "select k, min(t.ts - u.ts) from t asof join u match_condition (t.ts >= u.ts) using (k) group by k",
    );
}

#[test]
fn last_rows() {
    check("select distinct on (k) * from t order by k, ts desc, n");
    check(
        "select k, v from (select *, row_number() over (partition by k order by n desc) as r from t) where r = 1",
    );
    check(
        "select * from t qualify row_number() over (partition by s, b order by d, n) = 1 and v > 0",
    );
    check("select k, l from t order by x desc, n limit 3");
}

#[test]
fn time_bars() {
    check(
        "select date_bin(interval '10 seconds', ts) as bar, b, first_value(x order by ts, n) as open, \
         max(x) as high, min(x) as low, last_value(x order by ts, n) as close, sum(x * id) / sum(id) as vwap \
         from t group by bar, b",
    );
}

#[test]
fn joins() {
    check("select t.n, u.n as m, u.l from t join u on t.k = u.s and t.v > u.v");
    check("select t.n, k, u.x from t left join u using (k, b)");
    check(
        "select t.n, r.top from t left join (select k, max(n) as top from u group by k) r on t.k = r.k",
    );
    check("select u.b, sum(t.v), max(t.n) from t join u on t.id = u.v group by u.b");
    check("select a.n, b.n as m, c.n as o from t a join u b on a.id = b.id join t c on c.id = b.v");
    check("select n, k from t where b union all select v, s from u");
    check_shapes(
        [Shape::Append; 2],
        "with (horizon_rows = 1000)",
        "select t.n, u.n as m from t join u using (k)",
    );
}

#[test]
fn as_of_joins() {
    // A query may settle a tie either way, so only the time is taken from the right.
    let select = |operator| {
        format!(
            "select t.n, u.ts from t asof join u match_condition (t.ts {operator} u.ts) on t.k = u.k"
        )
    };
    [">=", ">", "<=", "<"].into_iter().for_each(|operator| check(&select(operator)));
    check_shapes([Shape::Append; 2], "with (horizon = '45s')", &select(">="));
}

#[test]
fn filters_and_projections_keep_their_rows_places() {
    let select = "select upper(k) as big, v + 1 as w, l from (select * from t where v > 0) where b";
    let Planned { sources, work: Work::Map(map), .. } = plan(&format!("as {select}")).unwrap()
    else {
        panic!("it keeps state")
    };
    let mut feed = Feed::new(1);
    for batch in (0..10).map(|_| feed.batch()) {
        let (found, positions) = map.apply(&batch.project(&sources[0].1).unwrap()).unwrap();
        assert_eq!(lines(&[found]), lines(&query(select, &[("t", std::slice::from_ref(&batch))])));
        let sql = "select n - (select min(n) from t) from t where v > 0 and b";
        assert_eq!(
            positions.iter().map(u32::to_string).collect::<Vec<_>>(),
            lines(&query(sql, &[("t", &[batch])]))
        );
    }
    check_shapes([Shape::Changing; 2], "", select);
}

#[test]
fn a_view_reads_only_the_columns_that_it_uses() {
    let read = |select: &str| {
        let sources =
            plan_with(Views::default(), select, TIMED, [Shape::Append; 2]).unwrap().sources;
        Vec::from_iter(sources.into_iter().map(|(_, columns)| columns))
    };
    assert_eq!(read("as select count(*) from t"), [[0; 0]]);
    assert_eq!(read("as select v from t where v > 0"), [[2]]);
    assert_eq!(read("as select a.v from t a join t b on a.k = b.k"), [[0, 2]]);
}

#[test]
fn a_view_names_its_key() {
    let key = |select: &str| plan(&format!("as {select}")).unwrap().key;
    assert_eq!(key("select sum(v), k as sym from t group by k"), ["sym"]);
    assert_eq!(key("select distinct on (k) * from t order by k, n desc"), ["k"]);
    assert_eq!(
        key("select * from t qualify row_number() over (partition by k order by n) = 1"),
        ["k"]
    );
    assert!(key("select sum(v) from t group by k").is_empty());
}

const TIMED: &str = "k symbol, ts timestamp(s), v int32";

#[test]
fn with_grace_a_bar_comes_once() {
    let text = "with (grace = '5s') as select k, extract(second from date_bin('10 seconds', ts)) as bar, sum(v) \
                from t group by k, date_bin('10 seconds', ts)";
    let mut view = Driven::new(text, TIMED, [Shape::Append; 2]);
    assert_eq!(view.shape, Shape::Append);
    assert!(view.feed(TIMED, ["a 1 1, b 2 2, a 14 4, a 9 8", ""]).is_empty());
    assert_eq!(view.feed(TIMED, ["a 3 16, a 15 32, a 3 64, b null 1", ""]), ["a 0 25", "b 0 2"]);
    assert_eq!(view.feed(TIMED, ["b 9 1, b 11 128, c 40 1", ""]), ["a 10 36", "b 10 128"]);
    assert_eq!((view.machine.late_rows(), view.rows.len()), (3, 4));
}

const AS_OF: &str =
    "as select t.v, u.v as q from t asof join u match_condition (t.ts >= u.ts) on t.k = u.k";

#[test]
fn a_late_quote_revises_trades_within_the_horizon() {
    let mut view =
        Driven::new(&format!("with (horizon = '10s') {AS_OF}"), TIMED, [Shape::Append; 2]);
    assert_eq!(view.feed(TIMED, ["a 5 1, a 25 2", "a 1 10, a 1 11"]), ["1 11", "2 11"]);
    assert_eq!(view.feed(TIMED, ["", "a 4 12, b 30 0"]), ["1 12", "2 12"]);
    assert_eq!(view.feed(TIMED, ["a 14 3, a 15 4", "a 5 13"]), ["2 13", "4 13"]);
    assert_eq!(view.lines(), ["1 12", "2 13", "4 13"]);
    assert_eq!(view.machine.late_rows(), 2);
}

#[test]
fn a_blink_row_is_joined_once_and_a_horizon_bounds_the_state() {
    let shapes = [Shape::Blink, Shape::Append];
    let mut view = Driven::new(&format!("with (horizon = '10s') {AS_OF}"), TIMED, shapes);
    assert_eq!(view.shape, Shape::Blink);
    let mut sizes = Vec::new();
    for second in 1000..1200 {
        let texts = [format!("a {second} 1"), format!("a {} {second}", second - 1)];
        let change = view.step(texts.map(|text| appending(vec![rows(TIMED, &text)])));
        assert_eq!(lines(&[change.rows]), [format!("1 {second}")]);
        sizes.push(view.machine.save().unwrap().len());
    }
    assert!(sizes[199] < sizes[20] + 100, "{sizes:?}");
}

#[test]
fn a_lookup_revises_only_its_newest_rows() {
    let text = "with (horizon_rows = 2) as select t.v, r.v as q from t left join \
                (select k, last_value(v) as v from u group by k) r using (k)";
    let mut view = Driven::new(text, TIMED, [Shape::Append; 2]);
    view.feed(TIMED, ["a 0 1, a 0 2, a 0 3", "a 0 10"]);
    view.feed(TIMED, ["", "a 0 11"]);
    assert_eq!(view.lines(), ["1 10", "2 11", "3 11"]);
}

#[test]
fn state_is_bounded() {
    let (text, views) =
        ("as select n, count(*) from t group by n", Views { memory_bytes: 1 << 16 });
    let mut view = Driven::new(text, COLUMNS, [Shape::Append; 2]);
    view.make = Box::new(move || plan_with(views, text, COLUMNS, [Shape::Append; 2]).unwrap());
    view.restart();
    assert!(view.machine.check_size(0).is_ok() && view.machine.check_size(1 << 17).is_err());
    let mut feed = Feed::new(0);
    let grow = |_| {
        view.step([appending(feed.cycle()), appending(vec![])]);
        view.machine.check_size(0).err()
    };
    let error = (0..1000).find_map(grow).unwrap();
    assert_eq!(error.code(), Code::Limit);
}

/// The file was saved by version 1, after the rows `a 1 1, a 9 2, b 2 3` and `a 0 10, b 2 20`.
/// If it cannot be read, nor can users' checkpoints.
#[test]
fn a_checkpoint_of_the_first_version_is_read() {
    let text = "with (horizon = '1h') as select t.k, count(distinct t.v), sum(u.v * 0.5), var(t.v), max(u.v) \
                from t asof join u match_condition (t.ts >= u.ts) using (k) group by t.k union all \
                (select k, count(*), sum(v * 0.5), sum(v), last_value(v order by ts) from u group by k limit 5)";
    let mut view = Driven::new(text, TIMED, [Shape::Append; 2]);
    view.feed(TIMED, ["a 1 1, a 9 2, b 2 3", "a 0 10, b 2 20"]);
    view.start_from(include_bytes!("checkpoint-1"));
    view.feed(TIMED, ["b 3 5", "a 5 30"]);
    let wanted = ["a 2 20 0.5 30", "a 2 20 40 30", "b 1 10 20 20", "b 2 20 2 20"];
    assert_eq!(sorted(view.lines()), wanted);
}

#[test]
fn another_views_checkpoint_is_refused() {
    let view = |call| {
        Driven::new(&format!("as select {call}(v) as r from t"), COLUMNS, [Shape::Append; 2])
    };
    let saved = view("min").machine.save().unwrap();
    assert_eq!(view("max").machine.load(&saved).unwrap_err().code(), Code::Damaged);
    assert_eq!(
        view("min").machine.load(&saved[..saved.len() - 1]).unwrap_err().code(),
        Code::Damaged
    );
}

#[test]
fn what_cannot_be_kept_up_to_date_is_refused() {
    for (text, words) in [
        ("as select median(v) from t", "use it in a query"),
        ("as select sum(v) over (order by n) from t", "DISTINCT ON"),
        ("as select * from t qualify row_number() over (order by n) = 2", "DISTINCT ON"),
        ("as select * from t where ts > now()", "can change"),
        ("as select * from t where v = $1", "parameter"),
        ("as select * from t where v in (select v from u)", "make the subquery a view"),
        ("as select t.n from t full join u using (k)", "LEFT JOIN"),
        ("as select t.n from t, u", "ON left.key"),
        ("as select k, count(*) from t group by rollup (k)", "a view for each"),
        ("as select n from t limit 1 offset 1", "query of the view"),
        ("as select unnest(l) from t", "query of the view"),
        ("as select l, count(*) from t group by l", "a list cannot"),
        ("as select 1", "only tables"),
        ("as select * from system.tables", "cannot read"),
        ("with (grace = '1s') as select k, count(*) from t group by k", "date_bin"),
        (
            "with (grace = '1s') as select date_bin(interval '1 month', ts), count(*) from t group by 1",
            "in days",
        ),
        ("with (horizon = '1s') as select t.n from t join u using (k)", "horizon_rows"),
        ("with (colour = 'red') as select * from t", "no option"),
    ] {
        let error = plan(text).err().expect(text);
        assert!(error.message().contains(words), "{text}: {error}");
    }
}

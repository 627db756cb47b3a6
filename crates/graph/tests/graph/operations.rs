//! Every operation, over every shape, against a query of all the rows.

use std::sync::{Arc, Mutex};

use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use tabletide_graph::{Agg, Function, Shape, Table, TablePublisher, Update, UpdateGraph};
use tabletide_model::{Code, Result};

use crate::rig::{COLUMNS, Feed, blink, lines, query, rows, schema, shown, sorted};

const CYCLES: u64 = 14;
const ALL: &str = "n, id, k, s, v, x, d, b, ts, l";

/// A table of some shape, and a record of its blinking rows.
struct Source {
    table: Table,
    publisher: TablePublisher,
    history: Vec<RecordBatch>,
}

impl Source {
    fn new(graph: &UpdateGraph, shape: Shape) -> Self {
        let (table, publisher) = blink(graph, COLUMNS);
        let table = match shape {
            Shape::Blink => Ok(table),
            Shape::Append => table.to_append_only(),
            // Its rows are added, modified and removed, and come back.
            Shape::Changing => table.last_by(&["id"]).and_then(|last| {
                last.filter("n % 4 > 0")?.view(&ALL.split(", ").collect::<Vec<_>>())
            }),
        };
        let history = vec![RecordBatch::new_empty(schema().arrow().clone())];
        Self { table: table.unwrap(), publisher, history }
    }

    fn add(&mut self, batches: Vec<RecordBatch>) {
        batches.iter().for_each(|batch| self.publisher.add(batch).unwrap());
        self.history.extend(batches);
    }

    /// Its rows, or all that have blinked, with each one's position in a column `i`.
    fn numbered(&self, history: bool) -> RecordBatch {
        let blinks = history && self.table.shape() == Shape::Blink;
        let all = if blinks { self.history.clone() } else { self.table.to_arrow().unwrap() };
        let all = concat_batches(schema().arrow(), &all).unwrap();
        let positions = Arc::new(Int64Array::from_iter_values(0..all.num_rows() as i64)) as _;
        let names = ALL.split(", ").chain(["i"]);
        let columns = names.zip(all.columns().iter().cloned().chain([positions]));
        RecordBatch::try_from_iter_with_nullable(columns.map(|(n, c)| (n, c, true))).unwrap()
    }
}

/// The rows that a listener's updates add up to.
fn mirror(table: &Table) -> Arc<Mutex<Vec<String>>> {
    let mirror = Arc::new(Mutex::new(Vec::new()));
    let shared = mirror.clone();
    let on_update = move |update: &Update| {
        let mut rows = shared.lock().unwrap();
        for old in lines(&[update.removed()?, update.modified_before()?]) {
            let position =
                rows.iter().position(|row| *row == old).expect("only what was there leaves");
            rows.swap_remove(position);
        }
        rows.extend(lines(&[update.added()?, update.modified()?]));
        Ok(())
    };
    table.listen(on_update, |error| eprintln!("{error}"), true).unwrap();
    mirror
}

/// `sql` is over `t` and `u`. If it ends with `order by`, the order of the rows is checked too.
fn check_shapes(shapes: [Shape; 2], sql: &str, make: &dyn Fn(&Table, &Table) -> Result<Table>) {
    let (sql, seed) = (sql.replace("ALL", ALL), sql.len() as u64 + shapes[0] as u64);
    let (graph, mut feed) = (UpdateGraph::manual(), Feed::new(seed));
    let mut sources = shapes.map(|shape| Source::new(&graph, shape));
    // The operation starts from rows that are there already.
    sources.iter_mut().for_each(|source| source.add(vec![feed.batch()]));
    graph.step().unwrap();
    let table = make(&sources[0].table, &sources[1].table).unwrap();
    let (mirror, mut seen) = (mirror(&table), 0);
    let history = table.shape() != Shape::Blink && !sql.contains("/* now */");
    for cycle in 0..CYCLES {
        let [t, u] = [sources[0].numbered(history), sources[1].numbered(false)];
        let (wanted, found) = (lines(&query(&sql, &[("t", &[t]), ("u", &[u])])), shown(&table));
        let place = format!("{sql} over {shapes:?}, cycle {cycle}, {:?}", table.failure());
        match sql.rsplit(')').next().unwrap().contains("order by") {
            true => assert_eq!(found, wanted, "{place}"),
            false => assert_eq!(sorted(found.clone()), sorted(wanted), "{place}"),
        }
        seen += found.len();
        assert_eq!(sorted(mirror.lock().unwrap().clone()), sorted(found), "listener of {place}");
        sources.iter_mut().for_each(|source| source.add(feed.cycle()));
        graph.step().unwrap();
    }
    assert!(seen > 0, "{sql} over {shapes:?} never had a row");
}

const SHAPES: [Shape; 3] = [Shape::Blink, Shape::Append, Shape::Changing];

fn check(sql: &str, make: impl Fn(&Table) -> Result<Table>) {
    SHAPES.iter().for_each(|&shape| check_shapes([shape; 2], sql, &|t, _| make(t)));
}

fn check_pairs(sql: &str, make: impl Fn(&Table, &Table) -> Result<Table>) {
    SHAPES.iter().for_each(|&t| SHAPES.iter().for_each(|&u| check_shapes([t, u], sql, &make)));
}

fn of(function: Function, columns: &str) -> Agg {
    Agg::Of(function, columns.split(' ').map(Into::into).collect())
}

#[test]
fn filters_and_formulas() {
    check("select k, v * 2, v * 2 + x from t where v > 0 and k <> 'b' order by i", |t| {
        t.filter("v > 0 and k <> 'b'")?.update(&["v = v * 2"])?.view(&["k", "v", "v + x as y"])
    });
}

#[test]
fn sums_and_means() {
    let sql = "select k, count(*), sum(v), sum(x), sum(d), avg(v), avg(x), avg(d), stddev(v), var(v), \
               count(distinct s), sum(v * 1.0 * id) / sum(case when v is not null then id * 1.0 end) \
               from t group by k";
    check(sql, |t| {
        let aggs = [
            Agg::Count("N".into()),
            of(Function::Sum, "sv=v sx=x sd=d"),
            of(Function::Avg, "av=v ax=x ad=d"),
            of(Function::Std, "std=v"),
            of(Function::Var, "var=v"),
            of(Function::CountDistinct, "s"),
            of(Function::WeightedAvg("id".into()), "w=v"),
        ];
        t.agg_by(&aggs, &["k"], false)
    });
}

#[test]
fn least_and_greatest() {
    let columns = ["k", "s", "v", "x", "d", "ts", "b"];
    check("select b, min(k), min(s), min(v), min(x), min(d), min(ts) from t group by b", |t| {
        t.view(&columns)?.min_by(&["b"])
    });
    check(
        "select max(k), max(s), max(v), max(x), max(d), max(ts), max(b) from t having count(*) > 0",
        |t| t.view(&columns)?.max_by(&[]),
    );
}

#[test]
fn first_and_last_rows() {
    let sql = "select s, n, id, k, v, x, d, b, ts, l from t qualify row_number() over (partition by s order by i) = 1";
    check(sql, |t| t.first_by(&["s"]));
    let sql = "select k, b, n, l from t qualify row_number() over (partition by k, b order by i desc) = 1";
    check(sql, |t| t.view(&["n", "k", "b", "l"])?.last_by(&["k", "b"]));
    check("select distinct k, v > 2 from t", |t| t.select_distinct(&["k", "big = v > 2"]));
}

#[test]
fn heads_and_tails() {
    check("select ALL from t order by i limit 5", |t| t.head(5));
    check("select ALL from (select * from t order by i desc limit 5) order by i", |t| t.tail(5));
    let sql = "select ALL from t qualify row_number() over (partition by k order by i desc) <= 2";
    check(&format!("{sql} order by i"), |t| t.tail_by(2, &["k"]));
}

#[test]
fn sorts() {
    let by = [("k", false), ("x", true)];
    let order = "order by k nulls first, x desc nulls last, i";
    check(&format!("select n, s from t where id > 1 {order}"), |t| {
        t.sort(&by)?.filter("id > 1")?.view(&["n", "s"])
    });
    check(&format!("select ALL from t /* now */ {order} limit 4"), |t| {
        t.remove_blink()?.sort(&by)?.head(4)
    });
    let sql = "select b, last_value(n order by d nulls first, i) from t /* now */ group by b";
    check(sql, |t| t.remove_blink()?.sort(&[("d", false)])?.view(&["b", "n"])?.last_by(&["b"]));
}

#[test]
fn aggregates_of_aggregates() {
    let sql = "select c, count(*), max(k) from (select k, count(*) % 3 as c from t group by k) group by c";
    check(sql, |t| {
        let aggs = [Agg::Count("N".into()), of(Function::Max, "k")];
        t.count_by("c", &["k"])?.update(&["c = c % 3"])?.agg_by(&aggs, &["c"], false)
    });
}

#[test]
fn merges() {
    check_pairs("select ALL from t /* now */ union all select ALL from u", |t, u| {
        Table::merge(&[t, u])
    });
}

#[test]
fn lookups() {
    let last = "select * from u qualify row_number() over (partition by s order by i desc) = 1";
    let on = "cast(t.k as text) is not distinct from r.s";
    check_pairs(
        &format!("select t.n, r.v, r.l from t left join ({last}) r on {on} order by t.i"),
        |t, u| {
            let right = u.remove_blink()?.last_by(&["s"])?;
            t.natural_join(&right, &["k=s"], &["rv=v", "rl=l"])?.view(&["n", "rv", "rl"])
        },
    );
}

#[test]
fn as_of_joins() {
    for (time, operator) in [("v", ">="), ("v>v", ">")] {
        let sql = format!(
            "select t.n, u.n as un from t left join u on (t.b is not distinct from u.b) and t.v {operator} u.v \
             qualify row_number() over (partition by t.i order by u.v desc, u.i desc) = 1 order by t.i"
        );
        check_pairs(&sql, |t, u| t.aj(u, &["b", time], &["un=n"])?.view(&["n", "un"]));
    }
}

#[test]
fn only_a_result_can_overflow() {
    let graph = UpdateGraph::manual();
    let (table, publisher) = blink(&graph, "v int64");
    let (sum, mean) = (table.sum_by(&[]).unwrap(), table.avg_by(&[]).unwrap());
    let doubled = table.update(&["v = v * 2"]).unwrap();
    let most = i64::MAX;
    publisher.add(&rows("v int64", &format!("{most}, {most}, -{most}"))).unwrap();
    graph.step().unwrap();
    assert_eq!(shown(&sum), [most.to_string()]);
    assert!(doubled.failure().unwrap().message().contains("verflow"));

    publisher.add(&rows("v int64", "1")).unwrap();
    graph.step().unwrap();
    assert!(sum.failure().unwrap().message().contains("overflow"));
    assert_eq!(shown(&sum), [most.to_string()]);
    assert_eq!(mean.failure(), None);
}

#[test]
fn a_float_that_leaves_a_sum_leaves_no_trace() {
    let (graph, columns) = (UpdateGraph::manual(), "k string, x float64");
    let (table, publisher) = blink(&graph, columns);
    let aggs = [of(Function::Sum, "s=x"), of(Function::Var, "x")];
    let sum = table.last_by(&["k"]).unwrap().agg_by(&aggs, &[], false).unwrap();
    for text in ["a 1, b 1e30, c NaN, d 1.7e308, e 1.7e308, f -inf", "b 2, c 3, d 4, e 5, f 6"] {
        publisher.add(&rows(columns, text)).unwrap();
        graph.step().unwrap();
    }
    assert_eq!(shown(&sum), ["21 3.5"]);
}

#[test]
fn what_cannot_be_kept_up_to_date_is_refused() {
    let graph = UpdateGraph::manual();
    let (table, _publisher) = blink(&graph, "k string, v int32");
    let (other, _publisher) = blink(&UpdateGraph::manual(), "k string, w int32");
    let last = table.last_by(&["k"]).unwrap();
    for (refused, code, words) in [
        (table.update(&["t = now()"]), Code::Sql, "can change"),
        (table.update(&["t = sum(v)"]), Code::Sql, "needs other rows"),
        (table.update(&["v + 1"]), Code::Sql, "give it a name"),
        (table.filter("V > 1"), Code::Sql, "the columns are k, v"),
        (table.filter("v"), Code::Sql, "true or false"),
        (table.sum_by(&["v"]), Code::Schema, "leave it out"),
        (last.to_append_only(), Code::Invalid, "listen"),
        (last.ring(2, true), Code::Invalid, "use tail"),
        (table.natural_join(&last, &["k"], &[]), Code::Schema, "New=v"),
        (table.natural_join(&last, &["k=v"], &["w=v"]), Code::Sql, "cast one"),
        (table.natural_join(&other, &["k"], &[]), Code::Invalid, "different update graphs"),
    ] {
        let error = refused.err().expect(words);
        assert!(error.code() == code && error.message().contains(words), "{error}");
    }
}

#[test]
fn thousands_of_keys_come_and_go() {
    let (graph, columns) = (UpdateGraph::manual(), "k int64");
    let (table, publisher) = blink(&graph, columns);
    let counts = table.remove_blink().unwrap().count_by("n", &["k"]).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for count in [5000, 5400, 300, 10_000, 5000] {
        let keys: Vec<_> = (0..count).map(|_| random.i64(0..20_000)).collect();
        let text: String = keys.iter().map(|key| format!("{key},")).collect();
        publisher.add(&rows(columns, &text)).unwrap();
        graph.step().unwrap();
        let mut wanted = std::collections::BTreeMap::new();
        keys.iter().for_each(|key| *wanted.entry(key).or_insert(0) += 1);
        let mut wanted: Vec<_> = wanted.iter().map(|(key, n)| format!("{key} {n}")).collect();
        let mut found = shown(&counts);
        wanted.sort();
        found.sort();
        assert!(found == wanted, "with {count} rows");
    }
}

//! Publishers, cycles, failure, release and back-pressure.

use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use tabletide_graph::{
    GraphOptions, PublisherOptions, Table, TablePublisher, Update, UpdateGraph, table_publisher,
};
use tabletide_model::{Code, error};

use crate::rig::{COLUMNS, Feed, blink, lines, rows, shown};

const KV: &str = "k string, v int32";
const PATIENCE: Duration = Duration::from_secs(30);

/// Each update as counts, and a failure as its message.
fn events(table: &Table) -> Receiver<String> {
    let (updates, events) = channel();
    let errors = updates.clone();
    let on_update = move |update: &Update| {
        let [added, removed, modified] =
            [update.added()?, update.removed()?, update.modified()?].map(|r| r.num_rows());
        _ = updates.send(format!("+{added} -{removed} ~{modified}"));
        Ok(())
    };
    table.listen(on_update, move |error| _ = errors.send(error.message().into()), false).unwrap();
    events
}

fn drain<T>(events: &Receiver<T>) -> Vec<T> {
    events.try_iter().collect()
}

fn watched(options: PublisherOptions) -> (Table, TablePublisher, Receiver<()>) {
    let (shutdown, shutdowns) = channel();
    let options = options.on_shutdown(move || shutdown.send(()).unwrap());
    let (table, publisher) = table_publisher("test", KV.parse().unwrap(), options).unwrap();
    (table, publisher, shutdowns)
}

fn small(manual: bool) -> UpdateGraph {
    UpdateGraph::new(GraphOptions { manual, pending_bytes: 1000, ..Default::default() }).unwrap()
}

#[test]
fn rows_last_one_cycle_and_a_flush_adds_to_its_own() {
    let graph = UpdateGraph::manual();
    let options = PublisherOptions::default().graph(&graph);
    let (table, publisher, _shutdowns) = watched(options.on_flush(|p| p.add(&rows(KV, "f 0"))));
    let events = events(&table);
    publisher.add(&rows("x bool, v int64, k symbol", "true 1 a")).unwrap();
    assert_eq!(publisher.add(&rows("k string", "a")).unwrap_err().code(), Code::Schema);
    assert_eq!(
        publisher.add(&rows("k string, v float64", "a 1, b 1.5")).unwrap_err().code(),
        Code::Value
    );
    assert_eq!(table.size(), 0);
    graph.step().unwrap();
    assert_eq!(shown(&table), ["a 1", "f 0"]);
    graph.step().unwrap();
    assert_eq!(drain(&events), ["+2 -0 ~0", "+1 -2 ~0"]);
}

#[test]
fn a_failure_follows_the_rows_and_goes_only_downstream() {
    let graph = UpdateGraph::manual();
    let (table, publisher, shutdowns) = watched(PublisherOptions::default().graph(&graph));
    let (other, _publisher) = blink(&graph, KV);
    let sums = table.sum_by(&["k"]).unwrap();
    let joined = other.natural_join(&sums, &["k"], &["s=v"]).unwrap();
    let events = [&sums, &joined, &other].map(events);
    publisher.add(&rows(KV, "a 1")).unwrap();
    publisher.publish_failure(error!(Handler, "boom"));
    publisher.publish_failure(error!(Handler, "again"));
    assert!(publisher.add(&rows(KV, "a 2")).unwrap_err().message().contains("boom"));
    (0..2).for_each(|_| graph.step().unwrap());
    assert_eq!(events.each_ref().map(drain), [vec!["+1 -0 ~0", "boom"], vec!["boom"], vec![]]);
    assert_eq!((shown(&sums), other.failure()), (vec!["a 1".into()], None));
    assert_eq!(sums.head(1).err().unwrap().message(), "boom");
    drop((table, sums, joined));
    assert_eq!(drain(&shutdowns).len(), 1);
}

#[test]
fn a_diamond_with_a_failed_side_shows_no_mixed_state() {
    let graph = UpdateGraph::manual();
    let (table, publisher) = blink(&graph, KV);
    let right = table.update(&["w = 10 / v"]).unwrap().last_by(&["k"]).unwrap();
    let diamond = table.last_by(&["k"]).unwrap().natural_join(&right, &["k"], &["w"]).unwrap();
    for text in ["a 5", "a 0"] {
        publisher.add(&rows(KV, text)).unwrap();
        graph.step().unwrap();
    }
    assert_eq!(shown(&diamond), ["a 5 2"]);
    assert_eq!(diamond.failure().unwrap().message(), "division by zero");
    assert!(publisher.is_alive() && table.failure().is_none());
}

#[test]
fn a_table_is_released_with_its_last_holder() {
    let graph = UpdateGraph::manual();
    let (table, publisher, shutdowns) = watched(PublisherOptions::default().graph(&graph));
    let listener = table.tail(1).unwrap().listen(|_| Ok(()), |_| (), false).unwrap();
    table.close();
    graph.step().unwrap();
    assert!(publisher.is_alive());
    listener.stop();
    assert_eq!((publisher.is_alive(), drain(&shutdowns).len()), (false, 1));
    assert_eq!(publisher.add(&rows(KV, "a 1")).unwrap_err().code(), Code::Closed);
}

#[test]
fn adds_from_many_threads_stay_whole_and_wait_for_room() {
    let graph = small(false);
    let (table, publisher) = blink(&graph, KV);
    let counts = table.count_by("n", &[]).unwrap();
    let diamond =
        counts.natural_join(&table.view(&["v"]).unwrap().sum_by(&[]).unwrap(), &[], &[]).unwrap();
    let (seen, updates) = channel();
    let on_update = move |update: &Update| {
        seen.send(lines(&[update.added()?, update.modified()?]).remove(0)).unwrap();
        Ok(())
    };
    diamond.listen(on_update, |_| (), false).unwrap();
    let ones = rows(KV, &"a 1,".repeat(50));
    std::thread::scope(|scope| {
        (0..3)
            .for_each(|_| _ = scope.spawn(|| (0..100).for_each(|_| publisher.add(&ones).unwrap())));
    });
    let mut before = 0;
    while before < 15_000 {
        let update = updates.recv_timeout(PATIENCE).unwrap();
        let (count, sum) = update.split_once(' ').unwrap();
        assert_eq!(count, sum);
        // Three adds fill the queue.
        let step = count.parse::<i32>().unwrap() - before;
        assert!([50, 100, 150].contains(&step), "{step}");
        before += step;
    }
}

#[test]
fn where_waiting_would_deadlock_an_add_fails() {
    let fill = |publisher: &TablePublisher| {
        (0..100).find_map(|_| publisher.add(&rows(KV, "a 1")).err()).unwrap()
    };
    let manual = small(true);
    let (_table, publisher) = blink(&manual, KV);
    assert!(fill(&publisher).message().contains("call step()"));
    manual.step().unwrap();
    publisher.add(&rows(KV, "a 1")).unwrap();

    let graph = small(false);
    let (table, publisher) = blink(&graph, KV);
    let hold = graph.hold().unwrap();
    assert!(fill(&publisher).message().contains("one hold()"));
    let (failed, failure) = channel();
    table
        .listen(
            move |_| Err(fill(&publisher)),
            move |error| failed.send(error.clone()).unwrap(),
            false,
        )
        .unwrap();
    drop(hold);
    assert!(failure.recv_timeout(PATIENCE).unwrap().message().contains("one callback"));
}

#[test]
fn a_hold_keeps_adds_together_and_an_idle_cycle_clears_them() {
    let graph = UpdateGraph::new(GraphOptions::default()).unwrap();
    let (table, publisher) = blink(&graph, KV);
    let events = events(&table);
    let hold = graph.hold().unwrap();
    (0..200).for_each(|_| publisher.add(&rows(KV, "a 1")).unwrap());
    drop(hold);
    assert_eq!(
        [(); 2].map(|()| events.recv_timeout(PATIENCE).unwrap()),
        ["+200 -0 ~0", "+0 -200 ~0"]
    );
    assert_eq!(lines(&table.latest().unwrap()).len(), 200);
}

#[test]
fn a_callback_may_read_and_derive_but_not_step() {
    let graph = UpdateGraph::manual();
    let (table, publisher) = blink(&graph, KV);
    let (made, tables) = channel();
    let (inner, source) = (graph.clone(), table.clone());
    let on_update = move |_: &Update| {
        made.send(source.to_append_only()?).unwrap();
        inner.step()
    };
    let listener = table.listen(on_update, |_| panic!("this harms nothing"), false).unwrap();
    for text in ["a 1", "b 2"] {
        publisher.add(&rows(KV, text)).unwrap();
        graph.step().unwrap();
    }
    assert!(!listener.is_listening());
    assert_eq!(drain(&tables).iter().map(shown).collect::<Vec<_>>(), [["a 1", "b 2"]]);
}

#[test]
fn an_append_only_table_keeps_thousands_of_cycles_in_order() {
    let graph = UpdateGraph::manual();
    let (table, publisher) = blink(&graph, "k symbol, v int32");
    let log = table.to_append_only().unwrap();
    let wanted: Vec<_> = (0..2500).map(|n| format!("k{} {n}", n % 7)).collect();
    for text in &wanted {
        publisher.add(&rows(KV, text)).unwrap();
        graph.step().unwrap();
    }
    assert_eq!(shown(&log), wanted);
    assert!(log.to_arrow().unwrap().len() < 1100);
}

#[test]
fn adds_that_are_copied_and_adds_that_are_not_keep_their_values_and_order() {
    let (graph, mut feed, mut added) = (UpdateGraph::manual(), Feed::new(7), Vec::new());
    let but_lists = COLUMNS.rsplit_once(',').unwrap().0;
    let options = PublisherOptions::default().graph(&graph).chunk_size(20);
    let (table, publisher) = table_publisher("t", but_lists.parse().unwrap(), options).unwrap();
    let all = table.to_append_only().unwrap();
    for _ in 0..500 {
        let batch = feed.batch().project(&Vec::from_iter(0..9)).unwrap();
        let start = feed.rng.usize(..=batch.num_rows());
        added.push(batch.slice(start, batch.num_rows() - start));
        let last = &added[added.len() - 1..];
        match feed.rng.u8(..10) {
            0 => publisher.add_prepared(&publisher.prepare(last).unwrap()),
            1 => publisher.add(&last[0]).and_then(|()| graph.step()),
            _ => publisher.add(&last[0]),
        }
        .unwrap();
    }
    graph.step().unwrap();
    assert_eq!(shown(&all), lines(&added));
}

//! The checker fails when it should.

use tabletide_client::{Client, Code, Error, Outcome, Start, SubscribeOptions};
use tabletide_testing::{Broken, History, Keep, Proxy, wait_until};

use crate::machine::{Machine, assert_fails, create, fill, patient_client};

fn broken(history: &History, client: &Client) -> Vec<Broken> {
    history.findings(client).into_keys().collect()
}

/// What the checker makes of a sound table of six rows, after `meddle`.
fn after(meddle: impl FnOnce(&History, &Client)) -> Vec<Broken> {
    let node = Machine::new(1 << 20).start();
    let history = create(&node, "t");
    fill(&history, &node, 0..6, 2);
    meddle(&history, &node);
    broken(&history, &node)
}

#[test]
fn it_fails_when_the_disk_does_not_sync() {
    let machine = Machine::new(1 << 20);
    let node = machine.start();
    let history = create(&node, "t");
    machine.disk.ignore_syncs();
    fill(&history, &node, 0..6, 2);
    machine.crash(node, Keep::Nothing);
    assert_eq!(broken(&history, &machine.start()), [Broken::Lost, Broken::Renumbered]);
}

#[test]
fn it_fails_when_a_retry_is_not_recognised() {
    let node = Machine::new(1 << 20).start();
    let (history, proxy) = (create(&node, "t"), Proxy::to(&node.listen()));
    let writer = patient_client(&proxy).writer("t").unwrap();
    proxy.lose(false, true);
    writer.write(&history.send(0, 0..2).data).unwrap();
    wait_until("the rows", || node.table("t").unwrap().offsets.end == 2);
    // Another client has another writer id.
    history.publish(&node, 0, 0..2).unwrap();
    proxy.cut();
    assert!(broken(&history, &node).contains(&Broken::Repeated));
}

#[test]
fn it_fails_when_nothing_was_acknowledged_or_nothing_can_be() {
    let node = Machine::new(1 << 20).start();
    let history = create(&node, "t");
    assert_eq!(broken(&history, &node), [Broken::Idle]);
    let history = History::new("absent");
    assert_fails(history.publish(&node, 0, 0..1), Code::NoSuchTable, Outcome::NotWritten);
    assert_eq!(broken(&history, &node), [Broken::Stuck]);
}

#[test]
fn it_passes_a_sound_table_and_fails_one_with_the_wrong_rows() {
    assert_eq!(after(|_, _| {}), []);
    let refused = |history: &History, client: &Client| {
        let sent = history.send(0, 6..8);
        client.publish("t", &sent.data).unwrap();
        history.answer(&sent, &Err(Error::new(Code::Io, "").with_outcome(Outcome::NotWritten)));
    };
    assert_eq!(after(refused), [Broken::Unwanted]);
    let half = |history: &History, client: &Client| {
        client.publish("t", &history.send(0, 6..8).data.slice(0, 1)).unwrap();
    };
    assert_eq!(after(half), [Broken::Partial]);
    let swapped = |history: &History, client: &Client| {
        [7, 6].into_iter().for_each(|row| fill(history, client, row..row + 1, 1));
    };
    assert_eq!(after(swapped), [Broken::Reordered]);
    let changed = |history: &History, client: &Client| {
        let data = history.send(0, 6..7).data;
        let columns = [0, 2, 1].map(|nth| data.column(nth).clone());
        let data = arrow_array::RecordBatch::try_new(data.schema(), columns.into()).unwrap();
        client.publish("t", &data).unwrap();
    };
    assert_eq!(after(changed), [Broken::Changed]);
    assert_eq!(after(|_, client| drop(client.trim("t", 2, true))), [Broken::Lost]);
    let unsent = |history: &History, _: &Client| {
        history.send(0, 6..7);
        history.acknowledge(0, 7);
    };
    assert_eq!(after(unsent), [Broken::Lost]);
}

#[test]
fn it_fails_a_silent_gap_and_a_position_that_is_lost_or_runs_ahead() {
    let skip = |history: &History, client: &Client| {
        let mut rows = client.subscribe("t", Start::At(2).into()).unwrap();
        history.watch(0).take(rows.next().unwrap()).unwrap();
    };
    assert_eq!(after(skip), [Broken::Gap]);
    for position in [0, 6] {
        let moved = |history: &History, client: &Client| {
            history.consume(client).unwrap();
            let options = SubscribeOptions::default().action("checker");
            let mut rows = client.subscribe("t", options).unwrap();
            rows.set_processed(position);
            rows.close().and_then(|()| history.consume(client)).unwrap();
        };
        assert_eq!(after(moved), [Broken::Position]);
    }
}

//! Lost acknowledgements, and servers that are away.

use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use tabletide_client::{Client, Code, Definition, Outcome, Start, Storage, WriterOptions};
use tabletide_testing::{History, Keep, Proxy, checked_table, wait_until};

use crate::machine::{
    Machine, Node, assert_fails, client_that_waits, create, create_as, fill, patient_client,
};

/// Long enough for a publish to be sent, even on a busy machine.
const SHORT_TIMEOUT: Duration = Duration::from_secs(1);

fn await_end(client: &Client, end: u64) {
    wait_until("the rows to be stored", || client.table("t").unwrap().offsets.end == end);
}

/// Loses the acknowledgement of rows 3 to 5, and lets their retry through after `meanwhile`.
fn retry_after(meanwhile: impl FnOnce(&Machine, Node, &History) -> Node) {
    let machine = Machine::new(2 << 10);
    let node = machine.start();
    let (history, proxy) = (create(&node, "t"), Proxy::to(&node.listen()));
    let client = patient_client(&proxy);
    fill(&history, &client, 0..3, 3);
    proxy.lose(false, true);
    thread::scope(|scope| {
        let publish = scope.spawn(|| history.publish(&client, 0, 3..6));
        await_end(&node, 6);
        proxy.point(None);
        history.publish(&node, 1, 0..30).unwrap();
        let node = meanwhile(&machine, node, &history);
        proxy.point(Some(&node.listen()));
        assert_eq!(publish.join().unwrap().unwrap().offsets, 3..6);
        assert_eq!(history.publish(&client, 0, 6..9).unwrap().offsets, 36..39);
        history.check(&node);
    });
}

#[test]
fn a_retry_is_stored_once_and_gets_the_same_offsets() {
    retry_after(|_, node, _| node);
}

#[test]
fn a_retry_is_recognised_after_a_power_cut() {
    retry_after(|machine, node, _| machine.reboot(node));
}

#[test]
fn a_retry_is_recognised_after_its_rows_and_their_segment_have_gone() {
    retry_after(|machine, node, history| {
        let old = machine.segments();
        history.trim(&node, 36).unwrap();
        wait_until("the segments to go", || !machine.segments().contains(&old[0]));
        machine.reboot(node)
    });
}

#[test]
fn a_writer_resends_a_whole_window_and_each_batch_is_stored_once() {
    let machine = Machine::new(8 << 10);
    let node = machine.start();
    let (history, proxy) = (create(&node, "t"), Proxy::to(&node.listen()));
    let writer = patient_client(&proxy).writer("t").unwrap();
    proxy.lose(false, true);
    (0..200).for_each(|row| writer.write(&history.send(0, row..row + 1).data).unwrap());
    wait_until("many to be stored", || node.table("t").unwrap().offsets.end > 100);
    proxy.point(None);
    let node = machine.reboot(node);
    proxy.point(Some(&node.listen()));
    assert_eq!(writer.flush().unwrap().offsets, Some(0..200));
    history.acknowledge(0, 200);
    history.check(&node);
}

#[test]
fn a_publish_that_gives_up_says_whether_it_may_have_been_written() {
    let node = Machine::new(1 << 20).start();
    let (history, proxy) = (create(&node, "t"), Proxy::to(&node.listen()));
    let client = client_that_waits(&proxy.address(), SHORT_TIMEOUT);
    fill(&history, &client, 0..3, 3);
    proxy.lose(false, true);
    assert_fails(history.publish(&client, 0, 3..6), Code::Unavailable, Outcome::Unknown);
    await_end(&node, 6);
    proxy.point(None);
    assert_fails(history.publish(&client, 0, 6..9), Code::Unavailable, Outcome::NotWritten);
    history.check(&node);
}

#[test]
fn a_refused_retry_does_not_claim_that_the_first_attempt_was_not_written() {
    let node = Machine::new(1 << 20).start();
    let (history, proxy) = (create(&node, "t"), Proxy::to(&node.listen()));
    let writer = patient_client(&proxy).writer("t").unwrap();
    proxy.lose(false, true);
    writer.write(&history.send(0, 0..3).data).unwrap();
    await_end(&node, 3);
    node.drop_table("t").unwrap();
    create(&node, "t");
    proxy.cut();
    assert_fails(writer.flush(), Code::TableChanged, Outcome::Unknown);
    assert_eq!(node.table("t").unwrap().offsets, 0..0);
}

#[test]
fn a_writer_whose_server_is_away_waits_with_bounded_memory_and_names_the_rows_it_holds() {
    let machine = Machine::new(1 << 20);
    let node = machine.start();
    let (history, proxy) = (create(&node, "t"), Proxy::to(&node.listen()));
    let options = WriterOptions { buffer_bytes: 64 << 10, ..WriterOptions::default() };
    let client = client_that_waits(&proxy.address(), SHORT_TIMEOUT);
    let writer = client.writer_with("t", options).unwrap();
    let write = |nth: u64| writer.write(&history.send(0, 100 * nth..100 * nth + 100).data);
    write(0).and_then(|()| writer.flush()).unwrap();
    history.acknowledge(0, 100);
    proxy.point(None);
    machine.crash(node, Keep::Nothing);

    let (taken, error) = (1..100).find_map(|nth| Some((nth, write(nth).err()?))).unwrap();
    assert!((6..=8).contains(&taken), "it took {taken} batches of 11 KB");
    assert_eq!((error.code(), error.rows()), (Code::Unavailable, Some(100..100 * taken)));
    let held = writer.unacknowledged().unwrap();
    let node = machine.start();
    held.iter().for_each(|batch| _ = node.publish("t", batch).unwrap());
    history.acknowledge(0, 100 * taken);
    assert_eq!(history.read(&node, Start::Earliest), Ok(0..100 * taken));
    history.check(&node);
}

#[test]
fn a_writer_of_single_rows_can_use_its_buffer_while_the_server_is_away() {
    let node = Machine::new(1 << 20).start();
    node.create_table("t", Definition::parse("text string").unwrap()).unwrap();
    let (address, text) = (node.listen(), "x".repeat(1000));
    let proxy = Proxy::to(&address);
    let writer = client_that_waits(&proxy.address(), 10 * SHORT_TIMEOUT).writer("t").unwrap();
    let write = || writer.write_row(&[text.as_str().into()]).unwrap();
    // When it dials this stand-in, which never answers, it knows that the server has gone.
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    proxy.point(Some(&mute.local_addr().unwrap().to_string()));
    write();
    let _dialled = mute.accept().unwrap();
    (1..4000).for_each(|_| write());
    proxy.point(Some(&address));
    assert_eq!(writer.flush().unwrap().offsets, Some(0..4000));
}

#[test]
fn a_retry_that_the_table_has_forgotten_is_refused_and_not_stored_again() {
    let node = Machine::new(1 << 20).start();
    let history = create_as(&node, "t", checked_table().storage(Storage::Memory));
    let proxy = Proxy::to(&node.listen());
    let writer = patient_client(&proxy).writer("t").unwrap();
    proxy.lose(false, true);
    writer.write(&history.send(0, 0..3).data).unwrap();
    await_end(&node, 3);
    proxy.point(None);
    // Each client is another writer, and a table remembers 4096.
    for row in 0..4096 {
        let client = node.server.client(<_>::default()).unwrap();
        history.publish(&client, 1, row..row + 1).unwrap();
    }
    proxy.point(Some(&node.listen()));
    assert_fails(writer.flush(), Code::Limit, Outcome::Unknown);
    history.check(&node);
}

#[test]
fn a_writer_that_is_refused_midway_stores_none_of_its_later_rows() {
    let machine = Machine::new(16 << 10);
    let node = machine.start();
    let history = create(&node, "t");
    let writer = node.writer("t").unwrap();
    writer.write(&history.send(0, 0..1).data).and_then(|()| writer.flush()).unwrap();
    history.acknowledge(0, 1);
    machine.disk.set_capacity(machine.disk.used() + (64 << 10));
    // The small ones would fit.
    let batches = [1..2000, 2000..2001, 2001..2002].map(|rows| history.send(0, rows));
    let _ = batches.iter().try_for_each(|sent| writer.write(&sent.data));
    assert_fails(writer.flush(), Code::DiskFull, Outcome::NotWritten);
    let node = machine.reboot(node);
    assert_eq!(node.table("t").unwrap().offsets, 0..1);
    history.check(&node);
}

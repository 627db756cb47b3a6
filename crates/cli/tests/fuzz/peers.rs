//! What servers say to each other, said by the test to one server.

use std::time::Duration;

use tabletide_client::{Client, Kind, Shape, SubscribeOptions};
use tabletide_log::Stamp;
use tabletide_model::batch::Encoder;
use tabletide_model::{
    Endpoint, Identity, Label, Marks, NodeId, Origin, Original, Position, Reached, Result, Settled,
    TableId, Word,
};
use tabletide_server::{Config, Listener, NodeOptions, Server};
use tabletide_testing::{wait_for, wait_until};
use tabletide_wire::{Card, Message, Peering, Rows};
use tempfile::TempDir;

use crate::doors::{Frame, encode, framed, native, native_replies, said};
use crate::frames::{bundle, conversation, harmless, name};
use crate::fuzzer::{Case, Outcome, Target};
use crate::rig::{numbered, numbers};
use crate::stock::*;

const THEIRS: Identity = Identity(7);

fn peer(peering: Peering) -> Frame {
    said(Message::Peer(peering.into()))
}

fn word(word: Word) -> Frame {
    peer(Peering::Word(word))
}

fn table(identity: Identity, shape: Shape) -> [Frame; 2] {
    let original = Original {
        subject: name("theirs/trades"),
        schema: trades(),
        filter_column: Some("sym".into()),
        shape,
        has_ids: shape == Shape::Changing,
        start: Position { identity, offset: 5 },
        earliest: 5,
        age: Duration::ZERO,
        sources: Vec::new(),
    };
    [word(Word::Table(original.into())), said(Message::Turn(identity))]
}

/// Three rows from this offset on, or else with ids.
fn delivery(first: Option<u64>, kind: Kind) -> Frame {
    let batch = packed(&trades(), &rows(TRADES, &trades()));
    let (head, starts_again) = (Encoder::default().head(&batch), kind == Kind::Snapshot);
    let marks = Marks { kind, starts_again, ends_cycle: true };
    let rows =
        Rows { head, first, with_times: false, scanned: 0, caught_up: false, marks, lease: None };
    let ids = (0..3u64).filter(|_| first.is_none()).flat_map(u64::to_le_bytes);
    [encode(&Message::Rows(rows)), batch.body().iter().copied().chain(ids).collect()]
}

fn link_samples(ours: Identity) -> [Case; 5] {
    let gone = |identity| word(Word::Unfollowed(identity, Some(tabletide_wire::lost("dropped"))));
    let wider = format!("{}, more int8", trades()).parse().unwrap();
    let reached = Ok(Reached { offset: 3, is_gap: false });
    let member =
        Word::Member { member: 1, name: "m".into(), pattern: name("md/*"), pooled: Some(true) };
    [
        conversation([
            word(Word::Resume(vec![Position { identity: ours, offset: 1 }])),
            word(Word::Want(vec![name("t*"), name("md/...")])),
            word(Word::Ask),
            word(Word::Fetch { number: 1, subject: name("trades"), identity: ours, offsets: 1..3 }),
            word(Word::Unwant(vec![name("t*")])),
        ]),
        conversation(table(THEIRS, Shape::Append).into_iter().chain([
            delivery(Some(5), Kind::Append),
            word(Word::Skip(THEIRS, 10)),
            delivery(Some(10), Kind::Append),
            word(Word::Trimmed(THEIRS, 11)),
            word(Word::Columns(THEIRS, wider)),
            gone(THEIRS),
        ])),
        conversation(table(Identity(8), Shape::Changing).into_iter().chain([
            delivery(None, Kind::Snapshot),
            delivery(None, Kind::Upsert),
            delivery(None, Kind::Remove),
            gone(Identity(8)),
        ])),
        conversation([
            word(Word::Watch(vec![name("md/news")])),
            word(member),
            bundle(Label::default()),
            word(Word::Settle { member: 1, numbers: 0..2, how: Settled::Failed }),
            word(Word::Gone { member: 1, seen: 1 }),
        ]),
        conversation([
            word(Word::Answer),
            word(Word::Fetched { number: 1, reached }),
            peer(Peering::Ready),
        ]),
    ]
}

pub(crate) fn link_frames() -> Target {
    let stocked = Stocked::new();
    let client = stocked.client.clone();
    let samples = link_samples(client.table("trades").unwrap().identity);
    let listen = move || client.subscribe_all(&["theirs/*", "md/*"], SubscribeOptions::default());
    let mut listener = listen().unwrap();
    // With the lowest run, it is the test that chooses the connection.
    let card = Card { run: 0, alias: "test".into(), address: None };
    let start =
        [Peering::Hello(card), Peering::Accept, Peering::Project("default".into())].map(peer);
    Target::new(samples, move |case| {
        let Some(frames) = harmless(case) else { return false };
        let answer = native(&stocked.address, &framed(&[&start[..], frames].concat()));
        loop {
            match listener.poll(Duration::ZERO) {
                Ok(Some(delivery)) => validate(&delivery.data),
                Ok(None) => break,
                Err(_) => listener = listen().unwrap(),
            }
        }
        answer.is_accepted()
    })
}

// The cluster keeps these types to itself, so they are written out: a variant is its number.
const REPORT: u32 = 0;
const IS_TAKEN: u32 = 1;
const FOUND: u32 = 2;
const CHANGE: u32 = 3;
const RAFT: u32 = 4;
const NO_CLUSTER: Option<u64> = None;
/// A term, a copy, and whether it has been elected. Every node has outlived it.
const STALE_VOTE: (u64, u64, bool) = (0, 2, true);

/// Sends requests to a node, and returns its answer to the first if it could read that.
fn ask(address: &str, requests: &[Frame]) -> Option<Vec<u8>> {
    let wrap = |[bytes, payload]: &Frame| [encode(&Message::Raft(bytes.clone())), payload.clone()];
    let replies = native_replies(address, &framed(&Vec::from_iter(requests.iter().map(wrap))));
    match replies.into_iter().next()? {
        Message::Raft(answer) => Some(answer),
        // It was read to its end.
        Message::End(Some(error)) if error.message().contains("not running") => Some(Vec::new()),
        _ => None,
    }
}

fn raft_samples() -> [Case; 4] {
    let batch = packed(&trades(), &rows(TRADES, &trades()));
    let origin = Origin { writer: 1, sequence: 0, unacknowledged: 0, position: None };
    let (table, offsets) = (TableId(1), 0..3);
    let stamp = Stamp { table, offsets, commit_time: 1, column_times: None, origin, duplicates: 0 };
    let (log_id, normal, commit, notes) = ((0u64, 2u64, 1u64), 1u32, 0u32, vec![vec![1u8, 2]]);
    let entry = said((log_id, normal, commit, notes, 1usize));
    let rows =
        [encode(&(stamp, Encoder::default().head(&batch), vec![0u32, 8])), batch.body().to_vec()];
    let (other_copy, vote) = (5u64, 1u32);
    [
        conversation([said((NO_CLUSTER, 1u16, REPORT))]),
        conversation([said((NO_CLUSTER, 1u16, IS_TAKEN, "default", "/t", 2u32))]),
        conversation([said((
            NO_CLUSTER,
            1u16,
            RAFT,
            1u32,
            other_copy,
            vote,
            STALE_VOTE,
            Some(log_id),
            false,
        ))]),
        Case { kind: "entry".into(), ..conversation([entry, rows]) },
    ]
}

fn lone_node() -> (Server, TempDir, String) {
    let (folder, listener) = (TempDir::new().unwrap(), Listener::bind("127.0.0.1:0").unwrap());
    let address = listener.address().to_string();
    let node = Some(NodeOptions { node: 1, peers: [(1, address.parse().unwrap())].into() });
    let server = Server::open(Config { node, ..Config::at(folder.path()).unwrap() }).unwrap();
    server.serve(listener).unwrap();
    (server, folder, address)
}

#[test]
fn a_lone_node_still_leads_after_a_quiet_time() {
    let (_server, _folder, address) = lone_node();
    let client = Client::connect(&address).unwrap();
    wait_for("a table", || client.ensure_table("t", numbers().raft_group(2)).ok());
    // Longer than a leader goes on without hearing from a majority.
    std::thread::sleep(Duration::from_secs(2));
    assert!(client.status().unwrap().raft.iter().all(|group| group.leader == Some(1)));
    assert_eq!(client.publish("t", &numbered(0..2)).unwrap().offsets, 0..2);
}

/// Raft believes its peers, so entries come under a stale vote: they are read, and then turned down.
pub(crate) fn raft_frames() -> Target {
    let (server, folder, address) = lone_node();
    let client = Client::connect(&address).unwrap();
    let leads =
        move || client.status().unwrap().raft.first().is_some_and(|own| own.leader == Some(1));
    let (group, copy) = wait_for("the node to lead", || {
        let report = ask(&address, &[said((NO_CLUSTER, 1u16, REPORT))]).filter(|_| leads())?;
        let first = postcard::from_bytes::<Result<(Endpoint, bool, usize, u32, u64)>>(&report);
        first.ok()?.ok().map(|(.., group, copy)| (group, copy))
    });
    let (append, no_log_id) = (0u32, None::<u64>);
    let append = said((
        NO_CLUSTER, 1u16, RAFT, group, copy, append, STALE_VOTE, no_log_id, no_log_id, 1usize,
    ));
    Target::new(raft_samples(), move |case| {
        let (_kept, frames) = ((&server, &folder), case.parts.as_chunks().0);
        let changes_cluster = |[request, _]: &Frame| {
            let start = postcard::from_bytes::<(Option<u64>, NodeId, u32)>(request);
            matches!(start, Ok((_, 1, FOUND | CHANGE)))
        };
        if frames.iter().any(changes_cluster) {
            return false;
        }
        let before = if case.kind == "entry" { std::slice::from_ref(&append) } else { &[] };
        let is_answered = ask(&address, &[before, frames].concat()).is_some();
        wait_until("the node to lead", &leads);
        is_answered
    })
}

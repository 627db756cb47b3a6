//! Bad bytes at the port get a reason, and harm nobody else.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow_buffer::Buffer;
use fastrand::Rng;
use tabletide_client::{Code, Error, Filter, Start, Stop};
use tabletide_model::batch::{Batch, Encoder, Packer};
use tabletide_model::convert::conform;
use tabletide_model::{OpenWriter, Origin, Selection, Subscribe};
use tabletide_testing::{PATIENCE, wait_for};
use tabletide_wire::{Call, Inbox, Message, Outbox, PREAMBLE, Publish};

use crate::rig::*;
use crate::types::every_type;

/// Panics so far on servers' threads, which a client would only see as a lost connection.
fn server_panics() -> usize {
    static PANICS: AtomicUsize = AtomicUsize::new(0);
    static WATCH: Once = Once::new();
    WATCH.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            let ours =
                matches!(std::thread::current().name(), Some("server" | "committer" | "janitor"));
            PANICS.fetch_add(ours.into(), Ordering::SeqCst);
            report(panic);
        }));
    });
    PANICS.load(Ordering::SeqCst)
}

fn frame(message: &Message, payload: Option<&Buffer>) -> Vec<u8> {
    let mut outbox = Outbox::default();
    outbox.push_rows(message, &[payload]);
    outbox.slices().iter().flat_map(|slice| slice.to_vec()).collect()
}

fn call(call: Call) -> Vec<u8> {
    frame(&Message::Call(call.into()), None)
}

fn hello() -> Vec<u8> {
    [PREAMBLE.to_vec(), frame(&Message::Hello { project: "default".into() }, None)].concat()
}

fn open_writer(table: &str, writer: u64) -> Vec<u8> {
    let request = OpenWriter { subject: table.parse().unwrap(), writer, name: None, resume: None };
    call(Call::Publisher { stream: 0, request })
}

fn publish(batch: &Batch, body: &[u8], writer: u64) -> Vec<u8> {
    let origin = Origin { writer, sequence: 0, unacknowledged: 0, position: None };
    let head = Encoder::default().head(batch);
    frame(
        &Message::Publish(Publish { stream: 0, origin, retry_from: None, unhurried: false, head }),
        Some(&body.into()),
    )
}

fn sample() -> Batch {
    let (definition, data, _) = every_type();
    let columns = conform(&data, &definition.schema, None).unwrap();
    Packer::default().pack(&definition.schema, &columns, &mut <_>::default()).unwrap()
}

/// Sends bytes on a connection of their own, and returns the first error that comes back.
fn exchange(rig: &Rig, bytes: &[u8]) -> Result<(), Error> {
    let mut stream = TcpStream::connect(&rig.address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).and(stream.write_all(bytes)).unwrap();
    let (mut inbox, mut answer) = (Inbox::dialling(), Vec::new());
    // A subscription ends with a reset.
    let ended = stream.shutdown(Shutdown::Write).and(stream.read_to_end(&mut answer));
    assert!(!ended.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock), "it hangs");
    inbox.room().extend_from_slice(&answer);
    while let Some(frame) = inbox.frame().unwrap() {
        match frame.message {
            Message::End(Some(error)) | Message::Answer(Err(error)) | Message::Ack(Err(error)) => {
                return Err(error);
            }
            _ => {}
        }
    }
    Ok(())
}

#[test]
fn bad_frames_get_a_reason_and_others_notice_nothing() {
    let (rig, sample) = (Rig::filled(0), sample());
    let mut bystander = rig.client.subscribe("t", earliest().reconnect(false)).unwrap();
    let raw = |head: u32, payload: u32, kind| {
        [hello(), head.to_le_bytes().into(), payload.to_le_bytes().into(), vec![kind; 8]].concat()
    };
    let rows = publish(&sample, sample.body(), 1);
    let cases = [
        (b"*1\r\n$4\r\nPING\r\n".to_vec(), Code::Protocol, "Tabletide's protocol"),
        ([&PREAMBLE[..7], &[99]].concat(), Code::Protocol, "version 99"),
        ([PREAMBLE.into(), call(Call::Status)].concat(), Code::Protocol, "no sense"),
        (raw(8, u32::MAX - 7, 0), Code::Limit, "over the limit"),
        (raw(40 << 20, 0, 6), Code::Limit, "over the limit"),
        (raw(7, 0, 3), Code::Protocol, "length"),
        (raw(8, 0, 99), Code::Protocol, "malformed"),
        ([hello(), rows.clone()].concat(), Code::Protocol, "no sense"),
        ([hello(), open_writer("nope", 1)].concat(), Code::NoSuchTable, "/nope"),
        ([hello(), open_writer("t", 1), rows].concat(), Code::Schema, "columns"),
    ];
    for (id, (bytes, code, words)) in (0..).zip(cases) {
        refused(exchange(&rig, &bytes), code, words);
        rig.add(id..id + 1);
        expect(&mut bystander, id..id + 1);
    }
}

fn mutate(mut bytes: Vec<u8>, random: &mut Rng) -> Vec<u8> {
    for _ in 0..random.u8(1..4) {
        let (at, any) = (random.usize(..bytes.len()), random.u8(..));
        bytes[at] = [any, 0, 1, 0x7f, 0xff, bytes[at] ^ 1 << (any % 8)][random.usize(..6)];
    }
    bytes
}

/// Valid frames about the table `all`. None of them makes the server dial.
fn requests() -> Vec<Vec<u8>> {
    let subject = || "all".parse::<tabletide_model::Subject>().unwrap();
    let subscribe = |filter| {
        let columns = Some(vec!["symbol".into(), "int8".into()]);
        let selection = Selection {
            where_: None,
            filter: Some(filter),
            columns,
            since: Some(0.into()),
            until: None,
        };
        let request = Subscribe {
            action: Some("a".into()),
            start: Start::At(1),
            stop: Stop::At(9),
            reset_offset: true,
            selection,
            with_times: true,
            subscriber: 1,
            ..Subscribe::from(subject())
        };
        [
            frame(&Message::Subscribe(request.into()), None),
            frame(
                &Message::Report(
                    tabletide_model::Identity(1),
                    tabletide_model::Report::Processed(2),
                ),
                None,
            ),
        ]
        .concat()
    };
    let definition = every_type().0.time_column("date").dedupe_on(&["uuid"]);
    vec![
        subscribe(Filter::range("a", "z")),
        subscribe(Filter::Hash { of: 3, buckets: 0..2 }),
        call(Call::CreateTable { subject: "new".parse().unwrap(), definition, exist_ok: true }),
        call(Call::Unsubscribe {
            subject: subject(),
            action: Some("a".into()),
            remove_offset: true,
        }),
    ]
}

#[test]
fn mutated_frames_and_bodies_never_break_the_server_or_a_table() {
    let (rig, sample, requests, panics) = (Rig::filled(0), sample(), requests(), server_panics());
    let table = every_type().0.filter_column("symbol").time_column("timestamp");
    rig.client.create_table("all", table).unwrap();
    let mut bystander = rig.client.subscribe("t", earliest().reconnect(false)).unwrap();
    let mut refusals = 0;
    for seed in 0..1500 {
        let (random, body) = (&mut Rng::with_seed(seed), sample.body().to_vec());
        let bad = match seed % 4 {
            0 => mutate(requests[random.usize(..requests.len())].clone(), random),
            1 => mutate(publish(&sample, &body, seed), random),
            2 => publish(&sample, &mutate(body, random), seed),
            _ => publish(
                &sample,
                &[mutate(body[..32].into(), random), body[32..].into()].concat(),
                seed,
            ),
        };
        refusals +=
            exchange(&rig, &[hello(), open_writer("all", seed), bad].concat()).is_err() as u32;
        assert_eq!(server_panics(), panics, "seed {seed}");
    }
    assert!((200..1300).contains(&refusals), "{refusals} were refused");
    rig.add(0..1);
    expect(&mut bystander, 0..1);
    drop(bystander);
    let rig = rig.reopen();
    let mut rows = 0;
    for delivery in rig.client.subscribe("all", history().with_times()).unwrap().map(Result::unwrap)
    {
        delivery.data.columns().iter().for_each(|array| array.to_data().validate_full().unwrap());
        rows += delivery.rows() as u64;
    }
    assert_eq!(rows, rig.client.table("all").unwrap().offsets.end);
}

#[test]
fn connections_beyond_the_limit_are_refused_until_one_closes() {
    let rig = Rig::with(|config| config.max_connections = 3);
    rig.client.create_table("t", numbers()).unwrap();
    let [first, mut second] = [(); 2].map(|()| rig.client.subscribe("t", earliest()).unwrap());
    refused(rig.client.subscribe("t", earliest()), Code::Limit, "connections");
    refused(rig.client.writer("t"), Code::Limit, "connections");
    rig.add(0..1);
    expect(&mut second, 0..1);
    drop(first);
    expect(&mut wait_for("a place", || rig.client.subscribe("t", earliest()).ok()), 0..1);
}

//! What clients say in the native protocol, whole conversations at a time.

use tabletide_client::{Balance, Definition, Filter, Group, Retention, Schema, Shape, Start, Stop};
use tabletide_model::batch::{Batch, Encoder};
use tabletide_model::{
    Bundle, Follow, Identity, Label, OpenWriter, Origin, Release, Report, Selection, Settled,
    Subject, Subscribe,
};
use tabletide_wire::{Call, Cycle, Message, Publish};

use crate::doors::{Frame, encode, framed, native, padded, said};
use crate::fuzzer::{Case, Outcome, Target};
use crate::stock::*;

pub(crate) fn name(text: &str) -> Subject {
    Subject::pattern(text).unwrap()
}

pub(crate) fn hello(project: &str) -> Frame {
    said(Message::Hello { project: project.into() })
}

pub(crate) fn call(call: Call) -> Frame {
    said(Message::Call(call.into()))
}

pub(crate) fn open_writer(table: &str, writer: u64, named: Option<&str>) -> Frame {
    let request =
        OpenWriter { subject: name(table), writer, name: named.map(Into::into), resume: None };
    call(Call::Publisher { stream: 0, request })
}

pub(crate) fn publish(batch: &Batch, writer: u64, position: Option<Vec<u8>>) -> Frame {
    let origin = Origin { writer, sequence: 0, unacknowledged: 0, position };
    let head = Encoder::default().head(batch);
    let publish = Publish { stream: 0, origin, retry_from: None, unhurried: false, head };
    [encode(&Message::Publish(publish)), batch.body().to_vec()]
}

/// One message with a trade in it.
pub(crate) fn bundle(label: Label) -> Frame {
    const BUNDLE: u32 = 3;
    let schema = Bundle::schema_for(&trades()).unwrap();
    let batch = packed(&schema, &rows("*subject,ts,sym,price,qty\n/md/news,,A,1,2\n", &schema));
    let head = Encoder::default().head(&batch);
    [encode(&(BUNDLE, Some(schema), head, label)), batch.body().to_vec()]
}

pub(crate) fn conversation(frames: impl IntoIterator<Item = Frame>) -> Case {
    Case::new("", frames.into_iter().flatten())
}

/// A case's frames, unless one of them would have the server dial.
pub(crate) fn harmless(case: &Case) -> Option<&[Frame]> {
    use tabletide_wire::Peering::{Hello, Servers};
    let dials = |[message, _]: &Frame| match postcard::from_bytes(&padded(message)) {
        Ok(Message::Call(call)) => {
            matches!(
                *call,
                Call::PublishTable(_) | Call::SubscribeTable(_) | Call::ChangeCluster(_)
            )
        }
        Ok(Message::Peer(peering)) => matches!(*peering, Hello(_) | Servers(_)),
        _ => false,
    };
    Some(case.parts.as_chunks().0).filter(|frames| !frames.iter().any(dials))
}

fn shared(schema: &Schema, batch: &Batch) -> Case {
    let cycle = |removed: &[u64]| {
        let head = Encoder::default().head(batch);
        let cycle = Cycle { head, with_ids: true, removed: removed.len() as u32, last: true };
        let ids = (0..3).map(|id| id + 3 * removed.len() as u64).chain(removed.iter().copied());
        let payload = batch.body().iter().copied().chain(ids.flat_map(u64::to_le_bytes));
        [encode(&Message::Cycle(cycle)), payload.collect()]
    };
    let share = Message::Share((name("shared"), schema.clone().into(), Shape::Changing).into());
    conversation([
        said(share),
        cycle(&[]),
        cycle(&[1]),
        said(Message::Hurry),
        said(Message::End(None)),
    ])
}

fn subscriptions() -> [Case; 3] {
    let selection = Selection {
        filter: Some(Filter::Hash { of: 3, buckets: 0..2 }),
        where_: None,
        columns: Some(vec!["sym".into()]),
        since: Some(0.into()),
        until: Some("2030-01-01T00:00:00Z".into()),
    };
    let plain = Subscribe { subscriber: 1, start: Start::At(1), ..name("trades").into() };
    let action = Some("a".into());
    let named = Subscribe { action, stop: Stop::At(9), selection, ..plain.clone() };
    let member = Subscribe { group: Some(Group::from("g")), ..plain.clone() };
    let patterns = vec![(name("t*"), true), (name("md/..."), false)];
    let follow = Follow { patterns, each: plain, resume: Some(Vec::new()), age: <_>::default() };
    let report = |report| said(Message::Report(Identity::MESSAGES, report));
    [
        conversation([said(Message::Subscribe(named.into())), report(Report::Processed(2))]),
        conversation([said(Message::Subscribe(member.into())), report(Report::Taken(1))]),
        conversation([
            said(Message::Follow(follow.into())),
            report(Report::Settle(0..1, Settled::Failed)),
        ]),
    ]
}

fn calls() -> Case {
    let age = Some(std::time::Duration::from_secs(60));
    let definition = Definition::from(trades()).time_column("ts").dedupe_on(&["sym", "qty"]);
    let definition = definition.retention(Retention { rows: Some(2), bytes: Some(1 << 20), age });
    let (subject, action) = (|| name("new"), "a".to_owned());
    conversation([
        call(Call::CreateTable { subject: subject(), definition, exist_ok: true }),
        open_writer("new", 1, None),
        publish(&packed(&trades(), &rows(TRADES, &trades())), 1, None),
        call(Call::AddColumn { subject: subject(), column: "more list<int8>".parse().unwrap() }),
        call(Call::Trim { subject: subject(), before: 1, force: true, identity: None }),
        call(Call::Release(Release { subject: subject(), action, subscriber: 1, processed: 2 })),
        call(Call::DropTable(subject())),
    ])
}

pub(crate) fn native_frames() -> Target {
    let (all, some) = (every_type(), packed(&trades(), &rows(TRADES, &trades())));
    let every = packed(&all, &rows(EVERY_TYPE, &all));
    let one = packed(&trades(), &rows(TRADES, &trades()).slice(0, 1));
    let many = format!("ts,sym,price,qty\n{}", "2027-01-04T14:30:00Z,A,10.5,3\n".repeat(256));
    let narrow = packed(&trades(), &rows(&many, &trades()));
    let parameters = Some((trades(), Encoder::default().head(&one)).into());
    let query = Message::Query { text: "select $1, $2, $3, $4".into(), parameters };
    let label = Label { each_row: true, balance: Some(Balance::Weighted), ..Label::default() };
    let samples = [
        conversation([open_writer("trades", 1, None), publish(&narrow, 1, None)]),
        conversation([open_writer("all", 1, None), publish(&every, 1, None)]),
        conversation([open_writer("trades", 2, Some("feed")), publish(&some, 2, Some(vec![7]))]),
        conversation([bundle(label), bundle(Label::default())]),
        conversation([[encode(&query), one.body().to_vec()]]),
        shared(&trades(), &some),
        calls(),
    ];
    let stocked = Stocked::new();
    let mut listener = stocked.client.subscribe("md/*", <_>::default()).unwrap();
    Target::new(samples.into_iter().chain(subscriptions()), move |case| {
        let Some(frames) = harmless(case) else { return false };
        let answer = native(&stocked.address, &framed(&[&[hello("default")], frames].concat()));
        while let Some(delivery) = listener.poll(<_>::default()).unwrap() {
            validate(&delivery.data);
        }
        answer.is_accepted()
    })
}

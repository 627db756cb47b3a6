//! Runs a table that follows another: a subscription to the upstream, and a writer here.

use std::time::{Duration, Instant};

use tabletide_client::arrow_array::RecordBatch;
use tabletide_client::{Client, Delivery, SubscribeOptions, Subscription, WriterOptions};
use tabletide_engine::{Upstream, UpstreamState};
use tabletide_model::batch::column_bytes;
use tabletide_model::{
    Code, Column, Definition, Filter, Identity, Offset, Position, Result, Schema, Start,
    SubscribeTable, UpstreamName, ensure, error,
};

/// How often it looks whether it should stop, and tells the upstream how far it has got.
const PATIENCE: Duration = Duration::from_millis(100);
/// How often it stores that it has passed rows that its filter does not want.
const QUIET_MARKS: Duration = Duration::from_secs(1);
/// How much it takes at once, for one look at the upstream's columns.
const TAKEN_BYTES: usize = 8 << 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// What is stored here counts, whatever the upstream has saved.
fn subscribe(
    source: &Client,
    name: &UpstreamName,
    filter: Option<Filter>,
    next: Position,
) -> Result<Subscription> {
    let options = SubscribeOptions::from(Start::Earliest).reconnect(false).auto_ack(false);
    let options = filter.into_iter().fold(options, SubscribeOptions::filter);
    let saved = name.action.as_deref().into_iter().fold(options.clone(), SubscribeOptions::action);
    let mut subscription = match source.subscribe(name.subject.as_str(), saved) {
        // Only a leader saves positions, and this server may not dial it. Any node has the rows.
        Err(error) if error.leader().is_some() => source.subscribe(name.subject.as_str(), options),
        other => other,
    }?;
    ensure!(subscription.identity() == next.identity, TableChanged, "{name} has just been dropped");
    if subscription.start_offset() != next.offset {
        subscription.seek(next.offset)?;
    }
    Ok(subscription)
}

/// Checks that a request can be met, makes its table if need be, and returns where it starts in
/// the upstream and its topic. `kept` is the position of an earlier time. It blocks.
pub fn prepare(
    source: &Client,
    here: &Client,
    request: &SubscribeTable,
    kept: Option<Position>,
) -> Result<(Position, String)> {
    let SubscribeTable { upstream: name, into, start, filter, reset_offset, raft_group } = request;
    let theirs = source.table(name.subject.as_str())?;
    theirs.check_history("followed")?;
    match here.table(into.as_str()) {
        Ok(ours) => {
            ensure!(ours.identity != theirs.identity, Invalid, "{into} cannot follow itself");
            check_columns(&theirs.definition.schema, &ours.definition.schema)
                .map_err(|e| e.within(into))?;
        }
        Err(error) if error.code() == Code::NoSuchTable => {}
        Err(error) => return Err(error),
    }
    let kept = kept.filter(|kept| kept.identity == theirs.identity);
    let start = kept.map(Ok).unwrap_or_else(|| {
        let options = SubscribeOptions::from(*start).reset_offset(*reset_offset);
        let probe = source.subscribe(name.subject.as_str(), options);
        probe.map(|probe| Position { identity: theirs.identity, offset: probe.start_offset() })
    })?;
    let subscription = subscribe(source, name, filter.clone(), start)?;
    let topic = subscription.topic().to_owned();
    subscription.close()?;
    if here.table(into.as_str()).is_err() {
        let Definition { schema, filter_column, time_column, .. } = theirs.definition;
        here.ensure_table(
            into.as_str(),
            Definition { filter_column, time_column, raft_group: *raft_group, ..schema.into() },
        )?;
    }
    Ok((start, topic))
}

fn check_columns(theirs: &Schema, ours: &Schema) -> Result<()> {
    tabletide_model::convert::conform(&RecordBatch::new_empty(theirs.arrow().clone()), ours, None)
        .map(drop)
}

/// Copies rows until `goes_on` says no, through any failure of either side. `connect` gives
/// clients of the upstream's server and of this one. It blocks.
pub fn run(
    upstream: &Upstream,
    connect: impl Fn() -> Result<(Client, Client)>,
    goes_on: impl Fn() -> bool,
) {
    // The clients are kept, with what they have learnt of other nodes.
    let (mut pause, mut missed, mut clients) = (PATIENCE, None, None);
    while goes_on() {
        let began = Instant::now();
        let copied = clients.take().map_or_else(&connect, Ok).and_then(|both| {
            let (source, here) = clients.insert(both);
            copy(upstream, source, here, &mut missed, &goes_on)
        });
        let Err(error) = copied else { continue };
        upstream.set_trouble(Some(error.message().into()));
        pause =
            if began.elapsed() > LONGEST_PAUSE { PATIENCE } else { (2 * pause).min(LONGEST_PAUSE) };
        let resume = Instant::now() + pause;
        while goes_on() && Instant::now() < resume {
            std::thread::sleep(PATIENCE);
        }
    }
}

fn copy(
    upstream: &Upstream,
    source: &Client,
    here: &Client,
    missed: &mut Option<String>,
    goes_on: impl Fn() -> bool,
) -> Result<()> {
    let UpstreamState { name, filter, .. } = upstream.state();
    let into = upstream.into_table().as_str();
    let [theirs, ours] = [source.table(name.subject.as_str())?, here.table(into)?];
    // Once it has the name, no earlier writer can add to the stored position.
    let open = || here.writer_with(into, WriterOptions::named(&upstream.writer_name()));
    let (mut writer, mut next) = (open()?, upstream.position());
    let is_behind = theirs.identity == next.identity && theirs.offsets.end < next.offset;
    let has_lost_rows = theirs.definition.raft_group.is_none();
    ensure!(!is_behind || has_lost_rows, Unavailable, "that node's copy of {name} is behind");
    if theirs.identity != next.identity || is_behind {
        if is_behind {
            // Its offsets will name other rows, so this must last even once it has grown again.
            let nowhere = upstream.mark(Position { identity: Identity::MESSAGES, ..next });
            writer.write_at(
                &RecordBatch::new_empty(ours.definition.schema.arrow().clone()),
                &nowhere,
            )?;
            writer.flush()?;
        }
        let advice = "unsubscribe, and subscribe afresh";
        return Err(error!(TableChanged, "{name} has been made again, or has lost rows; {advice}"));
    }
    let is_new =
        |column: &&Column| column.added && ours.definition.schema.position(&column.name).is_err();
    for column in theirs.definition.schema.columns().iter().filter(is_new) {
        here.add_column(into, column.clone())?;
        writer = open()?;
    }
    let mut subscription = subscribe(source, name, filter.clone(), next)?;
    upstream.set_trouble(missed.clone());
    let no_rows = RecordBatch::new_empty(subscription.schema().arrow().clone());
    let (mut marked, mut reported) = (Instant::now(), Instant::now());
    while goes_on() {
        let mut taken = take(&mut subscription, |gap| {
            tracing::warn!("{} has missed rows: {gap}", upstream.into_table());
            upstream.set_trouble(Some(missed.insert(gap.into()).clone()));
        })?;
        // A subscription keeps the columns that it began with, so these rows may lack one.
        if !taken.is_empty()
            && source.table(name.subject.as_str())?.definition.schema != *subscription.schema()
        {
            return writer.flush().map(drop);
        }
        if taken.is_empty()
            && subscription.scanned() > next.offset
            && marked.elapsed() >= QUIET_MARKS
        {
            taken.push((no_rows.clone(), subscription.scanned()));
        }
        for (rows, scanned) in taken {
            (next.offset, marked) = (scanned, Instant::now());
            writer.write_at(&rows, &upstream.mark(next))?;
        }
        if reported.elapsed() >= PATIENCE {
            // A writer that has failed says so only when it is used.
            if marked.elapsed() >= PATIENCE {
                writer.flush()?;
            }
            subscription.set_processed(upstream.position().offset);
            reported = Instant::now();
        }
    }
    subscription.set_processed(upstream.position().offset);
    subscription.close()
}

/// Waits a little for rows, and takes those that have come, each with the offset after it.
fn take(
    subscription: &mut Subscription,
    mut on_gap: impl FnMut(&str),
) -> Result<Vec<(RecordBatch, Offset)>> {
    let (mut taken, mut bytes) = (Vec::new(), 0);
    while bytes < TAKEN_BYTES {
        match subscription.poll(if taken.is_empty() { PATIENCE } else { Duration::ZERO }) {
            Ok(Some(Delivery { data, .. })) => {
                bytes +=
                    data.columns().iter().map(|column| 256 + column_bytes(column)).sum::<usize>();
                taken.push((data, subscription.scanned()));
            }
            Ok(None) => break,
            Err(gap) if gap.code() == Code::Gap => on_gap(gap.message()),
            Err(error) => return Err(error),
        }
    }
    Ok(taken)
}

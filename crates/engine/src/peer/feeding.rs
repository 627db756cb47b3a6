//! Feeds one mirror from one link.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashSet;
use tabletide_model::{
    Change, Definition, Error, Kind, Offset, Original, Result, Schema, Shape, Storage, TableId,
    ensure, error, random_id,
};
use tokio::sync::watch;

use super::mirror::Tie;
use super::{Exchange, Mirror, Peer};
use crate::catalog::TableState;
use crate::chunk::Chunk;
use crate::table::Table;
use crate::view::Derivation;
use crate::{Delivery, Offsets, Session};

/// Of the parts of one cycle or snapshot.
const CYCLE_BYTES: usize = 8 << 30;

pub(super) struct Feeding {
    session: Session,
    table: Arc<Table>,
    /// If its rows have ids: the parts of the next cycle, and their size.
    cycle: (Vec<Change>, usize),
    /// While a snapshot is coming, the rows that the mirror has and the snapshot has not shown.
    unconfirmed: HashSet<u64>,
}

impl Feeding {
    /// Makes a mirror, or takes up one that is adrift, and then also says which run fed that last.
    pub(super) fn begin(
        session: &Session,
        original: Original,
        peer: &Arc<Peer>,
        exchange: &Arc<Exchange>,
    ) -> Result<(Self, Option<u64>)> {
        let Original { subject, start, earliest, .. } = &original;
        let tie = Tie { peer: peer.clone(), exchange: Some(exchange.clone()), has_ended: false };
        let copied = error!(
            Invalid,
            "{subject} is the very same table on two servers; do not link servers whose data \
             folders are copies of each other"
        );
        if session.find(subject).is_ok_and(|own| own.identity == start.identity) {
            return Err(copied);
        }
        let (table, earlier) =
            session.router.mirrors(|mirrors| match mirrors.get(start.identity) {
                Some(table) if !Mirror::of(&table).is_adrift() => Err(copied),
                Some(table) => {
                    let earlier = Mirror::of(&table).tie.send_replace(tie);
                    Ok((table, Some(earlier.peer.run)))
                }
                None => {
                    let most = session.shared.max_tables;
                    ensure!(
                        mirrors.len() < most,
                        Limit,
                        "a project may follow {most} linked tables"
                    );
                    let table = build(session, &original, tie)?;
                    mirrors.insert(&table);
                    Ok((table, None))
                }
            })?;
        let (session, (cycle, unconfirmed)) = (session.clone(), Default::default());
        let feeding = Self { session, table, cycle, unconfirmed };
        feeding.widen(original.schema.clone())?;
        if !original.has_ids {
            feeding.set_earliest(*earliest);
            feeding.skip(start.offset)?;
            feeding.show();
        }
        Ok((feeding, earlier))
    }

    fn show(&self) {
        if !Mirror::of(&self.table).is_shown.swap(true, Ordering::Relaxed) {
            self.session.router.table_made(&self.table);
        }
    }

    pub(super) fn widen(&self, schema: Schema) -> Result<()> {
        let definition = &mut self.table.retained.lock().definition;
        let is_wider = schema.columns().starts_with(definition.schema.columns());
        ensure!(is_wider, Protocol, "{} has lost columns", self.table.subject);
        Arc::make_mut(definition).schema = schema;
        Ok(())
    }

    pub(super) fn set_earliest(&self, earliest: Offset) {
        Mirror::of(&self.table).earliest.store(earliest, Ordering::Relaxed);
    }

    /// A subscriber fetches the rows that are passed over, and learns then which are lost.
    pub(super) fn skip(&self, next: Offset) -> Result<()> {
        let (table, has_history) = (&self.table, self.table.has_history());
        table.change(|retained| {
            ensure!(next >= retained.offsets.end, Protocol, "{} has gone back", table.subject);
            if next > retained.offsets.end && has_history {
                retained.evict_while(|_, _| true);
                retained.extend_to(next);
            } else if next > retained.offsets.end {
                retained.trim(next);
            }
            Ok(())
        })
    }

    pub(super) fn take(&mut self, delivery: Delivery) -> Result<()> {
        if self.table.has_ids() {
            return self.take_changes(delivery);
        }
        let chunk = chunk(&self.table, self.table.offsets().end, delivery)?;
        self.table.change(|retained| retained.push([chunk]));
        Ok(())
    }

    /// A snapshot after a break becomes one cycle, which brings the mirror up to date.
    fn take_changes(&mut self, Delivery { batch, offsets, marks, .. }: Delivery) -> Result<()> {
        let (table, schema) = (&self.table, &self.table.definition().schema);
        batch.check(schema)?;
        let mut rows = batch.to_arrow(schema)?;
        let mut ids = if let Offsets::Each(ids) = offsets { ids.to_vec() } else { Vec::new() };
        ensure!(ids.len() == rows.num_rows(), Protocol, "a row of {} has no id", table.subject);
        if marks.starts_again {
            let (held, ()) = table.contents(drop)?;
            self.unconfirmed = held.iter().flat_map(|c| c.each.iter().flatten().copied()).collect();
        }
        if marks.kind == Kind::Snapshot {
            let is_new: Vec<_> = ids.iter().map(|id| !self.unconfirmed.remove(id)).collect();
            if table.shape() == Shape::Append {
                ids = ids.iter().zip(&is_new).filter_map(|(&id, new)| new.then_some(id)).collect();
                rows = arrow_select::filter::filter_record_batch(&rows, &is_new.into())?;
            }
        }
        let none = rows.slice(0, 0);
        let removal = |removed| Change { removed, ids: Vec::new(), rows: none.clone() };
        let (parts, bytes) = &mut self.cycle;
        *bytes += batch.bytes() + 1024;
        ensure!(*bytes <= CYCLE_BYTES, Limit, "a cycle of {} is too large", table.subject);
        parts.push(match marks.kind {
            Kind::Remove => removal(ids),
            _ => Change { removed: Vec::new(), ids, rows },
        });
        if marks.ends_cycle {
            let gone = std::mem::take(&mut self.unconfirmed);
            parts.insert(0, removal(gone.into_iter().collect()));
            table.feed(std::mem::take(&mut self.cycle).0, self.session.shared.clock.now())?;
            self.show();
        }
        Ok(())
    }

    /// Without a reason the table goes on, and its mirror stays for as long as it is wanted.
    pub(super) fn end(self, why: Option<Error>) {
        let Self { session, table, .. } = &self;
        match why {
            Some(why) => session.router.mirrors(|mirrors| mirrors.end(table, why)),
            None => Mirror::of(table).tie.send_modify(|tie| tie.exchange = None),
        }
    }
}

fn build(session: &Session, original: &Original, tie: Tie) -> Result<Arc<Table>> {
    let Original {
        subject,
        schema,
        filter_column,
        shape,
        has_ids,
        start,
        earliest,
        age,
        sources: read,
    } = original;
    let has_history = *shape == Shape::Append && !has_ids;
    // The tail of a durable table is a cache of its log, and so is this one's.
    let storage = if has_history { Storage::Durable } else { Storage::Blink };
    let definition = Definition::from(schema.clone()).storage(storage);
    let definition = Definition { filter_column: filter_column.clone(), ..definition };
    subject.check_one().and(definition.check())?;
    let (sql, sources, key) = (Some(String::new()), Vec::new(), Vec::new());
    let how = Derivation { sql, sources, key, shape: *shape, mapped: false, lasts: false };
    let age = age.as_nanos().try_into().unwrap_or(i64::MAX);
    let state = TableState {
        id: TableId(random_id()),
        project: session.project.to_string(),
        subject: subject.clone(),
        identity: start.identity,
        definition,
        offsets: if has_history { 0 } else { start.offset }..start.offset,
        writers: Default::default(),
        actions: Default::default(),
        derivation: has_ids.then_some(how),
        upstreams: Vec::new(),
        made: session.shared.clock.now().saturating_sub(age),
    };
    let (earliest, is_shown, tie) = ((*earliest).into(), false.into(), watch::Sender::new(tie));
    let mirror = Some(Box::new(Mirror {
        first: start.offset,
        earliest,
        is_shown,
        sources: read.clone(),
        tie,
    }));
    let table = Arc::into_inner(session.shared.catalog.build(state)).expect("it was just made");
    Ok(Arc::new(Table { durable: false, mirror, ..table }))
}

/// The chunk of a delivery that follows the rows before `next`.
pub(super) fn chunk(table: &Table, next: Offset, delivery: Delivery) -> Result<Chunk> {
    let (end, Delivery { batch, offsets, marks, .. }) = (delivery.end(), delivery);
    batch.check(&table.definition().schema)?;
    let (rows, mut chunk) = (batch.rows() as u64, Chunk::made(next, batch, 0));
    let follows = match offsets {
        Offsets::From(first) => first == next,
        Offsets::Each(each) => {
            let rises = each.is_sorted_by(|a, b| a < b) && each.first() >= Some(&next);
            chunk = chunk.with_each(each);
            rises && end >= next + rows
        }
    };
    ensure!(follows, Protocol, "the rows of {} came out of order", table.subject);
    (chunk.offsets.end, chunk.marks) = (end, marks);
    Ok(chunk)
}

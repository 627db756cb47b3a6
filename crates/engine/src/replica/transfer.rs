//! Brings a replica up to date without the entries that it has missed.
//!
//! Committed rows are the same on every node, so only those after the end of each of its tables are
//! sent, with the catalog and the state of the views.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tabletide_log::{Applied, Log, Rows};
use tabletide_model::{Offset, Result, TableId, Times, random_id};

use super::{Order, Replica};
use crate::catalog::{State, TableState, decode, encode};
use crate::committer::Committer;
use crate::table::{Pin, Table};
use crate::view::{Restored, SavedView, Views};

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    catalog: State,
    views: Vec<SavedView>,
    /// The first row that is to be had of each table. A view may need some that are trimmed.
    floors: Vec<(TableId, Offset)>,
}

/// A replica as it stood at one moment. Its rows are kept for as long as this is.
pub struct Image {
    /// That moment.
    pub applied: Applied,
    /// All but the rows.
    pub contents: Vec<u8>,
    replica: Replica,
    tables: Vec<(Arc<Table>, Range<Offset>, Pin)>,
}

/// Rows that are arriving. Dropping it deletes them, unless they were installed.
pub struct Transfer {
    replica: Replica,
    id: u64,
}

impl Replica {
    /// What another replica would need to be as this one is.
    pub async fn image(&self) -> Result<Image> {
        let mut restored = Views::export(&self.shared, &self.home).await?;
        let replica = self.clone();
        let take = move |committer: &mut Committer| {
            let pin = |table: Arc<Table>| {
                let mut retained = table.retained.lock();
                let offsets = retained.floor()..retained.offsets.end;
                let pin = Pin::new(&table, &mut retained, offsets.start);
                (table.clone(), offsets, pin)
            };
            let catalog = &replica.shared.catalog;
            let tables = catalog.of(&replica.home).into_iter().filter(|table| table.durable);
            let tables: Vec<_> = tables.map(pin).collect();
            let contents = encode(&Contents {
                catalog: catalog.contents(&replica.home),
                views: restored.take_views(),
                floors: tables.iter().map(|(table, held, _)| (table.id, held.start)).collect(),
            });
            Ok(Image {
                applied: committer.group_log().applied().clone(),
                contents,
                replica,
                tables,
            })
        };
        self.home.queue.run(take).await
    }

    /// Begins taking rows, and says where each table ends here.
    pub async fn expect(&self) -> Result<(Transfer, Vec<(TableId, Offset)>)> {
        let (transfer, replica) =
            (Transfer { replica: self.clone(), id: random_id() }, self.clone());
        let begin = move |committer: &mut Committer| {
            committer.group_log().expect_arrivals(transfer.id)?;
            let tables = replica.shared.catalog.of(&replica.home);
            let ends = tables.iter().filter(|t| t.durable).map(|t| (t.id, t.offsets().end));
            Ok((transfer, ends.collect()))
        };
        self.ask(Order::Alone, begin).await
    }

    /// Takes on an [image](Image) at one stroke. Without one, it comes to have no tables.
    pub async fn install(&self, applied: Applied, image: Option<(&Transfer, &[u8])>) -> Result<()> {
        let (transfer, contents) = image.map(|(t, contents)| (t.id, decode(contents))).unzip();
        let contents: Contents = contents.transpose()?.unwrap_or_default();
        self.ask(Order::Alone, move |committer| {
            committer.follow();
            committer.in_step(|log| log.install(transfer, encode(&contents.catalog), applied))?;
            committer.take_on(contents);
            Ok(())
        })
        .await
    }
}

impl Image {
    /// The rows for a replica whose tables end at `ends`. It blocks on the disk.
    pub fn rows(&self, ends: Vec<(TableId, Offset)>) -> impl Iterator<Item = Result<Vec<Rows>>> {
        let (ends, replica): (HashMap<_, _>, _) = (ends.into_iter().collect(), &self.replica);
        self.tables.iter().flat_map(move |(table, held, _)| {
            let mut unread = ends.get(&table.id).map_or(held.start, |&end| end.max(held.start));
            let mut reader = replica.store.reader(table.id, Times::ALL);
            let schema = table.definition().schema.clone();
            std::iter::from_fn(move || {
                let read = (unread < held.end).then(|| reader.read(unread..held.end))?;
                unread = read.as_ref().map_or(held.end, |read| read.scanned);
                Some(read.map(|read| {
                    let rows = read.rows.into_iter().filter(|r| r.stamp.offsets.start < held.end);
                    rows.map(|rows| Rows::to_log(rows.stamp, rows.batch, &schema)).collect()
                }))
            })
        })
    }
}

impl Transfer {
    async fn with_log(
        &self,
        work: impl FnOnce(&mut Log) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.replica.ask(Order::Store, |committer| work(committer.group_log())).await
    }

    /// Writes the next rows.
    pub async fn receive(&self, rows: Vec<Rows>) -> Result<()> {
        let id = self.id;
        self.with_log(move |log| log.receive(id, &rows)).await
    }

    /// Makes them all safe, so that installing them has little left that could fail.
    pub async fn seal(&self) -> Result<()> {
        let id = self.id;
        self.with_log(move |log| log.seal_arrivals(id)).await
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        let id = self.id;
        let abandon = move |committer: &mut Committer| committer.group_log().abandon_arrivals(id);
        self.replica.home.queue.order(Order::Store(Box::new(abandon)));
    }
}

impl Committer {
    /// Tables are changed in place, so that their subscribers go on. So do views, unless rows that
    /// they have yet to take in are no longer to be had.
    fn take_on(&mut self, Contents { catalog: state, views, floors }: Contents) {
        let catalog = &self.shared.catalog;
        catalog.commit_time(state.commit_time);
        let lacks = |&(id, floor): &_| catalog.get(id).is_some_and(|t| t.offsets().end < floor);
        let has_gap = floors.iter().any(lacks);
        let mut states: HashMap<_, TableState> =
            state.tables.into_iter().map(|t| (t.id, t)).collect();
        let (stale, kept): (Vec<_>, _) =
            catalog.of(&self.home).into_iter().partition(|table| has_gap && !table.durable);
        stale.iter().for_each(|view| catalog.withdraw(view));
        for table in kept {
            match states.remove(&table.id) {
                Some(state) => table.take_on(state),
                None => catalog.remove(&table),
            }
        }
        let (new_views, new_tables) = states.into_values().partition(|t| t.derivation.is_some());
        self.add_tables(new_tables, Restored::default());
        self.add_tables(new_views, Restored::new(views, catalog));
        self.home.store().inspect(|store| store.keep_tables(|id| catalog.get(id).is_some()));
    }
}

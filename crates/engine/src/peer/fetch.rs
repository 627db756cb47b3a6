//! Reads a table's older rows across a link, for a subscriber that is behind its mirror's tail.

use std::ops::Range;
use std::sync::Arc;

use futures::{StreamExt, stream};
use tabletide_model::{
    Code, Identity, Offset, Position, Reached, Result, Stop, Subject, Subscribe, Word, ensure,
    error,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;

use super::outgoing::Cargoes;
use super::{Cargo, FETCHED, Mirror, feeding};
use crate::subscribe::Step;
use crate::table::Table;
use crate::{Delivery, Event, Session};

/// Fetches that one subscriber may have under way or unread, however many tables it is behind on.
pub(crate) const FETCHES: usize = 4;
/// Fetches that may wait to be served, for one project on one link.
const WAITING: usize = 1 << 17;

pub(super) struct Fetched {
    pub(super) deliveries: Vec<Delivery>,
    pub(super) reached: Reached,
}

/// One that is under way. The table is rung when it is done, so nothing has to wait for it.
pub(crate) struct Fetch {
    task: JoinHandle<()>,
    done: oneshot::Receiver<Result<(Fetched, OwnedSemaphorePermit)>>,
}

impl Fetch {
    pub(crate) fn begin(table: Arc<Table>, offsets: Range<Offset>, turns: Arc<Semaphore>) -> Self {
        let (reply, done) = oneshot::channel();
        let task = tokio::spawn(async move {
            let _ = reply.send(fetch(&table, offsets, turns).await);
            table.ring();
        });
        Self { task, done }
    }

    /// The step from `next`, and where that ends, if it has come.
    pub(crate) fn step(&mut self, table: &Table, next: Offset) -> Result<Option<(Step, Offset)>> {
        let Ok(done) = self.done.try_recv() else { return Ok(None) };
        let (Fetched { deliveries, reached: Reached { offset, is_gap } }, _turn) = done?;
        ensure!(offset > next, Protocol, "a fetch of {} got nowhere", table.subject);
        let (mut chunks, mut end) = (Vec::new(), next);
        for delivery in deliveries {
            let chunk = feeding::chunk(table, end, delivery)?;
            end = chunk.offsets.end;
            chunks.push(Arc::new(chunk));
        }
        let (offsets, caught_up) = (next..offset, offset == table.offsets().end);
        Ok(Some((
            if is_gap { Step::Gap(offsets) } else { Step::Rows(chunks, offsets, caught_up) },
            offset,
        )))
    }
}

impl Drop for Fetch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Tries again whenever a lost link is back, and holds no turn meanwhile.
async fn fetch(
    table: &Table,
    offsets: Range<Offset>,
    turns: Arc<Semaphore>,
) -> Result<(Fetched, OwnedSemaphorePermit)> {
    let mut tie = Mirror::of(table).tie.subscribe();
    loop {
        let tied = tie.wait_for(|tie| tie.has_ended || tie.exchange.is_some()).await;
        let exchange = tied.ok().and_then(|tie| tie.exchange.clone());
        let exchange = exchange.ok_or_else(|| table.dropped())?;
        let turn = turns.clone().acquire_owned().await.expect("it is never closed");
        let fetched = exchange.fetch(table.subject.clone(), table.identity, offsets.clone()).await;
        if let Some(fetched) = fetched {
            return fetched.map(|fetched| (fetched, turn));
        }
    }
}

/// Answers a peer's fetches, one at a time and only as the link has room.
pub(super) fn serve(session: Session) -> (mpsc::Sender<Word>, Cargoes) {
    let (fetches, waiting) = mpsc::channel(WAITING);
    let answers = stream::unfold((session, waiting), |(session, mut waiting)| async move {
        let Word::Fetch { number, subject, identity, offsets } = waiting.recv().await? else {
            return None;
        };
        let (rows, reached) = match read(&session, subject, identity, offsets).await {
            // This server is stopping or behind. That ends the link, and the peer asks on the next.
            Err(error) if matches!(error.code(), Code::Unavailable | Code::NotLeader) => {
                return Some((stream::iter(vec![Err(error)]), (session, waiting)));
            }
            Ok(Fetched { deliveries, reached }) => (deliveries, Ok(reached)),
            Err(error) if error.code() == Code::TableChanged => (Vec::new(), Err(error)),
            Err(error) => (Vec::new(), Err(error!(Failed, "{}", error.message()))),
        };
        let rows = rows.into_iter().map(|delivery| Cargo::Rows(FETCHED, delivery));
        let answer = rows.chain([Cargo::Word(Word::Fetched { number, reached })]);
        Some((stream::iter(Vec::from_iter(answer.map(Ok))), (session, waiting)))
    });
    (fetches, answers.flatten().boxed())
}

async fn read(
    session: &Session,
    subject: Subject,
    identity: Identity,
    Range { start, end }: Range<Offset>,
) -> Result<Fetched> {
    let (resume, stop) = (Some(Position { identity, offset: start }), Stop::At(end));
    let request = Subscribe { resume, stop, ..subject.into() };
    let (mut reading, _) = match session.find(&request.subject) {
        // A node that is behind its Raft group can still give the rows that it has.
        Ok(table) if table.identity == identity => {
            if table.offsets().end < end {
                session.catch_up_on(&request.subject).await?.map_or(Ok(()), Err)?;
            }
            ensure!(end <= table.offsets().end, Protocol, "it has no offset {end}");
            session.subscribe_to(&table, &request).await?
        }
        _ => session.subscribe(request).await?,
    };
    let (deliveries, offset, is_gap) = match reading.next().await? {
        Event::Rows { deliveries, scanned, .. } => (deliveries, scanned, false),
        Event::Gap(offsets) => (Vec::new(), offsets.end, true),
        _ => return Err(error!(Protocol, "no rows were asked for")),
    };
    Ok(Fetched { deliveries, reached: Reached { offset, is_gap } })
}

//! A server's tables as sources of a graph, and a graph's tables on a server.

use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tabletide_client::{Client, Closer, Share, SubscribeOptions, Subscription};
use tabletide_model::{Change, Code, Error, Kind, Result, Shape, ensure, error};

use super::node::Node;
use super::port::Port;
use super::queue::Item;
use super::{Listener, Table, Update, UpdateGraph};
use crate::rows::Rows;

const CHUNK_ROWS: usize = 2048;
/// Rows that a filter passes over bring no delivery, so progress is looked at this often.
const GLANCE: Duration = Duration::from_millis(10);

/// Turns deliveries into whole cycles.
struct Reader {
    subscription: Subscription,
    reset: bool,
    changes: Vec<Change>,
    bytes: usize,
}

impl Reader {
    /// An item and its size, if one is complete within the time.
    fn next(&mut self, timeout: Duration) -> Result<Option<(Item, usize)>> {
        let Some(delivery) = self.subscription.poll(timeout)? else { return Ok(None) };
        let rows = Rows::new(Vec::new(), &delivery.data);
        let bytes = rows.bytes();
        if !self.subscription.has_ids() {
            return Ok(Some((Item::Rows(rows), bytes)));
        }
        if delivery.starts_again {
            (self.reset, self.changes, self.bytes) = (true, Vec::new(), 0);
        }
        let (ids, rows) = (delivery.ids.as_deref().unwrap_or_default().to_vec(), delivery.data);
        self.bytes += bytes;
        self.changes.push(match delivery.kind {
            Kind::Remove => Change { removed: ids, ids: Vec::new(), rows: rows.slice(0, 0) },
            _ => Change { removed: Vec::new(), ids, rows },
        });
        let Self { reset, changes, bytes, .. } = self;
        Ok(delivery.ends_cycle.then(|| (Item::Changes(take(reset), take(changes)), take(bytes))))
    }

    /// The snapshot, or else the rows before offset `end`.
    fn catch_up(&mut self, end: u64) -> Result<Vec<Item>> {
        let (mut items, has_ids) = (Vec::new(), self.subscription.has_ids());
        while if has_ids { items.is_empty() } else { self.subscription.scanned() < end } {
            match self.next(GLANCE) {
                Err(error) if error.code() == Code::Closed => break,
                next => items.extend(next?.map(|(item, _)| item)),
            }
        }
        Ok(items)
    }

    fn follow(mut self, port: &Port) {
        let mut pass_on = || match self.next(Duration::MAX)? {
            Some((item, bytes)) => port.send([item], bytes, false, true).map(drop),
            None => Ok(()),
        };
        match std::iter::repeat_with(&mut pass_on).find_map(Result::err) {
            Some(error) if error.code() != Code::Closed => port.fail(error),
            _ => port.close("its subscription has ended"),
        }
    }
}

impl UpdateGraph {
    /// A server's table or view as a source, and a way to end its subscription early.
    ///
    /// It returns with the rows that the table has now, and keeps them all. With `blink`, it keeps
    /// none, and they come in later cycles. It fails if the subscription does.
    pub fn subscribe(
        &self,
        client: &Client,
        table: &str,
        options: SubscribeOptions,
        blink: bool,
    ) -> Result<(Table, Closer)> {
        let end = client.table(table)?.offsets.end;
        let subscription = client.subscribe(table, options)?;
        // A new snapshot may differ from the last in any row, even if the table only grows.
        let shape = if subscription.has_ids() { Shape::Changing } else { subscription.shape() };
        ensure!(
            !blink || shape != Shape::Changing,
            Invalid,
            "{table} has no offsets, so it cannot blink"
        );
        let shape = if blink { Shape::Blink } else { shape };

        let (schema, closer) = (subscription.schema().clone(), subscription.closer());
        let released = subscription.closer();
        let mut reader = Reader { subscription, reset: false, changes: Vec::new(), bytes: 0 };
        let first = if shape == Shape::Blink { Vec::new() } else { reader.catch_up(end)? };
        let port = Port::new(
            table,
            schema,
            self.clone(),
            None,
            (None, Some(Box::new(move || released.stop()))),
        );
        let node = Node::source(port.clone(), shape, CHUNK_ROWS, first)?;
        let started =
            std::thread::Builder::new().name("source".into()).spawn(move || reader.follow(&port));
        started.map_err(|e| error!(Io, "cannot start a thread: {e}"))?;
        Ok((Table(node), closer))
    }
}

/// A table that is listed on a server. Dropping it is like [`close`](Self::close).
pub struct Shared {
    listener: Listener,
    share: Arc<Mutex<Option<Share>>>,
}

/// Takes the table off the server when its listener is stopped, as by [`Table::close`].
struct Sending {
    share: Arc<Mutex<Option<Share>>>,
    /// A table that never changes, or has failed, stays listed although its listener has ended.
    stays: Arc<AtomicBool>,
}

impl Sending {
    fn send(&self, update: &Update) -> Result<()> {
        let mut share = self.share.lock();
        let Some(open) = share.as_mut() else { return Ok(()) };
        let mut parts =
            update.parts().filter(|part| !part.as_ref().is_ok_and(Change::is_empty)).peekable();
        while let Some(part) = parts.next().transpose()? {
            let sent = match parts.peek() {
                Some(_) => open.part(&part),
                None if update.is_replay() => open.cycle(&part).and_then(|()| open.flush()),
                None => open.cycle(&part),
            };
            if sent.is_err() {
                *share = None;
                return sent;
            }
        }
        Ok(())
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        if !self.stays.load(Ordering::Relaxed) {
            self.share.lock().take();
        }
    }
}

impl Table {
    /// Lists it on a server, where others can subscribe to it and query it. A failure of the table
    /// reaches them with its message. If the server is lost, `on_lost` is told and the sharing ends.
    pub fn share(
        &self,
        client: &Client,
        name: &str,
        on_lost: impl FnOnce(&Error) + Send + 'static,
    ) -> Result<Shared> {
        let share =
            Arc::new(Mutex::new(Some(client.share(name, self.schema().clone(), self.shape())?)));
        let stays = Arc::new(AtomicBool::new(self.graph().is_none()));
        let (sending, failing) =
            (Sending { share: share.clone(), stays: stays.clone() }, share.clone());
        let on_error = move |error: &Error| {
            stays.store(true, Ordering::Relaxed);
            let told = failing.lock().as_mut().map(|share| share.fail(error.message()));
            told.unwrap_or_else(|| Err(error.clone())).unwrap_or_else(|lost| on_lost(&lost));
        };
        let listener = self.listen(
            move |update| sending.send(update),
            on_error,
            self.shape() != Shape::Blink,
        )?;
        Ok(Shared { listener, share })
    }
}

impl Shared {
    /// Waits until the server has every cycle that has ended.
    pub fn flush(&self) -> Result<()> {
        self.share
            .lock()
            .as_mut()
            .map_or_else(|| Err(error!(Closed, "it is no longer shared")), Share::flush)
    }

    /// Takes it off the server. Its subscriptions end, after the rows that they have yet to get.
    pub fn close(self) {}
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.listener.stop();
        self.share.lock().take();
    }
}

//! Where a subscription by pattern has to do with links: it is a peer's, or it follows mirrors.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tabletide_model::{
    Offset, Place, Position, Result, Start, Stop, Subject, Subscribe, Subscribed, ensure,
};

use super::Interest;
use super::lane::Lane;
use crate::Session;
use crate::peer::Mirror;
use crate::table::Table;

impl Interest {
    /// A peer, as a subscriber.
    pub(crate) fn of_link(session: &Session) -> Arc<Self> {
        Self::new(session, Subject::everything().into(), Duration::ZERO, true)
    }

    /// Whether peers are asked for its patterns.
    pub(crate) fn crosses_links(&self) -> bool {
        !self.is_link && !self.each.is_bounded() && self.each.group.is_none()
    }

    /// Has it go on from these positions, if it comes to follow their tables.
    pub(crate) fn expect(&self, positions: Vec<Position>) {
        let place = |position: Position| (position.identity, Place { position, stop: Stop::Never });
        self.expected.lock().extend(positions.into_iter().map(place));
    }

    pub(crate) fn expect_no_more(&self) {
        *self.expected.lock() = Default::default();
    }

    /// Where it begins in a mirror that it did not have, unless that is where it asked to. A table
    /// that is older than the subscription has only come into reach.
    pub(super) fn first_row(&self, table: &Table, mirror: &Mirror) -> Option<Offset> {
        match table.made >= self.began {
            true => Some(0),
            false => (self.each.start == Start::Latest).then_some(mirror.first),
        }
    }

    pub(super) async fn open_lane(
        &self,
        table: &Arc<Table>,
        request: &Subscribe,
    ) -> Result<(Lane, Subscribed)> {
        if let Some(mirror) = &table.mirror {
            let by_time = request.selection.since.is_some() || request.with_times;
            ensure!(
                request.action.is_none() && !by_time,
                Failed,
                "it is on the linked server {}; connect there to use an action or times",
                mirror.peer().alias
            );
        }
        let (mut lane, opened) = Lane::open(&self.session, table, request).await?;
        lane.ear().tether().live.is_link.store(self.is_link, Ordering::Relaxed);
        if let Lane::Reading(reading) = &mut lane {
            reading.cursor.fetches = table.mirror.as_ref().map(|_| self.fetches.clone());
        }
        Ok((lane, opened))
    }
}

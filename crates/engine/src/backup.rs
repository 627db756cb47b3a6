//! Takes a backup, and takes up a folder that is one.
//!
//! A restored table will give out again the offsets that came after its backup. So the first start
//! gives each a new identity, and moves over to it the positions that the backup itself holds.

use std::sync::Arc;

use foldhash::HashMap;
use tabletide_access::UsersFile;
use tabletide_log::{Held, Log, Prefixed};
use tabletide_model::{Identity, Nanos, Position, Result, ensure, error};

use crate::catalog::{Catalog, TableState};
use crate::committer::{Committer, stopping};
use crate::engine::Shared;
use crate::home::Home;
use crate::table::{Pin, Table};
use crate::{Session, Upstream, view};

/// The file that marks a folder as a backup that no server has used.
pub(crate) const MARK: &str = "backup";

const ELSEWHERE: &str = "back up another node, or stop this one and copy its folder";

/// Each old identity, with the new. It is in the mark, and empty until a start has chosen them.
pub(crate) type Renewal = HashMap<Identity, Identity>;

impl Session {
    /// The files of all projects' stored data, each log as of one moment. No server starts on a copy
    /// that lacks the last of them.
    pub async fn backup(&self) -> Result<Vec<Held>> {
        self.check_admin()?;
        let Shared { catalog, home, groups, .. } = &*self.shared;
        ensure!(home.store().is_some(), Invalid, "the server has no data folder to back up");
        self.catch_up()
            .await
            .map_err(|error| error!(NotLeader, "{}; {ELSEWHERE}", error.message()))?;
        if catalog.all().iter().any(|table| table.derived.is_some()) {
            // A node may not yet have saved a view that another made. Otherwise an older one will do.
            let _ = self.save_views().await;
        }
        // The views' checkpoint is taken first, so no log is behind it. These keep each from
        // freeing the rows after it meanwhile.
        let _pins: Vec<_> = catalog.all().iter().filter(|table| table.durable).map(pin).collect();
        let mut files = vec![Held::made(MARK, &Renewal::default())];
        // Without its users, a restored server would let anyone in.
        files.extend(hold(home, &[UsersFile::NAME, view::CHECKPOINT]).await?);
        let last = files.pop();
        for group in groups.stored()? {
            let home = catalog.home(Some(group));
            let closed = || error!(Damaged, "Raft group {group} is damaged here; {ELSEWHERE}");
            let named = |mut file: Held| {
                file.name.insert_str(0, &Prefixed::prefix(group));
                file
            };
            files.extend(hold(&*home.ok_or_else(closed)?, &[]).await?.into_iter().map(named));
        }
        Ok(files.into_iter().chain(last).collect())
    }
}

fn pin(table: &Arc<Table>) -> Pin {
    let mut retained = table.retained.lock();
    let floor = retained.floor();
    Pin::new(table, &mut retained, floor)
}

async fn hold(home: &Home, beside: &'static [&str]) -> Result<Vec<Held>> {
    let hold =
        |committer: &mut Committer| committer.log.as_ref().ok_or_else(stopping)?.hold(beside);
    home.queue.run(hold).await
}

/// If this is cut short, the next start finishes it with the same identities.
pub(crate) fn take_up(
    log: &mut Log,
    catalog: &Catalog,
    home: &Home,
    random: &mut fastrand::Rng,
    now: Nanos,
) -> Result<()> {
    let store = log.store().clone();
    if !store.has_beside(MARK)? {
        return Ok(());
    }
    let mut renewal: Renewal = store.read_beside(MARK)?.unwrap_or_default();
    if renewal.is_empty() {
        let lasting = catalog.all().into_iter().filter(|table| table.lasts());
        renewal = lasting.map(|table| (table.identity, Identity(random.u64(1..)))).collect();
        store.put_beside(MARK, &renewal)?;
    }
    let renew = |position: &mut Position| {
        position.identity = *renewal.get(&position.identity).unwrap_or(&position.identity);
    };
    view::change_positions(&store, renew)?;
    for table in catalog.all() {
        let identity = *renewal.get(&table.identity).unwrap_or(&table.identity);
        let mut state = TableState { identity, made: now, ..table.state() };
        state.actions.values_mut().for_each(|saved| renew(&mut saved.position));
        // One that went on would store a position beyond rows that the backup lacks.
        state.writers.fence_all(random);
        for (upstream, kept) in Upstream::of(&table).iter().zip(&mut state.upstreams) {
            // With another id, the position that its writer stored no longer counts.
            (kept.start, kept.id) = (upstream.position(), random.u64(..));
            renew(&mut kept.start);
        }
        catalog.list(catalog.build(state));
    }
    log.roll(catalog.state(home))?;
    tracing::info!("this folder was a backup; its tables now have new identities");
    store.remove_beside(MARK)
}

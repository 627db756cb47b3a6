//! Takes a backup, and takes up a folder that is one.
//!
//! A restored table will give out again the offsets that came after its backup. So the first start
//! gives each a new identity, and moves over to it the positions that the backup itself holds.

use foldhash::HashMap;
use tabletide_access::UsersFile;
use tabletide_log::{Held, Log};
use tabletide_model::{Identity, Nanos, Position, Result, error};

use crate::catalog::{Catalog, TableState};
use crate::committer::Committer;
use crate::home::Home;
use crate::{Session, Upstream, view};

/// The file that marks a folder as a backup that no server has used.
pub(crate) const MARK: &str = "backup";

/// Each old identity, with the new. It is in the mark, and empty until a start has chosen them.
pub(crate) type Renewal = HashMap<Identity, Identity>;

impl Session {
    /// The files of all projects' stored data, as of one moment. No server starts on a copy that
    /// lacks the last of them.
    pub async fn backup(&self) -> Result<Vec<Held>> {
        self.check_admin()?;
        let hold = |committer: &mut Committer| match &committer.log {
            // Without its users, a restored server would let anyone in.
            Some(log) => log.hold(&[UsersFile::NAME, view::CHECKPOINT]),
            None => Err(error!(Invalid, "the server has no data folder, so nothing to back up")),
        };
        let mut files = vec![Held::made(MARK, &Renewal::default())];
        files.extend(self.shared.home.queue.run(hold).await?);
        Ok(files)
    }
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

//! Says what damage has done to a data folder. It rehearses a start on a disk that changes nothing,
//! so what it foretells is what recovery would do.

use std::ops::Range;
use std::sync::Arc;

use tabletide_log::{Disk, Log, Options, Store, Untouched, Verified};
use tabletide_model::{Code, Error, Offset, Result, Subject, ensure};

use crate::backup;
use crate::catalog::Catalog;
use crate::home::Home;
use crate::view::{self, Restored};

/// What was found in one log.
#[derive(Debug, Default)]
pub struct Checked {
    /// Its Raft group, unless it is the server's own.
    pub group: Option<u32>,
    /// What is wrong with its files.
    pub verified: Verified,
    /// How many tables and views it has.
    pub tables: u64,
    /// How many rows they retain.
    pub rows: u64,
    /// The rows that cannot be read, by table and in order.
    pub lost: Vec<Lost>,
    /// Whether the saved state of views is of no use.
    pub has_lost_views: bool,
    /// Why a server would not start on it.
    pub refusal: Option<Error>,
    /// Whether one would, if it were told to accept the loss.
    pub can_accept_loss: bool,
}

/// Rows that cannot be read.
#[derive(Debug)]
pub struct Lost {
    /// Their table's project.
    pub project: String,
    /// Their table.
    pub subject: Subject,
    /// Their offsets.
    pub offsets: Range<Offset>,
}

impl Checked {
    /// Checks each log on a disk that no engine is using. `progress` is told each file's size.
    pub fn all(disk: Arc<dyn Disk>, progress: &mut dyn FnMut(u64)) -> Result<Vec<Self>> {
        let disk: Arc<dyn Disk> = Arc::new(Untouched(disk));
        ensure!(Verified::finds_log(&*disk)?, Invalid, "it has no Tabletide data");
        Ok(vec![Self::of(&disk, progress)?])
    }

    /// Whether nothing at all is wrong.
    pub fn is_sound(&self) -> bool {
        self.verified.flaws.is_empty() && !self.has_loss()
    }

    /// Whether something is wrong that no second copy makes good.
    pub fn has_loss(&self) -> bool {
        self.refusal.is_some() || !self.lost.is_empty() || self.has_lost_views
    }

    fn of(disk: &Arc<dyn Disk>, progress: &mut dyn FnMut(u64)) -> Result<Self> {
        let verified = Verified::read(&**disk, &[view::CHECKPOINT, backup::MARK], progress)?;
        let mut checked = Self { verified, ..Self::default() };
        let opened = match rehearse(disk, false) {
            Err(error) if matches!(error.code(), Code::Damaged | Code::Io) => {
                checked.refusal = Some(error);
                rehearse(disk, true).inspect(|_| checked.can_accept_loss = true).ok()
            }
            other => Some(other?),
        };
        if let Some((store, catalog)) = opened {
            checked.judge(&store, &catalog, disk.path(view::CHECKPOINT))?;
        }
        Ok(checked)
    }

    fn judge(&mut self, store: &Arc<Store>, catalog: &Catalog, views_path: String) -> Result<()> {
        // It pins the trimmed rows that views have yet to take in, so those are looked for too.
        let restored = Restored::read(store, catalog).unwrap_or_default();
        if restored.lacks_views(catalog) {
            self.has_lost_views = true;
            if !store.has_beside(view::CHECKPOINT)? {
                self.verified.flag(views_path, "it is missing");
            }
        } else if restored.is_ahead(catalog) {
            self.has_lost_views = true;
            self.verified.flag(views_path, "it has taken in rows that the log does not have");
        }
        let mut tables = catalog.all();
        tables.sort_by_cached_key(|table| (table.project.clone(), table.subject.to_string()));
        self.tables = tables.len() as u64;
        for table in tables.iter().filter(|table| table.durable) {
            let Range { start, end } = table.offsets();
            let needed = table.retained.lock().pins.iter().fold(start, |a, &b| a.min(b))..end;
            let (project, subject) = (&table.project, &table.subject);
            let lost =
                |offsets| Lost { project: project.clone(), subject: subject.clone(), offsets };
            self.lost.extend(self.verified.lost(store, table.id, needed).into_iter().map(lost));
            self.rows += end - start;
        }
        Ok(())
    }
}

fn rehearse(disk: &Arc<dyn Disk>, accept_loss: bool) -> Result<(Arc<Store>, Catalog)> {
    let (catalog, options) = (Catalog::default(), Options { accept_loss, ..Options::default() });
    catalog.add_home(&Home::new(None));
    let (log, _) = Log::open(disk.clone(), &options, |replayed| catalog.replay(replayed))?;
    Ok((log.store().clone(), catalog))
}

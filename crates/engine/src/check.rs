//! Says what damage has done to a data folder. It rehearses a start on a disk that changes nothing,
//! so what it foretells is what recovery would do.

use std::ops::Range;
use std::sync::Arc;

use tabletide_log::{Disk, Log, Options, Prefixed, Store, Untouched, Verified};
use tabletide_model::{Code, Error, Offset, Result, Subject, ensure, error};

use crate::backup;
use crate::catalog::Catalog;
use crate::home::Home;
use crate::replica::{NODE, VOTE};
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
        let catalog = Catalog::default();
        let mut logs = vec![Self::open(&disk, None, &catalog, progress)?];
        for group in Prefixed::groups(&*disk).map_err(|e| error!(Io, "{}: {e}", disk.path("")))? {
            let disk: Arc<dyn Disk> = Arc::new(Prefixed::new(disk.clone(), group));
            if Verified::finds_log(&*disk)? {
                logs.push(Self::open(&disk, Some(group), &catalog, progress)?);
            }
        }
        // It pins the trimmed rows that views have yet to take in, so those are looked for too.
        let _restored = logs[0].judge_views(&catalog, disk.path(view::CHECKPOINT))?;
        logs.iter_mut().for_each(|log| log.judge_tables(&catalog));
        Ok(logs)
    }

    /// Whether nothing at all is wrong.
    pub fn is_sound(&self) -> bool {
        self.verified.flaws.is_empty() && !self.has_loss()
    }

    /// Whether something is wrong that no second copy makes good.
    pub fn has_loss(&self) -> bool {
        self.refusal.is_some() || !self.lost.is_empty() || self.has_lost_views
    }

    /// If the log can be opened, the catalog then has its home and its tables.
    fn open(
        disk: &Arc<dyn Disk>,
        group: Option<u32>,
        catalog: &Catalog,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self> {
        let beside = [view::CHECKPOINT, backup::MARK, NODE, VOTE];
        let verified = Verified::read(&**disk, &beside, progress)?;
        let mut checked = Self { group, verified, ..Self::default() };
        match rehearse(disk, group, catalog, false) {
            Err(error) if matches!(error.code(), Code::Damaged | Code::Io) => {
                checked.refusal = Some(error);
                checked.can_accept_loss = rehearse(disk, group, catalog, true).is_ok();
            }
            other => other?,
        }
        Ok(checked)
    }

    fn store(&self, catalog: &Catalog) -> Option<Arc<Store>> {
        catalog.home(self.group)?.store().cloned()
    }

    fn judge_views(&mut self, catalog: &Catalog, path: String) -> Result<Restored> {
        let Some(store) = self.store(catalog) else { return Ok(Restored::default()) };
        let restored = Restored::read(&store, catalog).unwrap_or_default();
        if restored.lacks_views(catalog) {
            self.has_lost_views = true;
            if !store.has_beside(view::CHECKPOINT)? {
                self.verified.flag(path, "it is missing");
            }
        } else if restored.is_ahead(catalog) {
            self.has_lost_views = true;
            self.verified.flag(path, "it has taken in rows that the log does not have");
        }
        Ok(restored)
    }

    fn judge_tables(&mut self, catalog: &Catalog) {
        let Some(store) = self.store(catalog) else { return };
        let mut tables = catalog.all();
        tables.retain(|table| table.home.group == self.group);
        tables.sort_by_cached_key(|table| (table.project.clone(), table.subject.to_string()));
        self.tables = tables.len() as u64;
        for table in tables.iter().filter(|table| table.durable) {
            let Range { start, end } = table.offsets();
            let needed = table.retained.lock().floor()..end;
            let (project, subject) = (&table.project, &table.subject);
            let lost =
                |offsets| Lost { project: project.clone(), subject: subject.clone(), offsets };
            self.lost.extend(self.verified.lost(&store, table.id, needed).into_iter().map(lost));
            self.rows += end - start;
        }
    }
}

fn rehearse(
    disk: &Arc<dyn Disk>,
    group: Option<u32>,
    catalog: &Catalog,
    accept_loss: bool,
) -> Result<()> {
    let options = Options { accept_loss, is_replicated: group.is_some(), ..Options::default() };
    let home = Home::new(group);
    catalog.add_home(&home);
    let opened = Log::open(disk.clone(), &options, |replayed| catalog.replay(replayed));
    let (log, _) = opened.inspect_err(|_| catalog.remove_home(&home))?;
    home.store.get_or_init(|| log.store().clone());
    Ok(())
}

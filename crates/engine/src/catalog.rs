//! The set of tables, and the notes by which it changes. Recovery and the committer apply the
//! same notes with the same code.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tabletide_log::Replayed;
use tabletide_model::{
    Definition, Identity, Nanos, Offset, Result, Schema, Storage, Subject, TableId, Tree,
    UpstreamName, error,
};

use crate::UpstreamState;
use crate::home::Home;
use crate::publish::Writers;
use crate::subscribe::{ActionKey, Actions, Saved};
use crate::table::Table;
use crate::view::Derivation;

/// All of a table that outlives a restart. Part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TableState {
    pub(crate) id: TableId,
    pub(crate) project: String,
    pub(crate) subject: Subject,
    pub(crate) identity: Identity,
    pub(crate) definition: Definition,
    pub(crate) offsets: Range<Offset>,
    pub(crate) writers: Writers,
    pub(crate) actions: Actions,
    pub(crate) derivation: Option<Derivation>,
    pub(crate) upstreams: Vec<UpstreamState>,
    /// When it got its identity.
    pub(crate) made: Nanos,
}

/// What opens each segment. Part of the stored format.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) commit_time: Nanos,
    pub(crate) tables: Vec<TableState>,
}

/// A change to the catalog. Part of the stored format: add variants only at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Note {
    Create(Box<TableState>),
    Drop(TableId),
    Alter(TableId, Schema),
    Trim(TableId, Offset),
    /// A writer takes a name.
    Claim(TableId, String, u64),
    /// A saved position, or its removal.
    Action(TableId, ActionKey, Option<Saved>),
    /// What a table follows, or its removal.
    Upstream(TableId, UpstreamName, Option<Box<UpstreamState>>),
    /// A table that had no filter column gets one.
    FilterColumn(TableId, String),
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("encoding to memory cannot fail")
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|e| error!(Damaged, "the catalog cannot be read: {e}"))
}

#[derive(Default)]
pub(crate) struct Catalog {
    tables: RwLock<Tables>,
    /// By group.
    homes: RwLock<BTreeMap<Option<u32>, Arc<Home>>>,
    commit_time: AtomicI64,
    all_tails: Arc<AtomicU64>,
}

#[derive(Default)]
struct Tables {
    by_id: HashMap<TableId, Arc<Table>>,
    /// By project.
    by_name: HashMap<String, Tree<Arc<Table>>>,
    /// Those whose name another has, because nodes that could not hear each other made both.
    hidden: Vec<Arc<Table>>,
}

impl Catalog {
    pub(crate) fn get(&self, id: TableId) -> Option<Arc<Table>> {
        self.tables.read().by_id.get(&id).cloned()
    }

    pub(crate) fn find(&self, project: &str, subject: &Subject) -> Result<Arc<Table>> {
        self.named(project, subject).ok_or_else(|| {
            error!(NoSuchTable, "there is no table {subject} in project {project}; create it first")
        })
    }

    /// The table of this name in a view's own home, even if another has the name.
    pub(crate) fn beside(&self, view: &Table, subject: &Subject) -> Result<Arc<Table>> {
        let is_it = |table: &&Arc<Table>| {
            table.home.group == view.home.group
                && (&table.project, &table.subject) == (&view.project, subject)
        };
        let hidden = self.tables.read().hidden.iter().find(is_it).cloned();
        hidden.map_or_else(|| self.find(&view.project, subject), Ok)
    }

    pub(crate) fn named(&self, project: &str, subject: &Subject) -> Option<Arc<Table>> {
        self.tables.read().by_name.get(project)?.get(subject).cloned()
    }

    /// The tables whose names meet a pattern, in order of name.
    pub(crate) fn meeting(&self, project: &str, pattern: &Subject) -> Vec<Arc<Table>> {
        let (tables, mut found) = (self.tables.read(), Vec::new());
        tables.by_name.get(project).inspect(|all| all.meeting(pattern, |t| found.push(t.clone())));
        found
    }

    pub(crate) fn len(&self) -> usize {
        self.tables.read().by_id.len()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Table>> {
        self.tables.read().by_id.values().cloned().collect()
    }

    pub(crate) fn of(&self, home: &Home) -> Vec<Arc<Table>> {
        let tables = self.tables.read();
        tables.by_id.values().filter(|table| table.home.group == home.group).cloned().collect()
    }

    pub(crate) fn home(&self, group: Option<u32>) -> Option<Arc<Home>> {
        self.homes.read().get(&group).cloned()
    }

    pub(crate) fn homes(&self) -> Vec<Arc<Home>> {
        self.homes.read().values().cloned().collect()
    }

    pub(crate) fn add_home(&self, home: &Arc<Home>) {
        self.homes.write().insert(home.group, home.clone());
    }

    pub(crate) fn remove_home(&self, home: &Home) {
        home.standing.send_replace(<_>::default());
        self.of(home).iter().for_each(|table| self.withdraw(table));
        self.homes.write().remove(&home.group);
    }

    /// The commit time for `now`: the clock's, unless the clock has gone back.
    pub(crate) fn commit_time(&self, now: Nanos) -> Nanos {
        self.commit_time.fetch_max(now, Ordering::Relaxed).max(now)
    }

    pub(crate) fn contents(&self, home: &Home) -> State {
        let own = self.of(home).into_iter().filter(|table| table.storage != Storage::Shared);
        State { commit_time: self.commit_time(0), tables: own.map(|t| t.state()).collect() }
    }

    pub(crate) fn state(&self, home: &Home) -> Vec<u8> {
        encode(&self.contents(home))
    }

    pub(crate) fn replay(&self, replayed: Replayed) -> Result<()> {
        match replayed {
            Replayed::State([]) => {}
            Replayed::State(bytes) => {
                let state: State = decode(bytes)?;
                self.commit_time(state.commit_time);
                state.tables.into_iter().for_each(|table| self.insert(table));
            }
            Replayed::Note(bytes) => self.apply(decode(bytes)?),
            Replayed::Rows(stamp) => {
                self.commit_time(stamp.commit_time);
                if let Some(table) = self.get(stamp.table) {
                    table.admission.lock().replay(stamp);
                    table.retained.lock().extend_to(stamp.offsets.end);
                }
            }
        }
        Ok(())
    }

    /// Ends recovery. Memory tables are empty, so their offsets belong to a new identity; so do
    /// those of every table if records were lost.
    pub(crate) fn restart(&self, lost_records: bool, random: &mut fastrand::Rng, made: Nanos) {
        for table in self.all().into_iter().filter(|table| lost_records || !table.lasts()) {
            let mut state =
                TableState { identity: Identity(random.u64(1..)), made, ..table.state() };
            if !table.durable {
                state.writers.forget_rows();
            }
            self.insert(state);
        }
    }

    fn insert(&self, state: TableState) {
        self.list(self.build(state));
    }

    /// A table that nobody can find until it is [listed](Self::list).
    pub(crate) fn build(&self, state: TableState) -> Arc<Table> {
        let home = self.home(state.definition.raft_group).expect("its home is making it");
        Arc::new(Table::new(state, home, &self.all_tails))
    }

    /// Every node gives a name to the same table: the one in the highest group.
    pub(crate) fn list(&self, table: Arc<Table>) {
        let Tables { by_id, by_name, hidden } = &mut *self.tables.write();
        by_name.entry(table.project.clone()).or_default().change(&table.subject, |named| {
            let mut both = [Some(table.clone()), named.take().filter(|old| old.id != table.id)];
            both.sort_by_key(|table| table.as_ref().map(|table| table.home.group));
            let [loser, winner] = both;
            if let Some(Table { subject, .. }) = loser.as_deref() {
                tracing::error!("two tables are named {subject}; drop one to see the other");
            }
            hidden.extend(loser);
            *named = winner;
        });
        by_id.insert(table.id, table);
    }

    /// Frees a table's name. Its subscribers go on.
    pub(crate) fn unlist(&self, table: &Table) {
        let Tables { by_id, by_name, hidden } = &mut *self.tables.write();
        hidden.retain(|other| other.id != table.id);
        if by_id.remove(&table.id).is_some()
            && let Some(project) = by_name.get_mut(&table.project)
        {
            project.change(&table.subject, |named| {
                if named.take_if(|named| named.id == table.id).is_some() {
                    let is_heir =
                        |t: &&Arc<Table>| t.project == table.project && t.subject == table.subject;
                    *named = hidden.iter().filter(is_heir).max_by_key(|t| t.home.group).cloned();
                    hidden.retain(|other| named.as_ref().is_none_or(|heir| heir.id != other.id));
                }
            });
            if project.is_empty() {
                by_name.remove(&table.project);
            }
        }
    }

    /// Removes this node's copy of a table that lives on. Its users try again.
    pub(crate) fn withdraw(&self, table: &Table) {
        table.is_withdrawn.store(true, Ordering::Relaxed);
        self.remove(table);
    }

    pub(crate) fn remove(&self, table: &Table) {
        self.unlist(table);
        table.change(|retained| {
            retained.dropped = true;
            retained.evict_while(|_, _| true);
        });
        table.subscribers.lock().end_all(&table.dropped());
        table.ring();
    }

    pub(crate) fn apply(&self, note: Note) {
        let with = |id, change: &mut dyn FnMut(&Table)| self.get(id).map_or((), |t| change(&t));
        match note {
            Note::Create(state) => self.insert(*state),
            Note::Drop(id) => with(id, &mut |table| self.remove(table)),
            Note::Alter(id, schema) => with(id, &mut |table| {
                table.change(|kept| Arc::make_mut(&mut kept.definition).schema = schema.clone());
            }),
            Note::FilterColumn(id, name) => with(id, &mut |table| {
                let name = Some(name.clone());
                table.change(|kept| Arc::make_mut(&mut kept.definition).filter_column = name);
            }),
            Note::Trim(id, before) => with(id, &mut |table| table.change(|kept| kept.trim(before))),
            Note::Claim(id, name, writer) => {
                with(id, &mut |table| table.admission.lock().writers.claim(&name, writer));
            }
            Note::Upstream(id, name, state) => with(id, &mut |table| {
                let mut upstreams = table.upstreams.lock();
                upstreams.retain(|kept| kept.state.name != name);
                upstreams.extend(state.clone().map(|state| (*state).into()));
            }),
            Note::Action(id, key, saved) => with(id, &mut |table| {
                table.subscribers.lock().replay(key.clone(), saved.clone());
            }),
        }
    }
}

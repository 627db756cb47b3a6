//! Makes and drops views, and takes them up again at a start.

use std::sync::Arc;

use foldhash::HashMap;
use tabletide_model::{
    Code, Definition, Error, Result, Schema, Shape, Storage, Subject, TableId, ensure, error,
};

use super::checkpoint::{Restored, SavedView};
use super::derived::{Mapping, SourceState};
use super::driver::Command;
use super::running::{Running, guarded};
use super::{Derivation, Planned, Source, Views, Work, inlet};
use crate::catalog::{Note, TableState};
use crate::committer::Committer;
use crate::engine::Shared;
use crate::table::Table;
use crate::{Picks, Right, Session};

/// Views on views.
const DEPTH: usize = 64;

/// A table that a view reads.
#[derive(Clone)]
pub(super) struct Read {
    pub(super) table: Arc<Table>,
    /// How many of its columns the view knows, and which it uses.
    width: usize,
    pub(super) picks: Picks,
}

impl Session {
    /// Runs a `CREATE VIEW`, and waits until the view has caught up and is safe.
    pub async fn create_view(&self, subject: Subject, text: &str, exist_ok: bool) -> Result<()> {
        self.check(Right::Create, &subject)?;
        if exist_ok && self.find(&subject).is_ok_and(|table| table.storage == Storage::View) {
            return Ok(());
        }
        let create = |reply| Command::Create(self.unlisted(), subject.clone(), text.into(), reply);
        let table = Views::ask(&self.shared, create).await?;
        let ready = async {
            table.level().await?;
            // A long wait ends in a checkpoint of its own accord.
            if table.lasts() {
                Views::ask(&self.shared, Command::SaveChanges).await
            } else {
                Ok(())
            }
        };
        let Err(error) = ready.await else { return Ok(()) };
        let _ = self.trusted().drop_table(&subject).await;
        Err(error)
    }

    /// Runs a `DROP VIEW`.
    pub async fn drop_view(&self, subject: &Subject, missing_ok: bool) -> Result<()> {
        if !self.may(Right::Admin, subject) {
            self.check(Right::Create, subject)?;
        }
        let table = match self.find(subject) {
            Err(_) if missing_ok => return Ok(()),
            other => other?,
        };
        ensure!(table.storage == Storage::View, Invalid, "{} is not a view", table.subject);
        self.drop_table(subject).await.map(drop)
    }

    pub(crate) async fn save_views(&self) -> Result<()> {
        Views::ask(&self.shared, Command::Checkpoint).await
    }

    /// Refuses to let a table go while a view reads it.
    pub(crate) fn check_unread(&self, table: &Table) -> Result<()> {
        let reads = |view: &&Arc<Table>| {
            view.project == table.project
                && sources(view).iter().any(|s| s.subject == table.subject)
        };
        match self.shared.catalog.all().iter().find(reads) {
            Some(view) if !self.may_see(view) => Err(error!(
                Invalid,
                "a view reads {}; have an admin drop that first", table.subject
            )),
            Some(view) => Err(error!(
                Invalid,
                "view {} reads {}; drop that first", view.subject, table.subject
            )),
            None => Ok(()),
        }
    }
}

pub(super) fn sources(table: &Table) -> &[SourceState] {
    table.derived.as_ref().map_or(&[], |derived| &derived.how.sources)
}

/// Plans a view. If it has been `made` already, its sources have the columns that they had then.
fn plan(
    shared: &Shared,
    find: &dyn Fn(&Subject) -> Result<Arc<Table>>,
    text: &str,
    made: Option<&Table>,
) -> Result<(Planned, Vec<Read>)> {
    let (mut found, then) = (HashMap::default(), made.map_or(&[][..], sources));
    let mut find = |subject: &Subject| {
        let table = find(subject)?;
        table.check_sound()?;
        let shared = table.storage == Storage::Shared;
        ensure!(
            !shared,
            Invalid,
            "{subject} lasts only while a client shares it, so no view can read it"
        );
        let mut definition = Definition::clone(&table.definition());
        if let Some(then) = then.iter().find(|then| then.subject == *subject) {
            definition.schema = definition.schema.project(&Vec::from_iter(0..then.width))?;
        }
        let source =
            Source { subject: table.subject.clone(), shape: inlet::shape(&table), definition };
        found.insert(subject.clone(), (table, source.definition.schema.columns().len()));
        Ok(source)
    };
    let planned = guarded(|| shared.views.planner()?.plan(text, &mut find))?;
    let read = |(subject, columns): &(Subject, Vec<usize>)| {
        let (table, width) = found[subject].clone();
        let picks = Picks::new(&table.definition().schema, columns.iter().copied())?;
        Ok(Read { table, width, picks })
    };
    let sources = planned.sources.iter().map(read).collect::<Result<_>>()?;
    Ok((planned, sources))
}

/// A view filters by its key, or else as its first source does, and takes its times from there.
fn define(schema: Schema, key: &[String], source: Option<&Definition>) -> Definition {
    let plain = Definition::from(schema).storage(Storage::View);
    let inherited = source.and_then(|source| source.filter_column.as_ref());
    let filters =
        inherited.filter(|name| key.is_empty() || key.contains(name)).into_iter().chain(key);
    let mut filtered = filters.map(|name| plain.clone().filter_column(name));
    let definition = filtered.find(|with| with.check().is_ok()).unwrap_or(plain);
    let times = source.and_then(|source| source.time_column.as_ref());
    let timed = times.map(|name| definition.clone().time_column(name));
    timed.filter(|with| with.check().is_ok()).unwrap_or(definition)
}

fn depth(shared: &Shared, table: &Table, known: &mut HashMap<TableId, usize>) -> usize {
    if let Some(&depth) = known.get(&table.id) {
        return depth;
    }
    let read = sources(table)
        .iter()
        .filter_map(|source| shared.catalog.named(&table.project, &source.subject));
    let depth = read.map(|source| 1 + depth(shared, &source, known)).max().unwrap_or(0);
    *known.entry(table.id).or_insert(depth)
}

/// On the driver's thread.
pub(super) async fn create(
    session: &Session,
    subject: Subject,
    text: String,
) -> Result<(Arc<Table>, Option<Running>)> {
    let shared = &session.shared;
    let (Planned { schema, key, work, .. }, read) =
        plan(shared, &|source| session.find_to_read(source), &text, None)?;
    let deepest =
        read.iter().map(|Read { table, .. }| depth(shared, table, &mut HashMap::default())).max();
    ensure!(deepest < Some(DEPTH), Limit, "views may be built on views {DEPTH} deep");
    let home = read.first().map_or(&shared.home, |Read { table, .. }| &table.home).clone();
    ensure!(
        read.iter().all(|Read { table, .. }| table.home.group == home.group),
        Invalid,
        "a view's tables must all be in one Raft group, or in none"
    );
    session.check_welcome(&subject, home.group.is_some())?;
    home.check_leads()?;
    let (shape, mapped) = match &work {
        Work::Map(_) => (read[0].table.shape(), true),
        Work::Machine(shape, _) => (*shape, false),
    };
    let definition =
        define(schema, &key, read.first().map(|Read { table, .. }| table.definition()).as_deref());
    let definition = Definition { raft_group: home.group, ..definition };
    let lasts = home.store().is_some()
        && shape != Shape::Blink
        && read.iter().all(|Read { table, .. }| table.lasts());

    let (making, first) = (session.clone(), read.first().cloned());
    let (map, machine) = match work {
        Work::Map(map) => (Some(map), None),
        Work::Machine(_, machine) => (None, Some(machine)),
    };
    let make = move |committer: &mut Committer| {
        let gone = read.iter().find(|Read { table, .. }| table.retained.lock().dropped);
        gone.map_or(Ok(()), |Read { table, .. }| Err(table.dropped()))?;
        let state = |Read { table, width, .. }: &Read| SourceState {
            subject: table.subject.clone(),
            width: *width,
            start: table.offsets().start,
        };
        let sources = read.iter().map(state).collect();
        let how = Derivation { sql: Some(text), sources, key, shape, mapped, lasts };
        let state = TableState { derivation: Some(how), ..making.new_table(&subject, definition)? };
        // Nobody may find it before it can be read.
        committer.log(&[Note::Create(Box::new(state.clone()))])?;
        let table = making.shared.catalog.build(state);
        map.zip(first).into_iter().for_each(|(map, source)| attach(&table, source, map));
        let running =
            machine.map(|machine| Running::start(&making.shared, &table, machine, read, None));
        let running = running.transpose().inspect_err(|error| fail(&table, error));
        making.shared.list(&table);
        Ok((table, running.ok().flatten()))
    };
    home.queue.run(make).await
}

fn attach(table: &Table, read: Read, map: Box<dyn super::Map>) {
    let mapping = Mapping { picks: read.picks, source: read.table, map };
    table
        .derived
        .iter()
        .zip([mapping])
        .for_each(|(derived, mapping)| drop(derived.mapping.set(mapping)));
}

pub(super) fn fail(table: &Table, cause: &Error) {
    if table.retained.lock().dropped {
        return;
    }
    if cause.code() == Code::Damaged {
        table.home.note_damage();
    }
    let is_own =
        cause.code() == Code::Failed && cause.message().starts_with(&format!("{} ", table.subject));
    let failure = if is_own { cause.clone() } else { table.failed(cause) };
    tracing::error!("{}", failure.message());
    table.fail(failure);
}

/// On the driver's thread. A view that cannot be taken up fails, and the others go on.
pub(super) fn restore(
    shared: &Shared,
    mut views: Vec<Arc<Table>>,
    mut restored: Restored,
) -> Vec<Running> {
    let mut depths = HashMap::default();
    views.sort_by_cached_key(|table| depth(shared, table, &mut depths));
    let mut saved: HashMap<_, _> = restored.views.drain(..).map(|view| (view.view, view)).collect();
    let take_up = |table: &Arc<Table>| {
        let running = take_up(shared, table, saved.remove(&table.id));
        let running = running.inspect_err(|error| fail(table, error));
        table.derived.iter().for_each(|derived| _ = derived.awaits_plan.send_replace(false));
        running.ok()?
    };
    views.iter().filter_map(take_up).collect()
}

fn take_up(
    shared: &Shared,
    table: &Arc<Table>,
    saved: Option<SavedView>,
) -> Result<Option<Running>> {
    if let Some(SavedView { state: Err(failure), .. }) = saved {
        return Err(failure);
    }
    let how = &table.derived.as_ref().expect("it is a view").how;
    let find = |source: &Subject| shared.catalog.beside(table, source);
    let (planned, mut read) =
        plan(shared, &find, how.sql.as_deref().unwrap_or_default(), Some(table))?;
    let same = planned.schema == table.definition().schema
        && matches!(planned.work, Work::Map(_)) == how.mapped;
    ensure!(same, Schema, "this version plans it otherwise; drop it and create it again");
    match planned.work {
        Work::Map(map) => {
            attach(table, read.swap_remove(0), map);
            Ok(None)
        }
        Work::Machine(_, machine) => Running::start(shared, table, machine, read, saved).map(Some),
    }
}

//! Moves a table's oldest rows into Parquet files.
//!
//! A file gets its name, which says what it holds, only once it is synced and has been read back
//! and compared with the table. So a run that follows a crash writes just what is missing.

use std::fs::{self, File, TryLockError};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use tabletide_files::{Export, Format, Import, Input, InputFormat, ReadOptions};
use tabletide_model::convert::to_type;
use tabletide_model::{
    ColumnType, Error, Offset, Result, Schema, Start, Stop, TableInfo, Time, ensure, error,
};

use crate::interrupt::{self, SLICE};
use crate::{Client, SubscribeOptions, Subscription};

/// Rows in one file, which is the most that a crash makes a run write again.
const FILE_ROWS: u64 = 1 << 25;

/// The optional arguments of [`Client::archive`].
#[derive(Clone, Debug, Default)]
pub struct ArchiveOptions {
    /// Stops at the first row of this time or later. Without it, at the table's end.
    pub until: Option<Time>,
    /// Whether to trim the archived rows.
    pub trim: bool,
    /// Whether the trim may pass a saved position.
    pub force: bool,
}

/// What [`Client::archive`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Archived {
    /// The retained rows that the folder is now known to hold.
    pub offsets: Range<Offset>,
    /// The files that this run wrote.
    pub files: Vec<PathBuf>,
}

struct Archive<'a> {
    client: &'a Client,
    table: TableInfo,
    folder: &'a Path,
    /// How the names of this table's files begin.
    prefix: String,
}

fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| error!(Io, "{}: {error}", path.display())
}

impl Client {
    /// Writes a table's rows to Parquet files in a folder of this machine, with an `_offset` column.
    /// It trims them, if asked to, only once they are synced and verified. It is safe to run again.
    pub fn archive(
        &self,
        table: &str,
        folder: impl AsRef<Path>,
        options: ArchiveOptions,
    ) -> Result<Archived> {
        let (folder, found) = (folder.as_ref(), self.table(table)?);
        found.check_history("archived")?;
        fs::create_dir_all(folder).map_err(failed(folder))?;
        let lock = File::open(folder).map_err(failed(folder))?;
        while let Err(refusal) = lock.try_lock() {
            match refusal {
                TryLockError::WouldBlock => interrupt::sleep(SLICE)?,
                TryLockError::Error(error) => return Err(failed(folder)(error)),
            }
        }
        // Only now, since the run that had the lock may have written later rows, or trimmed.
        let table = self.table(table)?;
        let name = found.subject.as_str()[1..].chars().take(100);
        let name: String = name.map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
        let prefix = format!("{name}-{:016x}-", table.identity.0);
        let archive = Archive { client: self, table, folder, prefix };

        let offsets = archive.table.offsets.start..archive.end(options.until)?;
        let (held, mut files, mut next) = (archive.held()?, Vec::new(), offsets.start);
        while next < offsets.end {
            if let Some(file) = held.iter().find(|file| file.contains(&next)) {
                archive.verify(&archive.path(file), next..file.end)?;
                next = file.end;
            } else {
                let starts = held.iter().map(|file| file.start).filter(|&start| start > next);
                let end = starts.fold(offsets.end.min(next + FILE_ROWS), Offset::min);
                files.push(archive.write(std::mem::replace(&mut next, end)..end)?);
            }
        }
        // The folder itself may be new, and so may those above it.
        for folder in fs::canonicalize(folder).map_err(failed(folder))?.ancestors() {
            File::open(folder)
                .map_or(Ok(()), |folder| folder.sync_all())
                .map_err(failed(folder))?;
        }
        if options.trim {
            let TableInfo { subject, identity, .. } = &archive.table;
            self.trim_same(subject.as_str(), *identity, offsets.end, options.force)?;
        }
        Ok(Archived { offsets, files })
    }
}

impl Archive<'_> {
    fn path(&self, offsets: &Range<Offset>) -> PathBuf {
        self.folder.join(format!(
            "{}{:020}-{:020}.parquet",
            self.prefix,
            offsets.start,
            offsets.end - 1
        ))
    }

    /// The offsets of each file that earlier runs finished.
    fn held(&self) -> Result<Vec<Range<Offset>>> {
        let offsets = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let (first, last) =
                name.strip_prefix(&self.prefix)?.strip_suffix(".parquet")?.split_once('-')?;
            Some(first.parse().ok()?..last.parse::<Offset>().ok()?.checked_add(1)?)
        };
        let entries = fs::read_dir(self.folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        Ok(entries.map_err(failed(self.folder))?.into_iter().filter_map(offsets).collect())
    }

    /// A trim takes every row before some offset, so an early row after a late one has to wait.
    fn end(&self, until: Option<Time>) -> Result<Offset> {
        let offsets = self.table.offsets.clone();
        let Some(until) = until else { return Ok(offsets.end) };
        let mut late = self.read(offsets.clone(), SubscribeOptions::default().since(until))?;
        Ok(late.next_before_stop()?.map_or(offsets.end, |late| late.offsets.get(0)))
    }

    fn read(&self, offsets: Range<Offset>, options: SubscribeOptions) -> Result<Subscription> {
        let options = options.start(Start::At(offsets.start)).stop(Stop::At(offsets.end));
        let subject = &self.table.subject;
        let rows = Subscription::open(self.client, subject.clone(), options)?;
        ensure!(rows.identity() == self.table.identity, TableChanged, "{subject} was made again");
        Ok(rows)
    }

    fn write(&self, offsets: Range<Offset>) -> Result<PathBuf> {
        // Readers of a folder of Parquet pass over names that begin with a dot.
        let (path, unfinished) =
            (self.path(&offsets), self.folder.join(format!(".{}tmp", self.prefix)));
        let failed = failed(&unfinished);
        let mut rows = self.read(offsets.clone(), SubscribeOptions::default())?;
        let (schema, file) =
            (rows.schema().with_offsets()?, File::create(&unfinished).map_err(&failed)?);
        let out = Box::new(file.try_clone().map_err(&failed)?);
        let mut export = Export::new(out, &schema, Format::Parquet, false)?;
        while let Some(delivery) = rows.next_before_stop()? {
            export.write(&delivery.with_offsets(&schema)?).map_err(&failed)?;
        }
        export.finish().and_then(|()| file.sync_all()).map_err(&failed)?;
        self.verify(&unfinished, offsets)?;
        fs::rename(&unfinished, &path).map_err(&failed).map(|()| path)
    }

    /// Checks that the file ends with exactly the table's rows at `offsets`.
    fn verify(&self, path: &Path, offsets: Range<Offset>) -> Result<()> {
        let differs = |why: &str| {
            error!(
                Damaged,
                "{} does not hold the table's rows ({why}); move it away, and archive again",
                path.display()
            )
        };
        if offsets.end > self.table.offsets.end {
            return Err(differs("it goes past the table's end"));
        }
        let options = ReadOptions { format: Some(InputFormat::Parquet), ..ReadOptions::default() };
        let file = Import::open(Input::Path(path.into()), None, &options, |_, _| {});
        let file = file.map_err(|error| differs(error.message()))?;
        let mut rows = self.read(offsets.clone(), SubscribeOptions::default())?;
        let schema = rows.schema().with_offsets()?;
        let (mut wanted, mut matched) = (RecordBatch::new_empty(schema.arrow().clone()), 0);
        for batch in file {
            let mut found = from_offset(batch.map_err(|e| differs(e.message()))?, offsets.start);
            while found.num_rows() > 0 {
                if wanted.num_rows() == 0 {
                    wanted = rows
                        .next_before_stop()?
                        .ok_or_else(|| differs("it has more"))?
                        .with_offsets(&schema)?;
                }
                let count = found.num_rows().min(wanted.num_rows());
                if !same(&schema, &take(&mut wanted, count), &take(&mut found, count))? {
                    return Err(differs("some values differ"));
                }
                matched += count as u64;
            }
        }
        if matched == offsets.end - offsets.start { Ok(()) } else { Err(differs("it has fewer")) }
    }
}

/// Without the rows that the table no longer has.
fn from_offset(mut batch: RecordBatch, start: Offset) -> RecordBatch {
    let offsets = batch.column(0).as_primitive_opt::<UInt64Type>();
    let earlier =
        offsets.map_or(0, |offsets| offsets.values().partition_point(|&offset| offset < start));
    take(&mut batch, earlier);
    batch
}

fn take(batch: &mut RecordBatch, rows: usize) -> RecordBatch {
    let first = batch.slice(0, rows);
    *batch = batch.slice(rows, batch.num_rows() - rows);
    first
}

/// A column that was added after the file was written is null in all its rows.
fn same(schema: &Schema, wanted: &RecordBatch, found: &RecordBatch) -> Result<bool> {
    for (column, wanted) in schema.columns().iter().zip(wanted.columns()) {
        let plain = match &column.column_type {
            ColumnType::Symbol => &ColumnType::String,
            other => other,
        };
        let same = match found.column_by_name(&column.name) {
            Some(found) => to_type(found, plain, None).ok() == Some(to_type(wanted, plain, None)?),
            None => wanted.null_count() == wanted.len(),
        };
        if !same {
            return Ok(false);
        }
    }
    Ok(true)
}

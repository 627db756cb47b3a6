//! Rows on their way to standard output.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::RecordBatch;
use clap::Args;
use parking_lot::Mutex;
use tabletide_client::Schema;
use tabletide_files::{Export, Format};

#[derive(Args, Clone, Copy, Default)]
#[command(next_help_heading = "Output")]
pub(crate) struct OutputOptions {
    /// By default, table on a terminal and csv elsewhere
    #[arg(long, value_enum)]
    pub(crate) format: Option<Format>,
    /// Stop after this many rows
    #[arg(long, value_name = "N")]
    pub(crate) limit: Option<u64>,
    /// Give each row's offset, in a column named _offset; or, if rows are replaced, its _id
    #[arg(long)]
    pub(crate) with_offsets: bool,
}

impl OutputOptions {
    pub(crate) fn format(&self) -> Format {
        self.format.unwrap_or(if io::stdout().is_terminal() { Format::Table } else { Format::Csv })
    }
}

/// Where rows are written.
pub(crate) enum Sink {
    Stdout,
    /// To be shown later, on what may be a terminal.
    Text(Text),
}

#[derive(Clone, Default)]
pub(crate) struct Text(Arc<Mutex<Vec<u8>>>);

impl Text {
    pub(crate) fn take(&self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut *self.0.lock())).into()
    }
}

impl Write for Text {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Sink {
    /// A way to write to it, and whether it is a terminal.
    pub(crate) fn open(&self) -> Result<(Box<dyn Write + Send>, bool)> {
        if let Self::Text(text) = self {
            return Ok((Box::new(text.clone()), true));
        }
        // Rust's own handle would look for the end of every line.
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let terminal = stdout.is_terminal();
        Ok((Box::new(stdout), terminal))
    }

    pub(crate) fn export(&self, schema: &Schema, format: Format) -> Result<Export> {
        let (out, terminal) = self.open()?;
        Ok(Export::new(out, schema, format, terminal)?)
    }
}

/// Rows that all have the same columns.
pub(crate) struct Output {
    export: Export,
    /// How many more rows the limit allows.
    pub(crate) left: u64,
}

impl Output {
    pub(crate) fn open(schema: &Schema, options: &OutputOptions) -> Result<Self> {
        let export = Sink::Stdout.export(schema, options.format())?;
        Ok(Self { export, left: options.limit.unwrap_or(u64::MAX) })
    }

    /// Writes as many of the rows as the limit allows.
    pub(crate) fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let count = self.left.min(rows.num_rows() as u64);
        self.export.write(&rows.slice(0, count as usize))?;
        self.left -= count;
        Ok(())
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        Ok(self.export.flush()?)
    }

    pub(crate) fn finish(self) -> Result<()> {
        Ok(self.export.finish()?)
    }
}

/// Whether whoever read standard output has gone, which a quiet table would never show by a write.
pub(crate) fn reader_has_gone() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let stdout = io::stdout();
    let mut fds = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut fds, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

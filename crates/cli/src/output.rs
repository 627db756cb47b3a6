//! Rows on their way to standard output.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

use anyhow::Result;
use arrow_array::RecordBatch;
use clap::Args;
use tabletide_client::{Delivery, Schema};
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
    /// Give each row's offset, in a first column named _offset
    #[arg(long)]
    pub(crate) with_offsets: bool,
}

impl OutputOptions {
    pub(crate) fn format(&self) -> Format {
        self.format.unwrap_or(if io::stdout().is_terminal() { Format::Table } else { Format::Csv })
    }
}

pub(crate) struct Output {
    export: Export,
    /// The columns written, if offsets are among them.
    with_offsets: Option<Schema>,
    /// How many more rows the limit allows.
    pub(crate) left: u64,
}

impl Output {
    pub(crate) fn open(schema: &Schema, options: &OutputOptions) -> Result<Self> {
        let with_offsets = options.with_offsets.then(|| schema.with_offsets()).transpose()?;
        // Rust's own handle would look for the end of every line.
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let (schema, terminal) = (with_offsets.as_ref().unwrap_or(schema), stdout.is_terminal());
        let export = Export::new(Box::new(stdout), schema, options.format(), terminal)?;
        Ok(Self { export, with_offsets, left: options.limit.unwrap_or(u64::MAX) })
    }

    /// Writes as many of the rows as the limit allows, and returns how many that was.
    pub(crate) fn write(&mut self, rows: &RecordBatch) -> Result<usize> {
        let count = self.left.min(rows.num_rows() as u64);
        self.export.write(&rows.slice(0, count as usize))?;
        self.left -= count;
        Ok(count as usize)
    }

    /// As [`write`](Self::write), with offsets if they were asked for.
    pub(crate) fn deliver(&mut self, delivery: &Delivery) -> Result<usize> {
        match &self.with_offsets {
            Some(schema) => self.write(&delivery.with_offsets(schema)?),
            None => self.write(&delivery.data),
        }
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

//! Where the rows of a `publish` or a `send` come from.

use std::io::Cursor;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tabletide_client::Schema;
use tabletide_files::{Import, Input, ReadOptions};

use crate::say;

#[derive(Args)]
pub(crate) struct Source {
    /// CSV, TSV, JSON Lines, Parquet or Arrow; - or nothing for standard input; or a row itself, as
    /// in '{"qty": 1}'
    file: Option<PathBuf>,
    #[command(flatten, next_help_heading = "The file")]
    pub(crate) read: ReadOptions,
}

impl Source {
    pub(crate) fn is_stdin(&self) -> bool {
        self.file.as_ref().is_none_or(|path| path.as_os_str() == "-")
    }

    /// Checks it against a table's columns, or finds its own.
    pub(crate) fn open(&self, table: Option<&Schema>) -> Result<Import> {
        let (input, name) = match self.file.clone().filter(|_| !self.is_stdin()) {
            None => (Input::Stdin, "standard input".into()),
            Some(row) if row.as_os_str().as_encoded_bytes().starts_with(b"{") && !row.exists() => {
                let bytes = row.into_os_string().into_encoded_bytes();
                (Input::Reader(Box::new(Cursor::new(bytes))), "the row".into())
            }
            Some(path) => (Input::Path(path.clone()), path.display().to_string()),
        };
        let bar = bar("reading {wide_bar} {bytes}/{total_bytes}");
        let progress = move |done, total: Option<u64>| {
            bar.set_length(total.unwrap_or(done));
            bar.set_position(done);
        };
        let import = Import::open(input, table, &self.read, progress).context(name)?;
        import.notes().iter().for_each(|note| say!("{note}"));
        Ok(import)
    }
}

/// It is drawn only on a terminal.
pub(crate) fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is fixed");
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}

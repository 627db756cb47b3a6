//! What the start of a text file tells: its syntax, its columns and where its rows begin.

use tabletide_model::{Result, Schema, ensure, error};

use super::cells::Grid;
use super::chunks::{Chunks, Rows};
use super::header::Search;
use super::json;
use crate::read::{InputFormat, ReadOptions, check_names};

/// Cells in a chunk of JSON Lines, where keys that a row leaves out take no text.
const JSON_CELLS: usize = 1 << 19;

#[derive(Clone)]
pub(super) struct Layout {
    /// The separator, unless it is JSON Lines.
    pub(super) separator: Option<u8>,
    pub(super) names: Vec<String>,
    pub(super) data_line: u64,
    pub(super) notes: Vec<String>,
}

impl Layout {
    /// Leaves `chunks` at the first row.
    pub(super) fn find(
        chunks: &mut Chunks,
        format: Option<InputFormat>,
        table: Option<&Schema>,
        options: &ReadOptions,
    ) -> Result<Self> {
        let tab = (format == Some(InputFormat::Tsv)).then_some(b'\t');
        let separator = options.separator_byte()?.or(tab);
        chunks.skip_to(options.skip_lines.unwrap_or(0).saturating_add(1))?;
        let search = Search { separator, table, options, line: chunks.line };
        loop {
            let (head, is_all) = chunks.peek()?;
            let head = String::from_utf8_lossy(head);
            if let Some(layout) = Self::of(&head, is_all, format, &search)? {
                chunks.skip_to(layout.data_line)?;
                return Ok(layout);
            }
        }
    }

    fn of(
        head: &str,
        is_all: bool,
        format: Option<InputFormat>,
        search: &Search,
    ) -> Result<Option<Self>> {
        let start = head.trim_ascii_start();
        let is_json = match format {
            None => {
                start.starts_with('{')
                    || start.starts_with('[') && start[1..].trim_ascii_start().starts_with('{')
            }
            Some(format) => format == InputFormat::Jsonl,
        };
        // With no header to miss, no text is simply no rows.
        let is_empty = start.is_empty() && is_all && search.table.is_some();
        if is_json || is_empty && (search.options.no_header || format.is_none()) {
            let names = json_names(head, search.table);
            return Ok(Some(Self {
                separator: None,
                names,
                data_line: search.line,
                notes: vec![],
            }));
        }
        let Some(header) = search.find(head, is_all)? else { return Ok(None) };
        let line = header.data_line - 1;
        ensure!(
            !header.names.iter().any(|name| name.contains(['\u{fffd}', '\0'])),
            Invalid,
            "line {line}: {NOT_UTF8}"
        );
        let checked = match search.table {
            Some(table) => check_names(header.names.iter().map(String::as_str), table),
            None => check_new_names(&header.names, search.options),
        };
        checked.map_err(|error| error.within(format_args!("line {line}")))?;
        let notes = Vec::from_iter(header.below_title.map(|line| {
            format!(
                "took line {line} as the header and skipped the title above it; see --skip-lines"
            )
        }));
        let (separator, names) = (Some(header.separator), header.names);
        Ok(Some(Self { separator, names, data_line: header.data_line, notes }))
    }

    pub(super) fn rows(&self) -> Rows {
        match self.separator {
            Some(separator) => Rows::Quoted(separator),
            None => Rows::Lines(JSON_CELLS / self.names.len().max(1)),
        }
    }
}

pub(super) const NOT_UTF8: &str =
    "the text is not UTF-8; name its encoding, as in --encoding windows-1252";

fn check_new_names(names: &[String], options: &ReadOptions) -> Result<()> {
    use tabletide_model::{Column, ColumnType};
    let columns = names.iter().map(|name| Column::new(name, ColumnType::String));
    options.new_schema(columns.collect()).map(drop)
}

/// The table's columns, or the keys of the first rows. Later rows may add more.
fn json_names(head: &str, table: Option<&Schema>) -> Vec<String> {
    if let Some(table) = table {
        return table.columns().iter().map(|column| column.name.clone()).collect();
    }
    let sample = head.match_indices('\n').nth(1000).map_or(head, |(end, _)| &head[..end]);
    // A bad row is reported when the rows are read.
    let keys = json::split(sample, &[], &mut Grid::default()).unwrap_or_default();
    keys.into_iter().map(|(_, key)| key).collect()
}

/// The refusal of a JSON key that the table lacks.
pub(super) fn unknown_key(key: &str, table: &Schema) -> tabletide_model::Error {
    let key = crate::escape::quoted(key);
    error!(Schema, "column {key} is not in the table; the table's columns are: {table}")
}

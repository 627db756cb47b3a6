//! A text file, checked to its end. It is read again whenever a late row rules out the reading
//! that earlier rows were given; a column has few readings, so that ends soon.

use arrow_array::cast::AsArray;
use tabletide_model::{Column, ColumnType, Result, Schema, ensure, error};

use super::cells::Grid;
use super::chunks::Chunks;
use super::findings::{Findings, settle};
use super::layout::Layout;
use super::pass::Pass;
use super::plan::Plan;
use crate::read::source::{Progress, Region};
use crate::read::{Arrays, Import, InputFormat, ReadOptions};

/// Values looked at to choose between `symbol` and `string`. Either holds any text.
const SYMBOL_SAMPLE: usize = 1 << 15;
const SYMBOL_BYTES: usize = 64;

pub(in crate::read) fn check(
    file: Region,
    format: Option<InputFormat>,
    table: Option<&Schema>,
    options: &ReadOptions,
    progress: Progress,
) -> Result<Import> {
    let mut chunks = Chunks::new(Box::new(file.clone()), options.encoding.as_deref(), false)?;
    let mut plan = Plan::new(Layout::find(&mut chunks, format, table, options)?, table, options);
    let (total, mut findings) = (file.len(), Vec::new());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = cores.min(1 + (total >> 20) as usize);
    loop {
        findings.resize_with(plan.readings.len(), Findings::default);
        let mut report = |done: u64| progress(done.min(total), Some(total));
        let mut pass = Pass::run(&plan, chunks, findings, threads, &mut report)?;
        if !revise(&mut plan, &mut pass)? {
            progress(total, Some(total));
            return import(plan, pass, &file);
        }
        (chunks, findings) = (from_line(&file, &plan, plan.layout.data_line)?, pass.findings);
    }
}

fn from_line(file: &Region, plan: &Plan, line: u64) -> Result<Chunks> {
    let mut chunks = Chunks::new(Box::new(file.clone()), plan.options.encoding.as_deref(), false)?;
    chunks.skip_to(line)?;
    Ok(chunks)
}

/// Whether the pass calls for another.
fn revise(plan: &mut Plan, pass: &mut Pass) -> Result<bool> {
    let mut keys = Vec::from_iter(std::mem::take(&mut pass.new_keys));
    if pass.is_mixed || !keys.is_empty() {
        keys.sort_by_key(|(_, first)| *first);
        plan.add_columns(keys.into_iter().map(|(key, _)| key).collect());
        return Ok(true);
    }
    let changes = settle(plan, &pass.findings).map_err(|fault| fault.error)?;
    for &(position, style) in &changes {
        plan.fix_style(position, style);
        pass.findings[position] = Findings::default();
    }
    Ok(!changes.is_empty())
}

fn import(plan: Plan, pass: Pass, file: &Region) -> Result<Import> {
    let mut notes = plan.layout.notes.clone();
    let schema = match &plan.table {
        Some(table) => table.clone(),
        None => infer(&plan, &pass, &mut notes)?,
    };
    let choices = pass.findings.iter().map(|found| found.choice).collect();
    let rest = match pass.kept.last_key_value().filter(|_| pass.kept.len() < pass.chunks) {
        Some((_, &(_, line))) => Some(read_again(from_line(file, &plan, line)?, plan, choices)),
        None => None,
    };
    let parts = pass.kept.into_values().map(|kept| Ok(kept.0)).chain(rest.into_iter().flatten());
    Ok(Import::new(schema, Some(pass.rows), notes, Box::new(parts)))
}

/// The rows that were checked but not kept.
fn read_again(
    mut chunks: Chunks,
    plan: Plan,
    choices: Vec<usize>,
) -> impl Iterator<Item = Result<Arrays>> {
    let (mut grid, rows) = (Grid::default(), plan.layout.rows());
    std::iter::from_fn(move || chunks.next(rows).transpose()).map(move |chunk| {
        let converted = plan.convert(&chunk?, &choices, &mut grid).map_err(|fault| fault.error)?;
        let is_same =
            converted.findings.iter().map(|found| found.choice).eq(choices.iter().copied());
        ensure!(is_same, Io, "the file changed while it was being read");
        Ok(converted.arrays)
    })
}

fn infer(plan: &Plan, pass: &Pass, notes: &mut Vec<String>) -> Result<Schema> {
    let names = &plan.layout.names;
    ensure!(
        !names.is_empty() && (pass.rows > 0 || names.iter().all(|n| plan.given_type(n).is_some())),
        Invalid,
        "the file has no values to take the columns' types from; create the table first"
    );
    let is_time = |column: &Column| {
        matches!(column.column_type, ColumnType::Date | ColumnType::Timestamp(..))
    };
    ensure!(
        plan.options.epoch.is_none() || plan.options.typed().iter().any(is_time),
        Invalid,
        "--epoch cannot tell which numbers are times; name their columns, as in --types \"ts timestamp\""
    );
    let mut columns = Vec::new();
    for (position, (name, found)) in names.iter().zip(&pass.findings).enumerate() {
        let mut column_type = plan.readings[position][found.choice].column_type.clone();
        if column_type == ColumnType::String && plan.given_type(name).is_none() {
            notes.extend(why_text(found)?);
            if repeats(pass.kept.values().map(|kept| &kept.0), position) {
                column_type = ColumnType::Symbol;
            }
        }
        columns.push(Column::new(name, column_type));
    }
    plan.options.new_schema(columns)
}

/// The cell that made text of a column that began as something else.
fn why_text(found: &Findings) -> Result<Option<String>> {
    let Some(fault) = found.furthest_failure() else { return Ok(None) };
    let message = fault.error.message();
    // Such a cell is a time, and only its zone is in question.
    if fault.is_of_clocks() || found.has_fitted && message.ends_with("(--zone)") {
        return Err(error!(Value, "{message}; or keep the column as text with --types"));
    }
    Ok(found.has_fitted.then(|| format!("{message}; so the column is text")))
}

fn repeats<'a>(chunks: impl Iterator<Item = &'a Arrays>, position: usize) -> bool {
    let values = chunks.flat_map(|arrays| arrays[position].as_string::<i32>()).take(SYMBOL_SAMPLE);
    let values: Vec<_> = values.flatten().collect();
    let distinct: foldhash::HashSet<_> = values.iter().collect();
    let bytes: usize = distinct.iter().map(|value| value.len()).sum();
    !values.is_empty()
        && distinct.len() * 2 <= values.len()
        && bytes <= distinct.len() * SYMBOL_BYTES
}

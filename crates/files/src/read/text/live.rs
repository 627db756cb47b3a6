//! A pipe into a table, read as its lines arrive.

use tabletide_model::{Error, Result, Schema};

use super::cells::Grid;
use super::chunks::{Chunk, Chunks};
use super::findings::{Fault, Findings, settle};
use super::layout::Layout;
use super::plan::Plan;
use crate::read::source::Bytes;
use crate::read::{Arrays, Import, InputFormat, ReadOptions};

struct Live {
    chunks: Chunks,
    plan: Plan,
    grid: Grid,
    /// The columns whose style a cell has proved.
    proved: Vec<bool>,
    /// The error to give after the rows before it.
    error: Option<Error>,
}

pub(in crate::read) fn live(
    pipe: Bytes,
    format: Option<InputFormat>,
    table: &Schema,
    options: &ReadOptions,
) -> Result<Import> {
    let mut chunks = Chunks::new(pipe, options.encoding.as_deref(), true)?;
    let layout = Layout::find(&mut chunks, format, Some(table), options)?;
    let (notes, proved) = (layout.notes.clone(), vec![false; layout.names.len()]);
    let plan = Plan::new(layout, Some(table), options);
    let live = Live { chunks, plan, grid: Grid::default(), proved, error: None };
    Ok(Import::new(table.clone(), None, notes, Box::new(live)))
}

impl Live {
    fn convert(&mut self, chunk: &Chunk) -> Result<Arrays, Fault> {
        let choices = vec![0; self.proved.len()];
        loop {
            let mut converted = self.plan.convert(chunk, &choices, &mut self.grid)?;
            for (found, proved) in converted.findings.iter_mut().zip(&self.proved) {
                found.is_proved |= proved;
            }
            let changes = settle(&self.plan, &converted.findings)?;
            if changes.is_empty() {
                self.commit(&converted.findings);
                return Ok(converted.arrays);
            }
            changes.into_iter().for_each(|(position, style)| self.plan.fix_style(position, style));
        }
    }

    /// Rows that are given out cannot be read again, so their styles hold from here on.
    fn commit(&mut self, findings: &[Findings]) {
        for (position, found) in findings.iter().enumerate() {
            let reading = &self.plan.readings[position][found.choice];
            let relied_on = found.is_proved || found.doubt.is_some() || found.point_doubt.is_some();
            self.proved[position] = found.is_proved;
            if let Some(style) = reading.style.filter(|_| relied_on && !reading.is_settled) {
                self.plan.fix_style(position, style);
            }
        }
    }
}

impl Iterator for Live {
    type Item = Result<Arrays>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(error) = self.error.take() {
            return Some(Err(error));
        }
        let mut chunk = match self.chunks.next(self.plan.layout.rows()).transpose()? {
            Ok(chunk) => chunk,
            Err(error) => return Some(Err(error)),
        };
        // The rows above a bad one are given out, however the pipe happened to cut them.
        loop {
            match self.convert(&chunk) {
                Ok(arrays) => return Some(Ok(arrays)),
                Err(fault) => {
                    chunk.bytes.truncate(fault.at);
                    self.error = Some(fault.error);
                }
            }
        }
    }
}

//! CSV, TSV and JSON Lines. Text is cut into chunks of rows, chunks into cells, and each column's
//! cells are tried in a short list of readings. The first that fits the whole file is its type.

mod cells;
mod chunks;
mod column;
mod csv;
mod dates;
mod findings;
mod header;
mod json;
mod layout;
mod live;
mod numbers;
mod pass;
mod plan;
mod reading;
mod whole;

pub(super) use live::live;
pub(super) use whole::check;

//! DolphinDB's values. Their elements are held as the Arrow arrays that a table would store.

mod convert;
mod object;
mod show;
mod table;
mod ticks;
mod types;
mod vector;

pub(crate) use object::{Object, Tuple};
pub(crate) use table::{Stream, Table};
pub(crate) use types::{Base, DAY, Type};
pub(crate) use vector::Vector;

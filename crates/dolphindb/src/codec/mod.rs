//! DolphinDB's protocol. An object has no length before it, so it is read as its bytes arrive.

mod cells;
mod compressed;
mod fixed;
mod input;
mod output;
mod read;
mod request;
mod write;

pub(crate) use cells::Cells;
pub(crate) use input::{Input, Source};
pub(crate) use output::{Output, Sink};
pub(crate) use read::Reader;
pub(crate) use request::{Command, Flags, Request};
pub(crate) use write::{write_object, write_tuple_head};

/// The second byte of an object.
mod form {
    pub(super) const SCALAR: u8 = 0;
    pub(super) const VECTOR: u8 = 1;
    pub(super) const PAIR: u8 = 2;
    pub(super) const MATRIX: u8 = 3;
    pub(super) const SET: u8 = 4;
    pub(super) const DICTIONARY: u8 = 5;
    pub(super) const TABLE: u8 = 6;
}

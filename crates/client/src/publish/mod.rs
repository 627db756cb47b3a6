//! Publishing: one batch at a time, or through a pipelined writer.

mod connection;
mod pipeline;
mod stream;
mod writer;

pub(crate) use connection::Connection;
pub use writer::{Writer, WriterOptions, Written};

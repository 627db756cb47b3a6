//! The native part of Tabletide's Python package: the Rust client, call for call.
//!
//! The classes that users see are in `python/tabletide`, and `_native.pyi` there describes these.

mod arrow;
mod callback;
mod client;
mod delivery;
mod direct;
mod error;
mod graph;
mod held;
mod options;
mod query;
mod reader;
mod row;
mod send_row;
mod sender;
mod subscription;
mod wait;
mod write_row;
mod writer;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the `tabletide` command, and returns whether it succeeded.
#[pyfunction]
fn run_command(py: Python, arguments: Vec<OsString>) -> bool {
    let code = py.detach(|| tabletide::run(arguments));
    // Only a Rust `main` does this by itself.
    let _ = std::io::stdout().flush();
    code == ExitCode::SUCCESS
}

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        arrow::{Batch, Columns},
        client::{Client, Server},
        delivery::Delivery,
        graph::{Graph, Hold, Listener, Publisher, Shared, Source, Table, Update},
        held::note_fork,
        query::Query,
        reader::{Receiver, Replay},
        run_command,
        sender::Sender,
        subscription::Subscription,
        writer::Writer,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const DEFAULT_ADDRESS: &str = tabletide::DEFAULT_ADDRESS;

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        super::direct::define::<Writer>(module.py())?;
        super::direct::define::<Sender>(module.py())
    }
}

//! `tabletide serve`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag::register_conditional_default;
use signal_hook::iterator::Signals;
use tabletide_server::{Listener, Server};

use crate::settings::Settings;
use crate::{Connection, logs, shell};

#[derive(Args)]
pub(crate) struct Serve {
    /// A TOML file of settings, whose keys are these flags with _ for -. A flag wins over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    /// Start even though damage has taken records of which nothing is known. Their offsets may be
    /// given out again, so saved positions must be reset
    #[arg(long)]
    accept_loss: bool,
}

impl Serve {
    pub(crate) fn run(self, connection: &Connection) -> Result<()> {
        let mut settings = self.settings.over(self.config.as_deref())?;
        logs::start(
            settings.log_format.unwrap_or_default(),
            settings.log_level.unwrap_or_default(),
        );
        prepare_process();
        #[cfg(target_os = "linux")]
        forgo_huge_pages();
        let mut signals = Signals::new([SIGINT, SIGTERM])?;
        let (command, patience) = (settings.command.take(), settings.drain_timeout());
        let (listen, socket) = (settings.listen(), settings.socket.take());
        let access = settings.access()?;
        let (users, tls) = (access.users.is_some(), access.tls.is_some());
        // Clients that come during recovery wait in the port's queue.
        let listener = Listener::bind_for(&listen, &access)?;
        let mut config = settings.config(access)?;
        config.engine.log.accept_loss = self.accept_loss;
        let server = Server::open(config)?;
        if let Some(file) = &command {
            shell::run_at_start(&server, connection, file)?;
        }
        socket.iter().try_for_each(|path| server.listen_unix(path))?;
        let address = server.serve(listener)?;
        tracing::info!(%address, users, tls, version = env!("CARGO_PKG_VERSION"), "serving");
        // Whoever started the server need not be listening to it.
        let _ = writeln!(io::stdout(), "listening on {address}");
        signals.forever().next();
        for signal in [SIGINT, SIGTERM] {
            register_conditional_default(signal, Arc::new(AtomicBool::new(true)))?;
        }
        tracing::info!("stopping; another signal ends it at once");
        if !server.drain(patience) {
            tracing::warn!("cutting off the clients that were not done within {patience:?}");
        }
        drop(server);
        tracing::info!("stopped");
        Ok(())
    }
}

/// What a process that is a server needs, and a library should not do to its host.
pub(crate) fn prepare_process() {
    logs::start(logs::Format::default(), logs::Level::default());
    // Each subscription and writer has a socket.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    // Without these threads it would go on refusing writes; a restart recovers from the log.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        if matches!(std::thread::current().name(), Some("committer" | "janitor")) {
            std::process::abort();
        }
    }));
}

/// A huge page stays resident while any byte of it is in use, so with them a server's memory creeps
/// up to many times what it holds. Whoever sets the allocator's own variable has chosen otherwise.
#[cfg(target_os = "linux")]
fn forgo_huge_pages() {
    if std::env::var_os("MIMALLOC_ALLOW_THP").is_none() {
        mimalloc::option_set(mimalloc::sys::mi_option_allow_thp, 0);
        // The allocator has already asked for them in its first gigabyte.
        let _ = rustix::thread::disable_transparent_huge_pages(true);
    }
}

//! The native door over Unix sockets: a file for programs on this host, and pairs within this one.

use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::{fs, io};

use socket2::SockRef;
use tabletide_client::{Dialled, Transport};
use tabletide_model::{Result, ensure, error};
use tabletide_wire::UNIX_BUFFER_BYTES;
use tokio::net::UnixListener;
use tokio::runtime::Handle;

use crate::Plain;
use crate::access::{Caller, Standing};
use crate::door;
use crate::server::{Shared, accept};

fn widen(socket: &impl AsFd) {
    let _ = SockRef::from(socket).set_send_buffer_size(UNIX_BUFFER_BYTES);
}

/// Serves a socket file, in the current runtime. It replaces one that nothing listens on any more.
pub(crate) fn listen(shared: Arc<Shared>, path: &Path) -> Result<()> {
    let name = format!("unix:{}", path.display());
    ensure!(
        shared.access.plain != Plain::Nowhere,
        Denied,
        "{name} cannot have TLS, which is required"
    );
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    let is_refusal = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && UnixStream::connect(path).is_err_and(is_refusal) {
        let _ = fs::remove_file(path);
    }
    let listener =
        UnixListener::bind(path).map_err(|e| error!(Io, "cannot listen on {name}: {e}"))?;
    let caller = Caller { name, ..Caller::embedded(Standing::Stranger) };
    tokio::spawn(async move {
        while let Some((stream, _)) = accept(&shared, || listener.accept()).await {
            widen(&stream);
            tokio::spawn(door::serve(shared.clone(), stream, caller.clone()));
        }
    });
    Ok(())
}

/// Reaches the native door through a socket pair, so that embedded and remote clients behave alike.
pub(crate) struct InProcess(pub(crate) Handle, pub(crate) Weak<Shared>, pub(crate) Standing);

impl Transport for InProcess {
    fn dial(&self) -> Result<Dialled> {
        let shared =
            self.1.upgrade().ok_or_else(|| error!(Closed, "the embedded server has stopped"))?;
        let _entered = self.0.enter();
        let pair = UnixStream::pair().and_then(|(ours, theirs)| {
            ours.set_nonblocking(true)?;
            [&ours, &theirs].into_iter().for_each(widen);
            Ok((tokio::net::UnixStream::from_std(ours)?, theirs))
        });
        let (ours, theirs) =
            pair.map_err(|e| error!(Unavailable, "cannot make a socket pair: {e}"))?;
        self.0.spawn(door::serve(shared, ours, Caller::embedded(self.2.clone())));
        Ok(Dialled { socket: theirs.into(), host: None })
    }
}

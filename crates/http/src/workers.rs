//! Does work that blocks, on only some of the threads that subscribers also need.

use tabletide_model::{Result, error};
use tokio::sync::Semaphore;

pub(crate) struct Workers(Semaphore);

/// For rows that come in, for results that go out, and for the console: none waits for another.
pub(crate) static IMPORTS: Workers = Workers(Semaphore::const_new(2));
pub(crate) static EXPORTS: Workers = Workers(Semaphore::const_new(1));
pub(crate) static GLANCES: Workers = Workers(Semaphore::const_new(2));

impl Workers {
    pub(crate) async fn run<T: Send + 'static>(
        &'static self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.0.acquire().await;
        // The work keeps its turn even if the client has gone.
        let done = tokio::task::spawn_blocking(move || (work(), turn).0).await;
        done.unwrap_or_else(|failure| Err(error!(Io, "the server failed on a request: {failure}")))
    }
}

//! openraft's own tests of a log and a state machine, on a real engine and folder.

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tabletide_engine::{Config, Engine};
use tabletide_log::Folder;
use tempfile::TempDir;

use super::log_store::LogStore;
use super::machine::Machine;
use super::types::{Ballot, Types};

struct OnDisk;

type Held = (Engine, TempDir);

impl StoreBuilder<Types, LogStore, Machine, Held> for OnDisk {
    async fn build(&self) -> Result<(Held, LogStore, Machine), StorageError<Types>> {
        let folder = tempfile::tempdir().unwrap();
        let disk = std::sync::Arc::new(Folder::lock(folder.path()).unwrap());
        let engine = Engine::open(Config { disk: Some(disk), ..Config::default() }).unwrap();
        let replica = engine.replicas().open(2).unwrap();
        let (log, mark) =
            LogStore::open(replica.clone(), Ballot { id: 0, vote: None }).await.unwrap();
        Ok(((engine, folder), log, Machine::new(replica, mark)))
    }
}

#[tokio::test]
async fn the_store_passes_openrafts_suite() {
    Suite::test_all(OnDisk).await.unwrap();
}

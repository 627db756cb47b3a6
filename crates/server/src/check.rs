//! Verifies a data folder that no server is using.

use std::path::Path;
use std::sync::Arc;

use tabletide_engine::Checked;
use tabletide_log::Folder;
use tabletide_model::{Code, Result, ensure, error};

/// Reads every byte of each log in `folder`, and changes none. `progress` is told each file's size.
pub fn check(folder: &Path, progress: &mut dyn FnMut(u64)) -> Result<Vec<Checked>> {
    ensure!(folder.is_dir(), Invalid, "there is no such folder");
    let locked = Folder::lock(folder).map_err(|error| match error.code() {
        Code::FolderInUse => error!(
            FolderInUse,
            "a server is using it; stop that, or run `tabletide backup`, which checks its copy"
        ),
        _ => error,
    })?;
    Checked::all(Arc::new(locked), progress)
}

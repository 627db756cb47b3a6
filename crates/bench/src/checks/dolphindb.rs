//! The DolphinDB door.

use anyhow::Result;

use super::{Finding, Setup};

pub(super) fn raw(_: &Setup) -> Result<Option<Finding>> {
    Ok(None)
}

pub(super) fn cpu(_: &Setup) -> Result<Option<Finding>> {
    Ok(None)
}

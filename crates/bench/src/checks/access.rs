//! What TLS and idle subscribers cost.

use anyhow::Result;

use super::{Finding, Setup};

pub(super) fn tls(_: &Setup) -> Result<Option<Finding>> {
    Ok(None)
}

pub(super) fn idle_subscribers(_: &Setup) -> Result<Option<Finding>> {
    Ok(None)
}

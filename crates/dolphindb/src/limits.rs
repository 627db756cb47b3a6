//! The bounds on what one connection may ask for.

use std::time::Duration;

use tabletide_model::{Result, ensure};

/// Bytes in one value, or in all the objects of a request once they are unpacked.
pub(crate) const VALUE_BYTES: usize = 256 << 20;
/// What a value takes besides its elements.
pub(crate) const OBJECT_BYTES: usize = 256;
/// Bytes in a connection's variables and unfinished results.
pub(crate) const CONNECTION_BYTES: usize = 1 << 30;
/// Bytes in a request from someone who has yet to log in.
pub(crate) const STRANGER_BYTES: usize = 16 << 10;
/// Bytes in a script, and in what it prints.
pub(crate) const SCRIPT_BYTES: usize = 1 << 20;
/// Expressions, statements or objects within others.
pub(crate) const NESTING: usize = 64;
/// Turns of all the loops of one script.
pub(crate) const LOOP_STEPS: usize = 1_000_000;
pub(crate) const SCRIPT_TIME: Duration = Duration::from_secs(300);
/// Subscriptions to listening ports, which take no connection's place.
pub(crate) const PUSHES: usize = 4096;

/// To be called before so many things of this size are made.
pub(crate) fn check_size(count: usize, each: usize) -> Result<()> {
    let fits = count.saturating_mul(each) <= VALUE_BYTES;
    ensure!(fits, Limit, "a value may have at most {} MiB", VALUE_BYTES >> 20);
    Ok(())
}

pub(crate) fn check_nesting(depth: usize) -> Result<()> {
    ensure!(depth <= NESTING, Limit, "it is nested more than {NESTING} deep");
    Ok(())
}

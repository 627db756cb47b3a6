//! What a view may say in `WITH (…)`.

use std::time::Duration;

use tabletide_model::convert::parse_duration;
use tabletide_model::{Error, Result, error};

#[derive(Clone, Copy, Default)]
pub(super) struct Options {
    pub(super) grace: Option<Duration>,
    pub(super) horizon: Option<Duration>,
    pub(super) horizon_rows: Option<u64>,
}

impl Options {
    pub(super) fn new(given: &[(String, String)]) -> Result<Self> {
        let mut options = Self::default();
        for (name, value) in given {
            let span = || parse_duration(value).map(Some).map_err(|e: Error| e.within(name));
            match name.as_str() {
                "grace" => options.grace = span()?,
                "horizon" => options.horizon = span()?,
                "horizon_rows" => {
                    let refused = |_| error!(Sql, "horizon_rows must be a whole number");
                    options.horizon_rows = Some(value.parse().map_err(refused)?);
                }
                _ => {
                    let known = "grace, horizon and horizon_rows";
                    return Err(error!(Sql, "a view has no option {name:?}; it has {known}"));
                }
            }
        }
        Ok(options)
    }
}

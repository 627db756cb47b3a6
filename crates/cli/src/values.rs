//! Arguments that several commands share.

use anyhow::{Context, Result};
use clap::Args;
use tabletide_client::{Filter, Start, Time};
pub(crate) use tabletide_files::settings::{Settings, bytes, trimmed};
use tabletide_model::{Endpoint, NodeId};

/// A filter on the table's filter column.
#[derive(Args)]
#[group(multiple = false)]
pub(crate) struct Filters {
    /// Only rows whose filter column has one of these values
    #[arg(long, value_name = "VALUE,…", value_delimiter = ',', value_parser = trimmed, allow_hyphen_values = true)]
    filter: Vec<String>,
    /// As --filter, for a value exactly as given, commas and all; it can be repeated
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    filter_value: Vec<String>,
    /// Only rows whose filter column is FROM or more, and less than TO
    #[arg(long, value_name = "FROM,TO", value_parser = range, allow_hyphen_values = true)]
    filter_range: Option<Filter>,
    /// Only rows whose filter column is in bucket I of N, counting from 0; I..J/N is I up to J-1
    #[arg(long, value_name = "I/N", value_parser = hash)]
    filter_hash: Option<Filter>,
}

impl Filters {
    pub(crate) fn into_filter(self) -> Option<Filter> {
        let values = [self.filter, self.filter_value].concat();
        let values = (!values.is_empty()).then_some(Filter::Values(values));
        values.or(self.filter_range).or(self.filter_hash)
    }
}

/// A stretch of time, by the table's time column or else by commit time.
#[derive(Args)]
pub(crate) struct Period {
    /// Only rows of this time or later, such as 2027-01-31T09:30:00Z. Leave out the zone if the
    /// table's time column has none
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub(crate) since: Option<Time>,
    /// Only rows earlier than this
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub(crate) until: Option<Time>,
}

pub(crate) fn time(text: &str) -> Result<Time> {
    Ok(text.trim().into())
}

fn range(text: &str) -> Result<Filter> {
    let (from, to) = text.split_once(',').context("give two values, as in 10,20")?;
    Ok(Filter::range(from.trim(), to.trim()))
}

fn hash(text: &str) -> Result<Filter> {
    let (buckets, of) =
        text.split_once('/').context("give a bucket and their number, as in 0/4")?;
    let buckets = match buckets.split_once("..") {
        Some((first, end)) => first.parse()?..end.parse()?,
        None => buckets.parse().map(|only: u32| only..only.saturating_add(1))?,
    };
    Ok(Filter::Hash { of: of.parse()?, buckets })
}

// The rows of a subscription that the server itself keeps up.
#[derive(Args)]
pub(crate) struct StandingRows {
    /// Where to start
    #[arg(
        long,
        value_name = "N|earliest|latest",
        default_value = "latest",
        allow_negative_numbers = true
    )]
    pub(crate) offset: Start,
    #[command(flatten)]
    pub(crate) filters: Filters,
    /// If the start has been trimmed, start at the next new row rather than fail
    #[arg(long)]
    pub(crate) reset_offset: bool,
}

/// `N=HOST:PORT`.
pub(crate) fn node(text: &str) -> tabletide_model::Result<(NodeId, Endpoint)> {
    let parts = text.split_once('=').and_then(|(node, at)| Some((node.trim().parse().ok()?, at)));
    let (node, address) =
        parts.ok_or_else(|| tabletide_model::error!(Invalid, "{text:?} is not N=HOST:PORT"))?;
    Ok((node, address.trim().parse()?))
}

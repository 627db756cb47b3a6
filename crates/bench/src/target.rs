//! What Tabletide aims for, as ratios of its figure to another contestant's.

use std::fmt;

/// A figure that a run yields.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    /// Published rows a second, however many subscribers get each.
    Rate,
    /// Median latency in microseconds.
    P50,
    /// 99th percentile of latency in microseconds.
    P99,
}

impl Metric {
    pub(crate) fn better(self, a: f64, b: f64) -> f64 {
        if self == Self::Rate { a.max(b) } else { a.min(b) }
    }

    pub(crate) fn format(self, figure: f64) -> String {
        match self {
            Self::Rate if figure >= 1e6 => format!("{:.2} M/s", figure / 1e6),
            Self::Rate => format!("{:.1} k/s", figure / 1e3),
            Self::P50 | Self::P99 => format!("{figure:.0} µs"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Below(f64),
}

impl Bound {
    fn admits(self, ratio: f64) -> bool {
        match self {
            Self::AtLeast(bound) => ratio >= bound,
            Self::AtMost(bound) => ratio <= bound,
            Self::Below(bound) => ratio < bound,
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (sign, bound) = match *self {
            Self::AtLeast(bound) => ('≥', bound),
            Self::AtMost(bound) => ('≤', bound),
            Self::Below(bound) => ('<', bound),
        };
        write!(f, "{sign} {}×", (bound * 100.0).round() / 100.0)
    }
}

#[derive(Clone, Copy, Debug)]
enum RelayRule {
    Ignored,
    Required(Bound),
    Sufficient(Bound),
}

/// The bounds on one metric.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub(crate) metric: Metric,
    peer: Option<Bound>,
    relay: RelayRule,
}

impl Target {
    /// A metric that is reported but not judged.
    pub(crate) fn none(metric: Metric) -> Self {
        Self { metric, peer: None, relay: RelayRule::Ignored }
    }

    pub(crate) fn new(metric: Metric, to_better_peer: Bound) -> Self {
        Self { peer: Some(to_better_peer), ..Self::none(metric) }
    }

    pub(crate) fn and_relay(self, bound: Bound) -> Self {
        Self { relay: RelayRule::Required(bound), ..self }
    }

    /// For a target near the machine's limit: coming within 20% of the relay is enough.
    pub(crate) fn or_near_relay(self) -> Self {
        let near =
            if self.metric == Metric::Rate { Bound::AtLeast(0.8) } else { Bound::AtMost(1.2) };
        Self { relay: RelayRule::Sufficient(near), ..self }
    }

    /// `None` when a missing ratio could decide it.
    pub(crate) fn holds(&self, to_peer: Option<f64>, to_relay: Option<f64>) -> Option<bool> {
        let peer = self.peer.zip(to_peer).map(|(bound, ratio)| bound.admits(ratio));
        let (bound, decisive) = match self.relay {
            RelayRule::Ignored => return peer,
            RelayRule::Required(bound) => (bound, false),
            RelayRule::Sufficient(bound) => (bound, true),
        };
        let relay = to_relay.map(|ratio| bound.admits(ratio));
        if [peer, relay].contains(&Some(decisive)) { Some(decisive) } else { peer.and(relay) }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some(peer) = self.peer else { return f.write_str("none") };
        match self.relay {
            RelayRule::Ignored => write!(f, "{peer}"),
            RelayRule::Required(relay) => write!(f, "{peer} and {relay} relay"),
            RelayRule::Sufficient(relay) => write!(f, "{peer} or {relay} relay"),
        }
    }
}

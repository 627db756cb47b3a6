//! How often a caller may give a wrong password.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use tabletide_model::{Result, ensure};

/// So many failures at once, and then one for each interval.
#[derive(Clone, Copy)]
struct Rate {
    burst: u32,
    interval: Duration,
}

/// For one name from one address, and for all names from one address. No limit is on a name alone,
/// since any stranger could then lock its user out.
const RATES: [Rate; 2] = [
    Rate { burst: 5, interval: Duration::from_secs(5) },
    Rate { burst: 50, interval: Duration::from_secs(1) },
];

/// An address, with or without a name.
type Key = (IpAddr, Option<String>);

/// For each key, when all its failures will have been forgiven. Each failure costs a hash, so
/// there are few that have not been.
#[derive(Default)]
pub(super) struct Attempts(HashMap<Key, Instant>);

/// One host can have any address of its IPv6 network.
pub(super) fn origin(ip: IpAddr) -> IpAddr {
    match ip.to_canonical() {
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
        ip => ip,
    }
}

fn keys(origin: IpAddr, name: &str) -> impl Iterator<Item = (Key, Rate)> {
    [(origin, Some(name.into())), (origin, None)].into_iter().zip(RATES)
}

impl Attempts {
    pub(super) fn check(&self, origin: IpAddr, name: &str, now: Instant) -> Result<()> {
        let wait = |(key, Rate { burst, interval })| {
            let owed = self.0.get(&key)?.saturating_duration_since(now);
            Some(owed.saturating_sub((burst - 1) * interval))
        };
        let wait = keys(origin, name).filter_map(wait).max().unwrap_or_default();
        let seconds = wait.as_secs() + 1;
        ensure!(wait.is_zero(), Limit, "too many logins have failed; try again in {seconds} s");
        Ok(())
    }

    pub(super) fn fail(&mut self, origin: IpAddr, name: &str, now: Instant) {
        self.0.retain(|_, forgiven| *forgiven > now);
        for (key, rate) in keys(origin, name) {
            *self.0.entry(key).or_insert(now) += rate.interval;
        }
    }
}

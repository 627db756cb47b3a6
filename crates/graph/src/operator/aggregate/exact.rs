//! Sums of floats from which a value can be taken out again, leaving no trace.

use serde::{Deserialize, Serialize};

/// Values beyond this are added up apart, and scaled down, so that no step overflows.
const HUGE: f64 = 1e280;
const SCALE: f64 = (1_u128 << 127) as f64;

/// A sum without rounding, as floats whose bits do not overlap, the least first.
#[derive(Default, Serialize, Deserialize)]
struct Parts(Vec<f64>);

impl Parts {
    fn add(&mut self, mut value: f64) {
        self.0.retain_mut(|part| {
            let sum = value + *part;
            let taken = sum - value;
            *part = (value - (sum - taken)) + (*part - taken);
            value = sum;
            *part != 0.0
        });
        if value != 0.0 {
            self.0.push(value);
        }
    }

    fn add_product(&mut self, a: f64, b: f64) {
        self.add(a.mul_add(b, -(a * b)));
        self.add(a * b);
    }

    fn value(&self) -> f64 {
        self.0.iter().fold(0.0, |sum, part| sum + part)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sum {
    ordinary: Parts,
    huge: Parts,
    /// How many are NaN, infinity, and minus infinity.
    special: [i64; 3],
}

impl Sum {
    /// `sign` is 1 to add the value, and -1 to take it out.
    pub(super) fn add(&mut self, value: f64, sign: i64) {
        match value.abs() {
            ..HUGE => self.ordinary.add(value * sign as f64),
            ..f64::INFINITY => self.huge.add(value * sign as f64 / SCALE),
            f64::INFINITY => self.special[if value > 0.0 { 1 } else { 2 }] += sign,
            _ => self.special[0] += sign,
        }
    }

    pub(super) fn value(&self) -> f64 {
        match self.special {
            [0, 0, 0] => self.huge.value() * SCALE + self.ordinary.value(),
            [0, _, 0] => f64::INFINITY,
            [0, 0, _] => f64::NEG_INFINITY,
            _ => f64::NAN,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Moments {
    sum: Parts,
    squares: Parts,
    /// How many are NaN, or too large to square.
    wild: i64,
}

impl Moments {
    pub(super) fn add(&mut self, value: f64, sign: i64) {
        if value * value < HUGE {
            self.sum.add(value * sign as f64);
            self.squares.add_product(value * sign as f64, value);
        } else {
            self.wild += sign;
        }
    }

    /// The sum of the squared distances of `count` values from their mean.
    pub(super) fn scatter(&self, count: f64) -> f64 {
        let (mut total, sum) = (Parts::default(), &self.sum.0);
        self.squares.0.iter().for_each(|&part| total.add_product(part, count));
        sum.iter().for_each(|&a| sum.iter().for_each(|&b| total.add_product(-a, b)));
        if self.wild > 0 { f64::NAN } else { total.value().max(0.0) / count }
    }
}

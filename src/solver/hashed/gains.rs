//! Estimating the gain that remains from the gains so far.

use serde::{Deserialize, Serialize};

/// The gains are compared over two windows, each of this share of the steps so far.
const WINDOW_SHARE: usize = 4;

/// The fall in the objective at each step that was accepted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gains(Vec<f64>);

impl Gains {
    pub fn push(&mut self, gain: f64) {
        self.0.extend(gain.is_finite().then_some(gain.max(0.0)));
    }

    /// Returns the sum of all the gains to come, if they go on shrinking as they have of late.
    /// They are taken to last at most four times as long as the fit has. A fit that has been slow so far
    /// is given at least another window.
    pub fn remaining(&self) -> f64 {
        let window = (self.0.len() / WINDOW_SHARE).max(1);
        let mut sums = self.0.rchunks_exact(window).map(|gains| gains.iter().sum::<f64>());
        let Some((later, earlier)) = sums.next().zip(sums.next()) else { return f64::INFINITY };
        let most = 4.0 * WINDOW_SHARE as f64;
        let least = if window > 1 { 1.0 } else { 0.0 };
        later * if later < earlier { (later / (earlier - later)).clamp(least, most) } else { most }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_near;

    #[test]
    fn what_remains_of_a_geometric_series_is_its_tail() {
        let mut gains = Gains::default();
        assert_eq!(gains.remaining(), f64::INFINITY);
        (0..20).for_each(|step| gains.push(0.9f64.powi(step)));
        assert_near(gains.remaining(), 0.9f64.powi(20) / 0.1, 1e-12);
    }
}

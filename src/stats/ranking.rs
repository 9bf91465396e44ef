//! The area under the ROC curve, from a histogram of scores.
//!
//! Bins are spaced as floats are, about a typical score: each is at most a 16,384th as wide as its
//! distance from that score. Rows in one bin count as ties.

use crate::loss::Outcomes;

const FRACTION_BITS: u32 = 14;
/// Smallest distance from the typical score that the bins resolve. They cover 2⁻²⁰ to 2¹².
const NEAREST: f32 = 1.0 / (1 << 20) as f32;
const BINS_EACH_SIDE: u32 = 32 << FRACTION_BITS;

/// A row's bin, and its weight as a negative and as a positive.
pub struct Ranked(u32, [f64; 2]);

impl Ranked {
    /// Bins each row by its score. For a classification that is the linear predictor `eta` with the row's offset. Otherwise it is
    /// the rate, without the offset. The row's exposure then counts as negative and its target as positive, so that 1 − AUC is
    /// the area under the Lorenz curve.
    pub fn rows(
        eta: &[f64],
        typical: f64,
        outcomes: &Outcomes,
        is_classification: bool,
    ) -> impl Iterator<Item = Self> {
        eta.iter().zip(&outcomes.target).enumerate().map(move |(row, (eta, y))| {
            let offset = outcomes.offset_of(row);
            let (score, negative) =
                if is_classification { (eta + offset, 1.0 - y) } else { (*eta, offset.exp()) };
            let distance = (score - typical) as f32;
            let bits = distance.abs().max(NEAREST).to_bits() - NEAREST.to_bits();
            let out = (bits >> (f32::MANTISSA_DIGITS - 1 - FRACTION_BITS)).min(BINS_EACH_SIDE - 1);
            let bin = if distance < 0.0 { BINS_EACH_SIDE - 1 - out } else { BINS_EACH_SIDE + out };
            Self(bin, [negative, *y].map(|share| share * outcomes.weight_of(row)))
        })
    }
}

#[derive(Default)]
pub struct Ranking(Vec<[f64; 2]>);

impl Ranking {
    pub const BYTES: u64 = 16 * 2 * BINS_EACH_SIDE as u64;

    pub fn add(&mut self, rows: &[Ranked]) {
        if self.0.is_empty() && !rows.is_empty() {
            self.0 = vec![[0.0; 2]; 2 * BINS_EACH_SIDE as usize];
        }
        for Ranked(bin, [negative, positive]) in rows {
            self.0[*bin as usize][0] += negative;
            self.0[*bin as usize][1] += positive;
        }
    }

    /// Returns the probability that a positive outscores a negative, or `None` if either is absent.
    pub fn auc(&self) -> Option<f64> {
        let (mut negatives, mut positives, mut pairs) = (0.0, 0.0, 0.0);
        for [negative, positive] in &self.0 {
            pairs += positive * (negatives + 0.5 * negative);
            negatives += negative;
            positives += positive;
        }
        (negatives > 0.0 && positives > 0.0).then(|| pairs / (negatives * positives))
    }
}

//! The actual and the expected totals for each value of a column.

use std::collections::HashMap;

use serde::Serialize;

use crate::encode::Kind;
use crate::error::{Error, ErrorKind, Result};
use crate::loss::Outcomes;
use crate::model::Scores;

/// The groups may take this share of the memory limit, as a divisor.
pub const GROUPS_SHARE: u64 = 4;
/// The memory of a group besides its value, as it is summed, sorted and written.
pub const GROUP_BYTES: u64 = 384;

/// How a model does on the rows that have one value of a column.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GroupEvaluation {
    /// The value, or `None` for null.
    pub value: Option<String>,
    /// The number of its rows.
    pub rows: u64,
    /// The weighted sum of their targets. A `multinomial` has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actual: Option<f64>,
    /// The weighted sum of their predictions, likewise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<f64>,
    /// Their mean loss.
    pub loss: f64,
}

#[derive(Default)]
pub struct Groups {
    /// For each value, the totals of its rows, weights, targets, predictions and losses.
    totals: HashMap<Option<String>, [f64; 5]>,
    pub bytes: u64,
}

impl Groups {
    fn add_totals(&mut self, value: Option<String>, added: [f64; 5]) {
        let totals = self.totals.entry(value).or_insert_with_key(|it| {
            self.bytes += GROUP_BYTES + 4 * it.as_ref().map_or(0, String::len) as u64;
            [0.0; 5]
        });
        totals.iter_mut().zip(added).for_each(|(sum, it)| *sum += it);
    }

    /// Adds a batch, in which each of these values has some rows. `mu` takes a row's `eta` to its prediction.
    pub fn add(
        &mut self,
        values: Vec<(Option<String>, Vec<u32>)>,
        scores: &Scores,
        outcomes: &Outcomes,
        mu: impl Fn(f64) -> f64,
    ) {
        let losses = scores.losses(outcomes);
        for (value, rows) in values {
            let mut totals = [0.0; 5];
            for row in rows.into_iter().map(|it| it as usize) {
                let (weight, expected) = (
                    outcomes.weight_of(row),
                    scores.eta().map_or(0.0, |it| mu(it[row] + outcomes.offset_of(row))),
                );
                let own = [
                    1.0,
                    weight,
                    weight * outcomes.target[row],
                    weight * expected,
                    weight * losses[row],
                ];
                totals.iter_mut().zip(own).for_each(|(sum, it)| *sum += it);
            }
            self.add_totals(value, totals);
        }
    }

    /// Adds `other`, unless the groups then take more than `room`.
    pub fn merge(&mut self, other: Self, room: u64) -> Result<()> {
        other.totals.into_iter().for_each(|(value, totals)| self.add_totals(value, totals));
        match self.bytes > room {
            true => Err(Error::new(
                ErrorKind::Limit,
                "the memory limit is too small for so many values of --by; raise --memory-limit",
            )),
            false => Ok(()),
        }
    }

    /// Returns the groups in the order of their values, with null last. Their targets are amounts unless they are classes.
    pub fn finish(self, are_amounts: bool) -> Vec<GroupEvaluation> {
        let kind = if self.totals.keys().flatten().all(|it| it.parse::<f64>().is_ok()) {
            Kind::NumberLevels
        } else {
            Kind::TextLevels
        };
        let of = |(value, [rows, weight, actual, expected, loss]): (_, [f64; 5])| GroupEvaluation {
            value,
            rows: rows as u64,
            actual: are_amounts.then_some(actual),
            expected: are_amounts.then_some(expected),
            loss: loss / weight,
        };
        let mut all = Vec::from_iter(self.totals.into_iter().map(of));
        all.sort_by(|a, b| {
            kind.compare(a.value.as_deref(), b.value.as_deref()).then_with(|| a.value.cmp(&b.value))
        });
        all
    }
}

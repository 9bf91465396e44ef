//! The mean of models that were fitted to random parts of the same rows.
//!
//! A level or a hash slot is averaged over only the parts that have it. A rare level has all its
//! rows in a few parts, and the others know nothing of it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{Effect, Estimate, Fitted, FittedFeature, FittedTable, rebase};
use crate::design::{Floats, Slots, Table};
use crate::outcome::StopReason;
use crate::stats::Counts;

#[derive(Serialize, Deserialize)]
pub struct Average {
    fit: Fitted,
    counts: Counts,
    /// For each hash slot in use, the total rows of the parts that use it.
    slot_rows: Floats,
}

impl From<(Fitted, Counts)> for Average {
    fn from((fit, counts): (Fitted, Counts)) -> Self {
        let slots = fit.hashed.as_ref().map_or(0, |it| it.table.slots.count());
        Self { slot_rows: Floats(vec![counts.used as f32; slots]), fit, counts }
    }
}

fn mix(own: &mut f64, other: f64, share: f64) {
    *own += share * (other - *own);
}

impl Estimate {
    /// Averages `other` into this estimate by weight, and returns its share of the weight.
    fn merge(&mut self, other: &Self) -> f64 {
        self.weight += other.weight;
        let share = other.weight / self.weight.max(f64::MIN_POSITIVE);
        mix(&mut self.estimate, other.estimate, share);
        self.aliased &= other.aliased;
        self.separated &= other.separated;
        share
    }
}

impl FittedFeature {
    fn merge(&mut self, other: &Self, share: f64) {
        match (&mut self.missing, other.missing) {
            (Some(own), Some(other)) => _ = own.merge(&other),
            (own, other) => *own = own.or(other),
        }
        let feature = self.feature();
        match (&mut self.effect, &other.effect) {
            (
                Effect::Numeric { mean, deviation, slope },
                Effect::Numeric { mean: other_mean, deviation: other_deviation, slope: other },
            ) => {
                let share = slope.merge(other);
                mix(mean, *other_mean, share);
                mix(deviation, *other_deviation, share);
            }
            (
                Effect::Categorical { mean_effect, levels },
                Effect::Categorical { mean_effect: other, levels: others },
            ) => {
                mix(mean_effect, *other, share);
                let places: HashMap<String, usize> =
                    levels.iter().map(|it| it.level.clone()).zip(0..).collect();
                for other in others {
                    match places.get(&other.level) {
                        Some(&at) => {
                            levels[at].effect.merge(&other.effect);
                            levels[at].reference &= other.reference;
                        }
                        None => levels.push(other.clone()),
                    }
                }
                let order = feature.sort(levels.iter().map(|it| it.level.as_str()).zip(0..));
                *levels = order.iter().map(|it| levels[it.term].clone()).collect();
            }
            _ => {}
        }
    }
}

/// Returns the factor that converts the hashed weights of `other` to the units of `own`. It uses
/// the feature with the largest scale, since the scale of a column whose levels rarely repeat is
/// reduced by an amount that differs from part to part.
fn unit_ratio(own: &Fitted, other: &Fitted) -> f32 {
    let scales = own.features.iter().zip(&other.features).filter_map(|(own, other)| {
        match (&own.effect, &other.effect) {
            (Effect::Hashed { scale }, Effect::Hashed { scale: other }) => Some((scale, other)),
            _ => None,
        }
    });
    let largest = scales.max_by(|a, b| a.0.min(*a.1).total_cmp(&b.0.min(*b.1)));
    largest.map_or(1.0, |(own, other)| (other / own) as f32)
}

impl Average {
    pub fn merge(&mut self, mut other: Self) {
        rebase::align(&mut other.fit, &mut self.fit);
        self.counts.merge(&other.counts);
        let share = other.counts.used as f64 / self.counts.used as f64;
        let factor = unit_ratio(&self.fit, &other.fit);
        let (fit, more) = (&mut self.fit, &other.fit);
        fit.intercept.iter_mut().zip(&more.intercept).for_each(|(own, other)| _ = own.merge(other));
        fit.features
            .iter_mut()
            .zip(&more.features)
            .for_each(|(own, other)| own.merge(other, share));
        // Each part has its own reference levels, so its means within parents do not carry over.
        fit.nested.clear();
        let training = &mut fit.training;
        (training.rows, training.epochs) =
            (self.counts.used, training.epochs.max(more.training.epochs));
        mix(&mut training.mean_target, more.training.mean_target, share);
        mix(&mut training.train_loss, more.training.train_loss, share);
        if !more.training.converged {
            training.stop_reason = more.training.stop_reason;
        }

        let (Some(FittedTable { prior, table }), Some(more)) = (&mut fit.hashed, &more.hashed)
        else {
            return;
        };
        mix(prior, more.prior, share);
        let slots =
            Slots::new(table.slots.bits(), table.slots.used().chain(more.table.slots.used()));
        let entry = |table: &Table, rows: &Floats, slot: usize| {
            table
                .slots
                .index(slot as u32)
                .map_or((0.0, 0.0), |at| (table.weights.0[at as usize], rows.0[at as usize]))
        };
        let mean = |slot: usize| {
            let ((own, rows), (other, other_rows)) =
                (entry(table, &self.slot_rows, slot), entry(&more.table, &other.slot_rows, slot));
            (own + other_rows / (rows + other_rows) * (factor * other - own), rows + other_rows)
        };
        let (weights, rows): (Vec<f32>, Vec<f32>) = slots.used().map(mean).unzip();
        (*table, self.slot_rows) =
            (Table { slots: slots.into(), weights: Floats(weights).into() }, Floats(rows));
    }

    pub fn rows(&self) -> u64 {
        self.counts.used
    }

    /// Returns the averaged model, marked as not converged: it is near the optimum, but not at it.
    pub fn finish(mut self) -> (Fitted, Counts) {
        let training = &mut self.fit.training;
        (training.converged, training.rows_from) = (false, Default::default());
        training.stop_reason.take_if(|it| *it == StopReason::Converged);
        training.stop_reason.get_or_insert(StopReason::Averaged);
        (self.fit, self.counts)
    }
}

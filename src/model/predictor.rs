//! The coefficients of one group or class, in the terms of the whole model's scorer.

use std::sync::Arc;

use super::score::Fallback;
use super::{Effect, Member};
use crate::design::kernels::centred_value;
use crate::design::{Batch, Coded, Floats};
use crate::encode::Terms;
use crate::loss::Loss;

pub struct Predictor {
    pub name: String,
    pub loss: Loss,
    /// The coefficients of the constant and the numeric terms.
    dense: Vec<f64>,
    /// The other terms that the member has, ascending. A group lacks the levels that its rows did not have.
    indicators: Vec<(u32, f64)>,
    fallbacks: Vec<Fallback>,
    weights: Option<Arc<Floats>>,
}

impl Predictor {
    pub fn new(member: &Member, loss: Loss, terms: &Terms) -> Self {
        let (mut dense, mut indicators) =
            (vec![member.intercept.map_or(0.0, |it| it.estimate)], Vec::new());
        for (at, (effect, missing)) in member.effects.iter().enumerate() {
            match effect {
                Effect::Numeric { slope, .. } => dense.push(slope.estimate),
                Effect::Categorical { levels, .. } => {
                    indicators.extend(levels.iter().filter_map(|it| {
                        Some((terms.find(at, &it.level)? as u32, it.effect.estimate))
                    }));
                }
                Effect::Hashed { .. } => {}
            }
            indicators.extend(
                terms.missing(at).zip(*missing).map(|(term, it)| (term as u32, it.estimate)),
            );
        }
        indicators.sort_unstable_by_key(|it| it.0);
        Self {
            name: member.name.clone(),
            loss: loss.with_estimated_theta(member.estimated_theta),
            dense,
            indicators,
            weights: member.weights.clone(),
            fallbacks: Fallback::of_all(&terms.features, member.effects.iter().map(|it| &it.0)),
        }
    }

    /// Returns the coefficient of an indicator term, or else what stands in for it. `owners` has each term's feature,
    /// and whether it is that of its nulls.
    fn coef(&self, term: u32, owners: &[(usize, bool)]) -> Result<f64, f64> {
        let found = self.indicators.binary_search_by_key(&term, |it| it.0);
        found.map(|at| self.indicators[at].1).map_err(|_| {
            let (feature, is_null) = owners[term as usize];
            if is_null { self.fallbacks[feature].null } else { self.fallbacks[feature].unseen }
        })
    }

    /// Returns `eta` for all the rows. Each shrunk column comes with the slots of its levels.
    pub fn eta(
        &self,
        batch: &Batch,
        shrunk: &[(Coded, Vec<u32>)],
        owners: &[(usize, bool)],
    ) -> Vec<f64> {
        let indicators = (self.dense.len()..owners.len())
            .map(|it| self.coef(it as u32, owners).unwrap_or_else(|it| it));
        let mut eta = batch.eta(&Vec::from_iter(self.dense.iter().copied().chain(indicators)));
        for ((column, slots), weights) in shrunk.iter().zip(self.weights.iter().cycle()) {
            column.add_effects(
                &Vec::from_iter(weights.gather(slots).into_iter().map(f64::from)),
                &mut eta,
            );
        }
        eta
    }

    /// Returns `eta` for one row, and tells `lacks` of each of its terms that the member has no coefficient for.
    pub fn eta_of_row(
        &self,
        batch: &Batch,
        row: u32,
        owners: &[(usize, bool)],
        mut lacks: impl FnMut(u32),
    ) -> f64 {
        let mut coef = |term: u32| {
            self.coef(term, owners).inspect_err(|_| lacks(term)).unwrap_or_else(|it| it)
        };
        let numbers = batch
            .dense
            .iter()
            .zip(&self.dense[1..])
            .map(|(column, slope)| slope * centred_value(column.get(row as usize), 0.0));
        let mut eta = self.dense[0] + numbers.sum::<f64>();
        for factor in &batch.factors {
            eta += coef(factor.terms[row as usize]) * factor.value(row as usize);
        }
        eta + batch
            .flags
            .iter()
            .filter(|it| it.rows.binary_search(&row).is_ok())
            .map(|it| coef(it.term))
            .sum::<f64>()
    }
}

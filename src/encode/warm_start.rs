//! Coefficients by name and in the columns' own units, which a run can start from before it knows
//! its own levels and centres.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Binder, Terms};
use crate::design::{CONSTANT, Table};
use crate::solver::Coefficients;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WarmStart {
    pub intercept: f64,
    /// For each of the run's features.
    pub features: Vec<FeatureStart>,
    pub table: Option<Table>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FeatureStart {
    pub slope: f64,
    pub levels: BTreeMap<String, f64>,
    /// For any other level.
    pub unseen: f64,
    pub missing: f64,
    /// If it was hashed, what the weights in the table are multiplied by.
    pub scale: Option<f64>,
}

impl WarmStart {
    /// From a solver's coefficients.
    pub fn new(terms: &Terms, zero_gaps: bool, from: Coefficients) -> Self {
        let Coefficients { terms: mut coef, table, scales } = from;
        coef.resize(terms.count(), 0.0);
        let mut intercept = coef[CONSTANT];
        let mut features = vec![FeatureStart::default(); terms.features.len()];
        for (term, at, level) in terms.indicators() {
            match level {
                Some(level) => drop(features[at].levels.insert(level.to_owned(), coef[term])),
                None => features[at].missing = coef[term],
            }
        }
        for (term, at, owner) in terms.numeric() {
            let amount = coef[term] * terms.centres[term - 1].unwrap_or(0.0);
            (features[at].slope, intercept) = (coef[term], intercept - amount);
            if !zero_gaps || terms.missing(owner).is_none() {
                features[owner].missing += amount;
            }
        }
        for &at in terms.hashed() {
            features[at].scale = scales.get(at).copied().flatten();
        }
        Self { intercept, features, table }
    }

    /// For each term that `binder` knows or has met, about its centres.
    pub fn coef(&self, binder: &Binder) -> Vec<f64> {
        let (terms, findings) = (binder.terms, &binder.findings);
        let mut coef = vec![0.0; binder.count()];
        for (term, at, level) in
            terms.vocabulary.entries().into_iter().chain(findings.new.entries())
        {
            let FeatureStart { levels, unseen, missing, .. } = &self.features[at];
            coef[term as usize] = *level.map_or(missing, |it| levels.get(it).unwrap_or(unseen));
        }
        coef[CONSTANT] = if terms.intercept { self.intercept } else { 0.0 };
        for (term, at, owner) in terms.numeric() {
            coef[term] = self.features[at].slope;
            let amount = coef[term] * findings.centres[term - 1].unwrap_or(0.0);
            coef[CONSTANT] += amount;
            let missing = terms.vocabulary.find(owner, None).or(findings.new.find(owner, None));
            missing.filter(|_| !terms.zero_gaps).iter().for_each(|&it| coef[it as usize] -= amount);
        }
        coef
    }
}

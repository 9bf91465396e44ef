//! Converting coefficients by name to and from those of numbered terms about their centres.

use super::{Binder, Hasher, Terms};
use crate::design::{CONSTANT, Coding, FeatureStart, WarmStart};
use crate::linalg::Shift;
use crate::solver::Coefficients;
use crate::stats::Request;

impl WarmStart {
    /// Returns a solver's coefficients by name, and about zero.
    pub fn new(terms: &Terms, coding: Coding, from: Coefficients) -> Self {
        let Coefficients { terms: mut coef, table, scales } = from;
        coef.resize(terms.count(), 0.0);
        let mut features = vec![FeatureStart::default(); terms.features.len()];
        for (term, at, owner) in terms.numeric() {
            let (from, missing) = (terms.centres[term - 1].unwrap_or(0.0), terms.missing(owner));
            Shift { term, from, to: 0.0, uncentred: coding.uncentred_rows(missing) }
                .coef(&mut coef);
            features[at].slope = coef[term];
            if missing.is_none() {
                // A missing value that turns up later starts with the effect of the centre.
                features[owner].missing += coef[term] * from;
            }
        }
        for (term, at, level) in terms.indicators() {
            match level {
                Some(level) => drop(features[at].levels.insert(level.to_owned(), coef[term])),
                None => features[at].missing = coef[term],
            }
        }
        for &at in terms.hashed() {
            features[at].scale = scales.get(at).copied().flatten();
        }
        Self { intercept: coef[CONSTANT], features, table }
    }

    /// Returns a coefficient for each term that `binder` knows or has met, about its centres.
    pub fn coef(&self, binder: &Binder, coding: Coding) -> Vec<f64> {
        let (terms, findings) = (binder.terms, &binder.findings);
        let mut coef = vec![0.0; binder.count()];
        for (term, at, level) in
            terms.vocabulary.entries().into_iter().chain(findings.new.entries())
        {
            let FeatureStart { levels, unseen, missing, scale, .. } = &self.features[at];
            let named = level.map_or(missing, |it| levels.get(it).unwrap_or(unseen));
            let hashed = self.table.as_ref().zip(*scale).and_then(|(table, scale)| {
                let key = Hasher::new(&terms.features[at].name).hash(level);
                Some(scale * f64::from(table.weights_of(at, &[key]).next()??))
            });
            coef[term as usize] = hashed.unwrap_or(*named);
        }
        coef[CONSTANT] = if terms.intercept { self.intercept } else { 0.0 };
        for (term, at, owner) in terms.numeric() {
            coef[term] = self.features[at].slope;
            let missing = terms.vocabulary.find(owner, None).or(findings.new.find(owner, None));
            let uncentred = coding.uncentred_rows(missing.map(|it| it as usize));
            let to = findings.centres[term - 1].unwrap_or(0.0);
            Shift { term, from: 0.0, to, uncentred }.coef(&mut coef);
        }
        coef
    }

    /// Returns the coefficients for a solver. The table is left out unless it has every feature
    /// that `terms` hash.
    pub fn coefficients(&self, terms: &Terms, coding: Coding) -> Coefficients {
        let scales = Vec::from_iter(self.features.iter().map(|feature| feature.scale));
        let table =
            self.table.clone().filter(|_| terms.hashed().iter().all(|&at| scales[at].is_some()));
        Coefficients { terms: self.coef(&Binder::new(terms), coding), table, scales }
    }
}

impl Binder<'_> {
    /// Returns the coefficients at which `request` is to be answered, in this binder's numbering.
    pub fn coef(&self, request: &Request) -> Vec<f64> {
        match &request.warm_start {
            Some(start) => start.coef(self, request.coding),
            None => request.coef.clone(),
        }
    }
}

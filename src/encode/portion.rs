//! Sums over some rows that carry their own levels and centres, and so can join those of any run
//! with the same features.

use serde::{Deserialize, Serialize};

use super::{Findings, Limits, Terms};
use crate::design::Coding;
use crate::error::Result;
use crate::linalg::Shift;
use crate::stats::{Accumulator, Answer, Counts, Moments, Sums};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Portion {
    /// The centre of each numeric feature.
    centres: Vec<Option<f64>>,
    /// For each term after the numeric ones, its feature and its level, or `None` for missing
    /// values.
    names: Vec<(usize, Option<String>)>,
    /// The coefficients at which the sums were taken.
    pub coef: Vec<f64>,
    pub sums: Sums,
    pub moments: Moments,
    pub counts: Counts,
}

impl Portion {
    /// Builds a portion from the answer to one request. It keeps only the terms that some row has,
    /// so that no level outlives its rows.
    pub fn new(terms: &Terms, coef: &[f64], mut answer: Answer) -> Self {
        answer.make_room_for(1);
        answer.grow(terms.count());
        let Answer { counts, moments, sums, .. } = answer;
        let (mut kept, mut names) = (Vec::from_iter(0..=terms.centres.len()), Vec::new());
        for (term, at, level) in terms.indicators().filter(|it| moments.terms[it.0].weight > 0.0) {
            kept.push(term);
            names.push((at, level.map(str::to_owned)));
        }
        let coef = kept.iter().map(|&term| coef.get(term).copied().unwrap_or(0.0)).collect();
        let moments = moments.select(&kept);
        Self {
            centres: terms.centres.clone(),
            names,
            coef,
            sums: sums[0].select(&kept),
            moments,
            counts,
        }
    }

    /// Builds a portion from the answer to one request at no coefficients, whose binder began with no levels.
    pub fn of_new_terms(findings: &Findings, mut answer: Answer) -> Self {
        let names =
            Vec::from_iter(findings.terms().map(|(at, level)| (at, level.map(str::to_owned))));
        let terms = 1 + findings.centres.len() + names.len();
        answer.make_room_for(1);
        answer.grow(terms);
        let Answer { counts, moments, mut sums, .. } = answer;
        Self {
            centres: findings.centres.clone(),
            names,
            coef: vec![0.0; terms],
            sums: sums.swap_remove(0),
            moments,
            counts,
        }
    }

    pub fn into_answer(self) -> Answer {
        Answer {
            terms: self.coef.len(),
            counts: self.counts,
            moments: self.moments,
            sums: vec![self.sums],
            kept: Vec::new(),
        }
    }

    pub fn bytes(&self) -> usize {
        let names = self.names.iter().map(|it| 48 + it.1.as_ref().map_or(0, String::len));
        self.sums.bytes() + self.moments.bytes() + names.sum::<usize>()
    }

    /// Adds the portion's levels to `terms`, with any centres that `terms` lack. Returns the number
    /// in `terms` of each of the portion's terms.
    pub fn enrol(&self, terms: &mut Terms, limits: Limits) -> Result<Vec<usize>> {
        let known = terms.count();
        terms.centres.iter_mut().zip(&self.centres).for_each(|(ours, &it)| *ours = ours.or(it));
        let later = self.names.iter().map(|(at, level)| terms.find_or_add(*at, level.as_deref()));
        let renumber = (0..=self.centres.len()).chain(later).collect();
        if terms.count() > known {
            terms.check(None, limits)?;
        }
        Ok(renumber)
    }

    /// Moves the portion's sums and coefficients to the centres of `terms`.
    pub fn recentre(&mut self, terms: &Terms, coding: Coding) {
        let dense = 1 + self.centres.len();
        let gaps = (dense..).zip(&self.names).filter(|it| it.1.1.is_none());
        let gaps = Vec::from_iter(gaps.map(|(term, &(at, _))| (at, term)));
        for (term, _, owner) in terms.numeric() {
            let pair = self.centres[term - 1].zip(terms.centres[term - 1]);
            let Some((from, to)) = pair.filter(|(from, to)| from != to) else { continue };
            let missing = gaps.iter().find(|it| it.0 == owner).map(|it| it.1);
            let shift = Shift { term, from, to, uncentred: coding.uncentred_rows(missing) };
            self.sums.shift(&shift, missing);
            self.moments.shift(&shift, missing);
            shift.coef(&mut self.coef);
        }
        self.centres.clone_from(&terms.centres);
    }

    pub fn numeric_terms(&self) -> impl Iterator<Item = usize> {
        1..=self.centres.len()
    }

    /// Returns the portion's terms that are 1 in some rows and 0 in the rest.
    pub fn indicators(&self, terms: &Terms) -> impl Iterator<Item = usize> {
        let names = (1 + self.centres.len()..).zip(&self.names);
        let holds_1 = |(at, level): &(usize, Option<_>)| {
            level.is_none() || terms.features[*at].is_partition()
        };
        names.filter(move |it| holds_1(it.1)).map(|it| it.0)
    }
}

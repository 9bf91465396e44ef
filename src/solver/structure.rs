//! Finding the aliased terms, and turning a solver's coefficients into those that are reported.

use serde::{Deserialize, Serialize};

use super::hessian::Hessian;
use super::{Problem, Solution};
use crate::design::Layout;
use crate::linalg::{Nesting, Shift};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Structure {
    /// The reported terms that are constant, or collinear with earlier ones.
    pub aliased: Vec<usize>,
    /// Whether the matrix was small enough for every aliased term to be found.
    pub is_complete: bool,
    nestings: Vec<Nesting>,
    /// For each aliased missing-value indicator, its column's index and the combination of terms
    /// that equals it.
    explained: Vec<(usize, Vec<(usize, f64)>)>,
}

impl Structure {
    /// Returns the structure with these aliased terms, for a fit that has not examined the
    /// indicators.
    pub fn with_aliased(aliased: Vec<usize>) -> Self {
        Self { aliased, ..Self::default() }
    }

    /// Finds the aliased terms from `hessian`, in which every row must have a fair weight. Moves
    /// `coef` off the aliased terms and the reference levels, which changes no prediction.
    pub fn find(hessian: &Hessian, coef: &mut [f64], problem: &Problem) -> Self {
        let (watch, nestings) = (problem.watch, hessian.nestings(problem.watch).to_vec());
        if problem.objective.is_penalised() {
            // The penalty shares an effect out among collinear terms.
            return Self {
                aliased: problem.constants(),
                is_complete: true,
                nestings,
                explained: Vec::new(),
            };
        }
        let (inverse, gram, aliased) =
            (hessian.inverse(watch), hessian.gram(), hessian.aliased(watch));
        let rescued = Vec::from_iter(
            hessian.findings(watch).rescued.iter().map(|&it| (it, std::mem::take(&mut coef[it]))),
        );
        inverse.fold(gram, coef, watch);
        rescued.into_iter().for_each(|(term, own)| coef[term] = own);
        let explained = problem.layout.numeric.iter().enumerate().filter_map(|(at, column)| {
            let missing = column.missing.filter(|missing| aliased.contains(missing))?;
            let parts = inverse.explain(gram, missing, watch).into_iter().enumerate();
            Some((at, parts.filter(|&(_, part)| part != 0.0).collect()))
        });
        let is_complete = inverse.exact().is_some() && !gram.has_border();
        Self { explained: explained.collect(), aliased, is_complete, nestings }
    }

    /// Turns coefficients about the centres into coefficients about zero. The map is linear.
    pub fn uncentre(&self, coef: &mut [f64], layout: &Layout) {
        // Undoing the centring adds slope × centre to a column's indicator. An aliased one must
        // end at 0, so the terms that explain it take that amount instead.
        for (at, parts) in &self.explained {
            let column = &layout.numeric[*at];
            let amount = coef[column.term] * column.centre;
            parts.iter().for_each(|&(term, part)| coef[term] += amount * part);
            column.missing.iter().for_each(|&missing| coef[missing] -= amount);
        }
        for column in &layout.numeric {
            Shift::new(layout, column, column.centre, 0.0).coef(coef);
        }
    }

    /// Returns each reported coefficient as a linear combination: that of its own term, plus multiples
    /// of those of the numeric terms.
    pub fn reported_combinations(&self, layout: &Layout) -> Vec<Vec<(usize, f64)>> {
        let mut parts = Vec::from_iter((0..layout.terms).map(|term| vec![(term, 1.0)]));
        for column in &layout.numeric {
            let mut unit = vec![0.0; layout.terms];
            unit[column.term] = 1.0;
            self.uncentre(&mut unit, layout);
            unit[column.term] -= 1.0;
            for (parts, part) in parts.iter_mut().zip(unit).filter(|(_, part)| *part != 0.0) {
                parts.push((column.term, part));
            }
        }
        parts
    }

    pub fn solution(&self, coef: &[f64], layout: &Layout) -> Solution {
        let mut coef = coef.to_vec();
        self.uncentre(&mut coef, layout);
        let mut aliased = vec![false; layout.terms];
        // An indicator that its own column helps to explain is needed after all, and is not 0.
        self.aliased.iter().for_each(|&term| aliased[term] = coef[term] == 0.0);
        let (is_complete, nestings) = (self.is_complete, self.nestings.clone());
        Solution { coef, aliased, is_complete, nestings, separated: Vec::new(), hashed: None }
    }
}

//! Finding the aliased terms, and turning a solver's coefficients into those that are reported.

use serde::{Deserialize, Serialize};

use super::hessian::Hessian;
use super::{Problem, Solution};
use crate::design::Layout;
use crate::linalg::Shift;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Structure {
    /// The reported terms that are constant, or collinear with earlier ones.
    pub aliased: Vec<usize>,
    /// For each aliased missing-value indicator, its column's index and the combination of terms
    /// that equals it.
    explained: Vec<(usize, Vec<(usize, f64)>)>,
}

impl Structure {
    /// Returns the structure with these aliased terms, for a fit that has not examined the
    /// indicators.
    pub fn with_aliased(aliased: Vec<usize>) -> Self {
        Self { aliased, explained: Vec::new() }
    }

    /// Finds the aliased terms from `hessian`, in which every row must have a fair weight. Moves
    /// `coef` off the aliased terms and the reference levels, which changes no prediction.
    pub fn find(hessian: &Hessian, coef: &mut [f64], problem: &Problem) -> Self {
        if problem.objective.is_penalised() {
            // The penalty shares an effect out among collinear terms.
            return Self { aliased: problem.constants(), explained: Vec::new() };
        }
        let (factors, gram) = (hessian.preconditioner(), hessian.gram());
        factors.fold(gram, coef);
        let aliased = factors.aliased().to_vec();
        let explained = problem.layout.numeric.iter().enumerate().filter_map(|(at, column)| {
            let missing = column.missing.filter(|missing| aliased.contains(missing))?;
            let parts = factors.explain(gram, missing).into_iter().enumerate();
            Some((at, parts.filter(|&(_, part)| part != 0.0).collect()))
        });
        Self { explained: explained.collect(), aliased }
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

    pub fn solution(&self, coef: &[f64], layout: &Layout) -> Solution {
        let mut coef = coef.to_vec();
        self.uncentre(&mut coef, layout);
        let mut aliased = vec![false; layout.terms];
        // An indicator that its own column helps to explain is needed after all, and is not 0.
        self.aliased.iter().for_each(|&term| aliased[term] = coef[term] == 0.0);
        Solution { coef, aliased, runaway: Vec::new(), hashed: None }
    }
}

//! The variances of the reported coefficients, which are about 0 and not about the centres.

use faer::Mat;

use crate::design::Layout;
use crate::linalg::{Elimination, Gram, Inverse, PANEL, PreciseGram, Watch, dot};
use crate::solver::{Problem, Structure};

/// The middle of the sandwich estimate, Σ (weight·slope)²·x·xᵀ.
#[derive(Clone, Copy)]
pub enum Meat<'a> {
    Plain(&'a Gram),
    Precise(&'a PreciseGram),
}

impl Meat<'_> {
    pub fn rounded(self) -> Gram {
        match self {
            Self::Plain(gram) => gram.clone(),
            Self::Precise(gram) => gram.rounded(),
        }
    }

    fn quadratic_form(self, v: &[f64]) -> f64 {
        match self {
            Self::Plain(gram) => dot(v, &gram.times(v)).max(0.0),
            Self::Precise(gram) => gram.quadratic_form(v).max(0.0),
        }
    }
}

/// Each variance takes a pass over a sparse factor. Levels have theirs only if their number times
/// the factor's entries is at most this.
pub const MOST_WORK: usize = 1 << 35;

/// Returns the terms that can have a variance, in the order in which they are reported: not those `lost`.
pub fn known(
    (inverse, structure, lost): (&Inverse, &Structure, &[usize]),
    is_sandwich: bool,
    layout: &Layout,
) -> Vec<usize> {
    let mut is_known = vec![false; layout.terms];
    let is_rescued = |term: &usize| {
        inverse.rescued.iter().any(|way| way[*term] != 0.0) && !structure.aliased.contains(term)
    };
    inverse.kept().chain(layout.free().filter(is_rescued)).for_each(|term| is_known[term] = true);
    lost.iter().for_each(|&term| is_known[term] = false);
    // The sandwich would need the rescued directions' own sums.
    layout
        .order
        .iter()
        .copied()
        .filter(|&it| is_known[it] && (!is_sandwich || inverse.rescued.is_empty()))
        .collect()
}

/// Returns the diagonal of H⁻¹, or with `meat` M that of H⁻¹MH⁻¹, for the `known` terms. Without a factorisation of
/// H, only numeric columns have one.
pub fn variances(
    (inverse, structure, known): (&Inverse, &Structure, &[usize]),
    meat: Option<Meat>,
    problem: &Problem,
) -> Vec<Option<f64>> {
    let layout = problem.layout;
    let (parts, watch) = (structure.reported_combinations(layout), problem.watch);
    let combination = |term: usize| super::covariance::spread(&parts[term], layout.terms);
    let mut variances = vec![None; layout.terms];
    let Some(factors) = inverse.exact().filter(|it| it.sparse_entries() * known.len() <= MOST_WORK)
    else {
        let is_numeric = |&term: &usize| (1..=layout.numeric.len()).contains(&term);
        for term in known.iter().copied().filter(is_numeric) {
            let solved = inverse.solve(&combination(term), watch);
            let classical = || dot(&combination(term), &solved.x);
            let variance = meat.map_or_else(classical, |meat| meat.quadratic_form(&solved.x));
            variances[term] = solved.is_whole.then_some(variance);
        }
        return variances;
    };
    for panel in known.chunks(PANEL).take_while(|_| watch.goes_on()) {
        let found =
            of_panel(panel.iter().map(|&it| combination(it)), (inverse, factors), meat, watch);
        panel.iter().zip(found).for_each(|(&term, variance)| variances[term] = Some(variance));
    }
    variances
}

/// Returns Var(aᵀβ), up to a constant factor, for each of several vectors a. With H = LLᵀ the
/// classical variance is the squared length of L⁻¹a.
fn of_panel(
    vectors: impl ExactSizeIterator<Item = Vec<f64>>,
    (inverse, factors): (&Inverse, &Elimination),
    meat: Option<Meat>,
    watch: &dyn Watch,
) -> Vec<f64> {
    let (core, mut outside) = (&factors.core, Vec::new());
    let mut columns = Mat::zeros(core.kept.len(), vectors.len());
    for (at, mut v) in vectors.enumerate() {
        let rescued: f64 = inverse.rescued.iter().map(|way| dot(way, &v).powi(2)).sum();
        let halfway = factors.forward(&mut v);
        outside.push((rescued + dot(&halfway, &halfway), meat.map(|_| halfway)));
        core.kept.iter().enumerate().for_each(|(i, &(term, by))| columns[(i, at)] = v[term] * by);
    }
    core.forward_panel(&mut columns);
    let variance = |(at, (squares, halfway)): (usize, (f64, Option<Vec<f64>>))| {
        let in_core = columns.col_as_slice(at);
        match meat.zip(halfway) {
            None => squares + dot(in_core, in_core),
            Some((meat, halfway)) => meat
                .quadratic_form(&factors.backward(&halfway, core.finish_solving(in_core.to_vec()))),
        }
    };
    outside.into_iter().enumerate().take_while(|_| watch.goes_on()).map(variance).collect()
}

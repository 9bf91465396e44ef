//! The variances of the reported coefficients, which are about 0 and not about the centres.

use faer::Mat;

use crate::design::Layout;
use crate::linalg::{Cholesky, Gram, PANEL, PreciseGram, dot};
use crate::solver::Information;

/// The middle of the sandwich estimate, Σ (weight·slope)²·x·xᵀ.
#[derive(Clone, Copy)]
pub enum Meat<'a> {
    Plain(&'a Gram),
    Precise(&'a PreciseGram),
}

/// Returns the diagonal of H⁻¹, or with `meat` M that of H⁻¹MH⁻¹, for the terms that have one.
pub fn variances(
    information: &Information,
    meat: Option<Meat>,
    layout: &Layout,
) -> Vec<Option<f64>> {
    let Information { factors, lost, .. } = information;
    let parts = reported_combinations(information, layout);
    let mut places = vec![None; layout.terms];
    for (place, &(term, scale)) in factors.kept.iter().enumerate() {
        places[term] = lost.binary_search(&term).is_err().then_some((place, scale));
    }

    let mut variances = vec![None; layout.terms];
    let known: Vec<usize> = (0..layout.terms).filter(|&term| places[term].is_some()).collect();
    for panel in known.chunks(PANEL) {
        let mut columns = Mat::zeros(factors.kept.len(), panel.len());
        for (at, &term) in panel.iter().enumerate() {
            for &(other, part) in &parts[term] {
                places[other].iter().for_each(|&(place, by)| columns[(place, at)] += part * by);
            }
        }
        factors.forward_panel(&mut columns);
        for (at, &term) in panel.iter().enumerate() {
            variances[term] = Some(variance(factors, columns.col_as_slice(at), meat));
        }
    }
    variances
}

/// Returns each reported coefficient as a linear combination: that of its own term, plus multiples
/// of those of the numeric terms.
fn reported_combinations(information: &Information, layout: &Layout) -> Vec<Vec<(usize, f64)>> {
    let mut parts = Vec::from_iter((0..layout.terms).map(|term| vec![(term, 1.0)]));
    for column in &layout.numeric {
        let mut unit = vec![0.0; layout.terms];
        unit[column.term] = 1.0;
        information.structure.uncentre(&mut unit, layout);
        unit[column.term] -= 1.0;
        for (parts, part) in parts.iter_mut().zip(unit).filter(|(_, part)| *part != 0.0) {
            parts.push((column.term, part));
        }
    }
    parts
}

/// Returns Var(aᵀβ) up to a constant factor. `halfway` is L⁻¹a, where H = LLᵀ.
fn variance(factors: &Cholesky, halfway: &[f64], meat: Option<Meat>) -> f64 {
    let Some(meat) = meat else { return dot(halfway, halfway) };
    let v = factors.finish_solving(halfway.to_vec());
    match meat {
        Meat::Plain(gram) => dot(&v, &gram.times(&v)).max(0.0),
        Meat::Precise(gram) => gram.quadratic_form(&v).max(0.0),
    }
}

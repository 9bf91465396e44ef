//! Minimising a quadratic with an L1 penalty, exactly.
//!
//! Given which coefficients are 0 and the signs of the rest, one Newton step finds the minimum. So
//! the search guesses the signs, and corrects them from that step (Hintermüller, Ito and Kunisch,
//! 2002). That is quick near the optimum, but can cycle where columns are collinear. An
//! [interior point](super::interior) then supplies the guess.

use super::interior::InteriorPoint;
use super::penalty::Penalty;
use crate::design::Layout;
use crate::linalg::{Effort, Inverse, System, Watch, add_scaled, difference, dot};

/// The diagonal is raised by this share of itself, so that collinear columns can all be active.
pub const DIAGONAL_JITTER: f64 = 1e-10;
/// A coefficient leaves 0 only if its gradient exceeds its penalty by this share. Collinear columns
/// often tie.
const TIE: f64 = 1e-8;
/// Each solve may leave this share of its residual, and is repeated once the signs hold.
const SOLVE_TOLERANCE: f64 = 1e-6;
const MOST_REFINEMENTS: usize = 8;
/// The Gram matrix can't show a curvature that is less than this share of its diagonal.
const LEAST_CURVATURE: f64 = 1e-15;
/// A slope that is less than this share of the penalty's is rounding.
const LEAST_SLOPE: f64 = 1e-10;
/// A refinement that gains less than this share of the first solve's gain is the last.
const NEGLIGIBLE_GAIN: f64 = 1e-10;
/// The interior point is tried as a guess each time that its gap has shrunk to one of these shares.
const GAPS: [f64; 3] = [1e-8, 1e-11, 1e-14];

/// How near a search came to the minimum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reached {
    Exactly,
    /// It went along a direction so flat that the Gram matrix holds few digits of its curvature.
    Roughly,
    No,
}

/// A quadratic model of the loss, and the penalty.
pub struct Lasso<'a> {
    pub system: &'a System,
    pub layout: &'a Layout,
    pub penalty: &'a Penalty,
    /// What the model adds to the Gram matrix's diagonal, besides the L2 penalty.
    pub damping: &'a [f64],
    /// The point at which the loss has `gradient`.
    pub origin: &'a [f64],
    pub gradient: &'a [f64],
    pub watch: &'a dyn Watch,
}

impl Lasso<'_> {
    /// Returns the best coefficients, and whether they were reached.
    pub fn minimise(&self) -> (Vec<f64>, Reached) {
        if let Some(found) = self.correct_signs(self.origin.to_vec()) {
            return found;
        }
        let (mut interior, mut reached) = (InteriorPoint::new(self), Reached::No);
        for gap in GAPS {
            if !interior.close_gap(gap) {
                break;
            }
            if let Some(found) = self.correct_signs(interior.rounded()) {
                return found;
            }
            reached = if gap < GAPS[0] { Reached::Roughly } else { Reached::No };
        }
        let guess = interior.rounded();
        (if self.gain(&guess) > 0.0 { guess } else { self.origin.to_vec() }, reached)
    }

    /// Returns the curvature along `step` without the flatness, and whether that is above rounding.
    fn curvature(&self, step: &[f64]) -> (f64, bool) {
        let (gram, terms) = (&self.system.gram, || step.iter().map(|it| it * it).enumerate());
        let added: f64 =
            terms().map(|(at, it)| it * (self.penalty.terms[at].l2 + self.damping[at])).sum();
        let diagonal: f64 = terms().map(|(at, it)| it * gram.get(at, at)).sum();
        let (curvature, least) = (added + dot(step, &gram.times(step)), LEAST_CURVATURE * diagonal);
        (curvature.max(least), curvature > least)
    }

    /// Returns by how much the model's objective is lower at `coef` than at the origin.
    pub fn gain(&self, coef: &[f64]) -> f64 {
        let (change, product) = self.product(coef);
        -dot(self.gradient, &change)
            - 0.5 * dot(&change, &product)
            - self.penalty.change(self.origin, coef)
    }

    /// Returns the change from the origin to `coef`, and what it adds to the gradient of the loss.
    fn product(&self, coef: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let change = difference(coef, self.origin);
        let mut product = self.system.gram.times(&change);
        product
            .iter_mut()
            .zip(change.iter().zip(self.damping))
            .for_each(|(it, (x, by))| *it += x * by);
        (change, product)
    }

    /// Returns the gradient at `coef` of all but the L1 penalty.
    pub fn smooth_gradient(&self, coef: &[f64]) -> Vec<f64> {
        let mut gradient = self.product(coef).1;
        add_scaled(&mut gradient, 1.0, self.gradient);
        self.penalty.smooth_gradient(coef, &gradient)
    }

    /// Returns what is added to a term's entry on the diagonal of the Gram matrix.
    pub fn ridge(&self, term: usize) -> f64 {
        self.penalty.terms[term].l2
            + self.damping[term]
            + DIAGONAL_JITTER * self.system.gram.get(term, term)
    }

    /// Returns the minimum, if corrections to the signs of `coef` lead there without stalling.
    fn correct_signs(&self, mut coef: Vec<f64>) -> Option<(Vec<f64>, Reached)> {
        let nets = &self.penalty.terms;
        let mut signs =
            Vec::from_iter(coef.iter().map(|&it| if it == 0.0 { 0.0 } else { it.signum() }));
        let ridge = Vec::from_iter((0..coef.len()).map(|term| self.ridge(term)));
        let penalised = Vec::from_iter(self.layout.free().filter(|&term| nets[term].l1 > 0.0));
        let (mut gradient, mut fewest_wrong) = (self.smooth_gradient(&coef), usize::MAX);
        let mut solved: Option<(Inverse, f64, usize)> = None;
        let (mut is_done, mut reached) = (false, Reached::Exactly);
        while self.watch.goes_on() {
            let mut wrong = 0;
            for &term in &penalised {
                if signs[term] * coef[term] < 0.0 {
                    (signs[term], coef[term], wrong) = (0.0, 0.0, wrong + 1);
                } else if signs[term] == 0.0 && gradient[term].abs() > (1.0 + TIE) * nets[term].l1 {
                    (signs[term], wrong) = (-gradient[term].signum(), wrong + 1);
                }
            }
            if wrong == 0 && is_done {
                return Some((coef, reached));
            }
            if wrong > 0 && solved.take().is_some() {
                reached = Reached::Exactly;
                if wrong >= std::mem::replace(&mut fewest_wrong, wrong - wrong / 3) {
                    return None;
                }
                gradient = self.smooth_gradient(&coef);
            }
            let (inverse, first_gain, refinements) = solved.get_or_insert_with(|| {
                let mut active = self.layout.clone();
                active.pin(penalised.iter().copied().filter(|&term| signs[term] == 0.0));
                (Inverse::new(self.system, &active, &ridge, Effort::STEP, self.watch), 0.0, 0)
            });
            if *refinements >= MOST_REFINEMENTS {
                return Some((coef, reached));
            }
            let uphill =
                Vec::from_iter((0..coef.len()).map(|it| gradient[it] + nets[it].l1 * signs[it]));
            let step = inverse.solve_roughly(&uphill, SOLVE_TOLERANCE, self.watch);
            let slope = dot(&uphill, &step.x);
            if !step.is_whole || !slope.is_finite() {
                return None;
            }
            let of_penalty: f64 = penalised.iter().map(|&it| nets[it].l1 * step.x[it].abs()).sum();
            let is_rounding = slope <= LEAST_SLOPE * of_penalty;
            // The flatness cuts short a step along nearly collinear columns, and a line search makes that up.
            let (curvature, is_known) = if is_rounding || *refinements == 0 {
                (slope, true)
            } else {
                self.curvature(&step.x)
            };
            let length = if curvature > 0.0 { slope / curvature } else { 1.0 };
            let gain = length * slope;
            *first_gain = first_gain.max(gain);
            is_done = (is_rounding && *refinements > 0) || gain <= NEGLIGIBLE_GAIN * *first_gain;
            if !is_done && !is_known {
                reached = Reached::No;
            } else if !is_done
                && reached == Reached::Exactly
                && (length > 2.0 || *refinements + 1 == MOST_REFINEMENTS)
            {
                reached = Reached::Roughly;
            }
            *refinements += 1;
            add_scaled(&mut coef, if is_done { -1.0 } else { -length }, &step.x);
            gradient = self.smooth_gradient(&coef);
        }
        None
    }
}

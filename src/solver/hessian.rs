//! The curvature that a solver has gathered, and what follows from it: the Newton step, and how far
//! the optimum is.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::Problem;
use super::lasso::{Lasso, Reached};
use super::penalty::Penalty;
use super::suspects::{Examined, Findings};
use crate::design::{CONSTANT, Layout};
use crate::linalg::{
    Effort, Gram, Inverse, Nesting, System, Unwatched, Watch, add_scaled, difference, dot,
};
use crate::stats::Sums;

/// The rounding error of a residual, relative to the sizes of the terms that were added to make it.
const RESIDUAL_ROUNDING: f64 = 16.0 * f64::EPSILON;
/// The usual relative rounding error of an `f64` Gram matrix.
pub const GRAM_ROUNDING: f64 = 1e-14;
/// The share of a step that conjugate gradients may leave untaken.
const ITERATION_ERROR: f64 = 1e-6;
/// A bordered matrix is taken to overstate the curvature in no direction by more than this factor.
const BORDER_ERROR: f64 = 1e4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hessian {
    system: System,
    layout: Layout,
    penalty: Penalty,
    effort: Effort,
    /// What is added to each term's curvature to hold back its step.
    damping: Vec<f64>,
    examined: Examined,
    /// The inverse, and what it has shown of the examined suspects.
    #[serde(skip)]
    inverse: OnceLock<Arc<(Inverse, Findings)>>,
}

pub struct Step {
    /// The change to add to the coefficients.
    pub change: Vec<f64>,
    /// The Newton decrement gradientᵀ·H⁻¹·gradient: twice the expected fall in the objective.
    pub decrement: f64,
    /// Whether the search for the step ran to its end. If not, the decrement may be too small.
    pub is_whole: bool,
    /// Whether the step may be well off the minimum of the quadratic model, for rounding in H.
    pub is_rough: bool,
}

/// How far a step moves `eta`, in means weighted by the rows' curvatures.
pub struct Reach {
    /// The largest mean over the rows of one level.
    pub of_a_level: f64,
    /// The root mean square over all the rows.
    pub overall: f64,
}

impl Hessian {
    pub fn new(gram: Gram, layout: Layout, penalty: Penalty) -> Self {
        let (system, damping) = (System::new(gram, layout.terms), vec![0.0; layout.terms]);
        let (examined, inverse) = Default::default();
        Self { system, layout, penalty, effort: Effort::STEP, damping, examined, inverse }
    }

    /// Returns the same Hessian, to be inverted so as to find its aliased terms. A sparse factor may
    /// have up to `most_entries`.
    pub fn finding_aliased(mut self, most_entries: usize) -> Self {
        let effort = Effort { finds_aliased: true, most_entries };
        self.damping.fill(0.0);
        if std::mem::replace(&mut self.effort, effort) != effort {
            self.forget_inverse();
        }
        self
    }

    pub fn with_penalty(self, penalty: Penalty) -> Self {
        Self { penalty, inverse: OnceLock::new(), ..self }
    }

    pub fn damped(self, damping: Vec<f64>) -> Self {
        Self { damping, inverse: OnceLock::new(), ..self }
    }

    /// Returns the same Hessian, in which these suspects are solved for by their own sums.
    pub fn examining(mut self, examined: Examined) -> Self {
        self.layout.pin(examined.terms());
        Self { examined, ..self }
    }

    /// Returns the same Hessian, with an inverse found by other means, which is not serialised.
    pub fn with_inverse(self, inverse: Inverse) -> Self {
        Self { inverse: Arc::new((inverse, Findings::default())).into(), ..self }
    }

    /// Frees the inverse, which is made again if it is needed.
    pub fn forget_inverse(&mut self) {
        self.inverse.take();
    }

    pub fn gram(&self) -> &Gram {
        &self.system.gram
    }

    pub fn into_gram(self) -> Gram {
        self.system.gram
    }

    pub fn into_inverse(mut self, watch: &dyn Watch) -> Inverse {
        self.inverse.take().map_or_else(|| self.invert(watch), Arc::unwrap_or_clone).0
    }

    fn invert(&self, watch: &dyn Watch) -> (Inverse, Findings) {
        let mut ridge = self.penalty.ridge();
        add_scaled(&mut ridge, 1.0, &self.damping);
        let mut inverse = Inverse::new(&self.system, &self.layout, &ridge, self.effort, watch);
        let findings = self.examined.rescue(&mut inverse, &ridge, watch);
        (inverse, findings)
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn damping(&self) -> &[f64] {
        &self.damping
    }

    pub fn penalty(&self) -> &Penalty {
        &self.penalty
    }

    pub fn inverse(&self, watch: &dyn Watch) -> &Inverse {
        &self.inverse.get_or_init(|| self.invert(watch).into()).0
    }

    pub fn findings(&self, watch: &dyn Watch) -> &Findings {
        &self.inverse.get_or_init(|| self.invert(watch).into()).1
    }

    /// Returns whether a step may lack a direction that the next pass would find.
    pub fn is_unsure(&self, watch: &dyn Watch) -> bool {
        self.examined.terms().next().is_some() && self.findings(watch).is_unsure
    }

    /// Returns the same Hessian with an inverse of its own, if it has suspects that another inverse passed over.
    pub fn reexamined(&self, watch: &dyn Watch) -> Cow<'_, Self> {
        let is_unsummed = |it: &Findings| it.rescued.is_empty() && it.flat().next().is_none();
        match self.examined.terms().next().is_some() && is_unsummed(self.findings(watch)) {
            true => Cow::Owned(Self { inverse: OnceLock::new(), ..self.clone() }),
            false => Cow::Borrowed(self),
        }
    }

    /// Returns the terms that are constant, or collinear with earlier ones.
    pub fn aliased(&self, watch: &dyn Watch) -> Vec<usize> {
        let confirmed =
            self.examined.terms().filter(|term| !self.findings(watch).rescued.contains(term));
        self.inverse(watch).aliased().iter().copied().chain(confirmed).collect()
    }

    pub fn nestings(&self, watch: &dyn Watch) -> &[Nesting] {
        self.system.nestings(&self.layout, watch)
    }

    /// Returns how many times shorter [`Hessian::step`] makes a step, for want of the cross
    /// products.
    pub fn overlap(&self) -> f64 {
        if self.gram().has_border() { self.inverse(&Unwatched).core().overlap() } else { 1.0 }
    }

    /// Returns what a step from `coef` adds to the gradient of the quadratic model. A step that was
    /// shortened for the overlap of the terms counts in full, as the overlap makes up the rest.
    pub fn gradient_change(&self, coef: &[f64], gradient: &[f64], change: &[f64]) -> Vec<f64> {
        if !self.gram().has_border() {
            return self.gram().times(change);
        }
        let (steepest, overlap) = (self.penalty.steepest(coef, gradient), self.overlap());
        let product = |at: usize| -steepest[at] - overlap * self.penalty.terms[at].l2 * change[at];
        (0..change.len()).map(|at| if change[at] == 0.0 { 0.0 } else { product(at) }).collect()
    }

    /// Returns whether some term is explained by others without being constant.
    pub fn is_collinear(&self, watch: &dyn Watch) -> bool {
        self.aliased(watch).iter().any(|&term| self.gram().get(term, term) > 0.0)
    }

    /// Returns the Newton step for the objective, given the gradient of half the loss at `coef`.
    pub fn step(&self, coef: &[f64], gradient: &[f64], watch: &dyn Watch) -> Step {
        let Self { system, layout, penalty, damping, .. } = self;
        if penalty.has_l1() && !self.gram().has_border() {
            let lasso = Lasso { system, layout, penalty, damping, origin: coef, gradient, watch };
            let (best, reached) = lasso.minimise();
            let (is_whole, is_rough) = (reached != Reached::No, reached != Reached::Exactly);
            let change = difference(&best, coef);
            return Step {
                decrement: 2.0 * lasso.gain(&best).max(0.0),
                change,
                is_whole,
                is_rough,
            };
        }
        let steepest = penalty.steepest(coef, gradient);
        let solved = self.inverse(watch).solve(&steepest, watch);
        let change = penalty.along(coef, &steepest, &solved.x, self.overlap().recip());
        Step {
            change,
            decrement: dot(&steepest, &solved.x),
            is_whole: solved.is_whole,
            is_rough: false,
        }
    }

    /// Returns the share of the distance to the minimum of the quadratic model that
    /// [`Hessian::step`] may leave.
    pub fn step_error(&self, watch: &dyn Watch) -> f64 {
        if self.gram().has_border() {
            return 1.0;
        }
        if self.penalty.has_l1() {
            return GRAM_ROUNDING;
        }
        let inverse = self.inverse(watch);
        let is_direct = inverse.exact().is_some() && inverse.rescued.is_empty();
        GRAM_ROUNDING * inverse.core().inflation + if is_direct { 0.0 } else { ITERATION_ERROR }
    }

    /// Returns the largest share of its curvature that a term owes to the damping.
    pub fn most_damping(&self) -> f64 {
        let share = |(term, added): (usize, &f64)| added / (added + self.gram().get(term, term));
        self.damping.iter().enumerate().map(share).fold(0.0, f64::max)
    }

    pub fn reach(&self, change: &[f64]) -> Reach {
        let (gram, product) = (self.gram(), self.gram().times(change));
        let levels = (0..product.len())
            .filter(|&term| self.layout.is_indicator(term) && !self.layout.is_pinned(term));
        let of_level = |it: usize| product[it] / (gram.get(it, it) + self.penalty.terms[it].l2);
        Reach {
            // A level with no curvature gives NaN, which `max` passes over.
            of_a_level: levels.map(|it| of_level(it).abs()).fold(0.0, f64::max),
            overall: (dot(change, &product) / gram.get(CONSTANT, CONSTANT)).max(0.0).sqrt(),
        }
    }

    /// Returns whether a step with this decrement is within the rounding of `sums`, taken at
    /// `coef`.
    pub fn is_rounding(
        &self,
        coef: &[f64],
        sums: &Sums,
        decrement: f64,
        problem: &Problem,
    ) -> bool {
        let root = |term: usize| self.gram().get(term, term).sqrt();
        let sizes: f64 = coef.iter().enumerate().map(|(term, coef)| coef.abs() * root(term)).sum();
        // exp is itself rounded, however small `eta` is.
        let of_means =
            if problem.objective.loss.link().is_unitless() { root(CONSTANT) } else { 0.0 };
        let of_targets = problem.spread(sums).abs().sqrt();
        decrement.max(0.0).sqrt() <= RESIDUAL_ROUNDING * (sizes + of_means + of_targets)
    }

    /// Returns how many standard errors `coef` is from the minimum of the quadratic model, or 0 if
    /// `f64` can't tell them apart. `sums` cover every row at `coef`.
    pub fn distance(&self, coef: &[f64], sums: &Sums, step: &Step, problem: &Problem) -> f64 {
        let decrement = step.decrement;
        if self.is_rounding(coef, sums, decrement, problem) {
            return 0.0;
        }
        let rank = if self.penalty.has_l1() { 0 } else { self.inverse(problem.watch).rank() };
        let most = if self.gram().has_border() { BORDER_ERROR * decrement } else { decrement };
        let mut next = coef.to_vec();
        add_scaled(&mut next, 1.0, &step.change);
        // What the penalty gains is no fall in the deviance.
        let fall = decrement + 2.0 * self.penalty.change(coef, &next).min(0.0);
        (most / problem.unit_of_distance(sums, fall.max(0.0), rank)).sqrt()
    }
}

impl Reach {
    /// Returns the share of the step to take where the mean is exponential in `eta`.
    pub fn safe_share(&self) -> f64 {
        safe_share(self.of_a_level.max(self.overall))
    }
}

/// Returns the share to take of a Newton step that moves `eta` this far. A level whose mean is m
/// times too low asks for a step of about m, and needs one of ln m.
pub fn safe_share(reach: f64) -> f64 {
    (1.0 + reach.max(1.0).ln()) / reach.max(1.0)
}

/// Returns vᵀ·`gram`⁻¹·v, over the terms that `gram` tells apart.
pub fn inverse_form(gram: Gram, layout: Layout, v: &[f64]) -> f64 {
    let none = Penalty::none(layout.terms);
    let hessian = Hessian::new(gram, layout, none).finding_aliased(Effort::STEP.most_entries);
    hessian.step(&vec![0.0; v.len()], v, &Unwatched).decrement
}

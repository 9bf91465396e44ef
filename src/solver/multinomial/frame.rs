//! What stays fixed while a multinomial is fitted: its classes, and which coefficients are free.
//!
//! An *entry* is the coefficient of one term for one class, and is numbered term · classes + class. Every class has
//! entries here, so adding the same to all those of a term changes nothing. The reference class is chosen only when
//! they are reported.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::design::{CONSTANT, Layout, triangle};
use crate::linalg::Gram;
use crate::solver::penalty::Penalty;
use crate::solver::start::NUMERIC_PRIOR;
use crate::solver::{Problem, Structure};
use crate::stats::{ClassCount, ClassCounts, CurvatureForm};

/// The whole Hessian is kept for up to this many entries and classes if standard errors need it, and otherwise for half as many.
pub const MOST_JOINT_TERMS: usize = 4096;
pub const MOST_JOINT_CLASSES: usize = 128;
/// Past that, each class has a Gram matrix if they have at most this many numbers in all.
const MOST_IN_BLOCKS: usize = 1 << 22;
/// The entry of a level that a class never has is held this far out, where its rows give the class no weight.
pub const HIDDEN: f64 = 150.0;
/// Levels cover every row if their weights add up to within this share of the whole.
const WEIGHT_ROUNDING: f64 = 1e-12;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame {
    pub classes: Vec<(String, ClassCount)>,
    pub places: Arc<BTreeMap<String, usize>>,
    pub structure: Structure,
    /// The layout of one class, in which the aliased terms are pinned.
    pub layout: Layout,
    /// The Gram matrix of the rows under their own weights.
    pub gram: Gram,
    /// The entries whose best values are −∞, ascending.
    pub hidden: Vec<usize>,
    pub form: CurvatureForm,
    pub wants_errors: bool,
}

impl Frame {
    pub fn new(counts: ClassCounts, gram: Gram, wants_errors: bool, problem: &Problem) -> Self {
        let mut classes = Vec::from_iter(counts.0);
        let number = |label: &str| label.parse::<f64>().ok().filter(|it| it.is_finite());
        if classes.iter().all(|it| number(&it.0).is_some()) {
            let whole = |label: &str| label.parse::<i128>().ok();
            classes.sort_by(|(a, _), (b, _)| {
                number(a)
                    .partial_cmp(&number(b))
                    .unwrap_or(std::cmp::Ordering::Equal)
                    .then(whole(a).cmp(&whole(b)))
            });
        }
        let (mut layout, count, hessian) =
            (problem.layout.clone(), classes.len(), problem.hessian(gram));
        let structure = Structure::find(&hessian, &mut vec![0.0; layout.terms], problem);
        layout.pin(structure.aliased.iter().copied());
        let is_hidden = |&entry: &usize| {
            !problem.objective.is_penalised()
                && layout.is_indicator(entry / count)
                && problem.moments.terms[entry / count].weight > 0.0
                && !classes[entry % count].1.has(entry / count)
        };
        let share = if wants_errors { 1 } else { 2 };
        let form = if count * layout.terms * share <= MOST_JOINT_TERMS
            && count * share <= MOST_JOINT_CLASSES
        {
            CurvatureForm::Joint
        } else if count * triangle(layout.terms) <= MOST_IN_BLOCKS {
            CurvatureForm::Blocks
        } else {
            CurvatureForm::Diagonal
        };
        Self {
            places: Arc::new(classes.iter().map(|it| it.0.clone()).zip(0..).collect()),
            hidden: (0..count * layout.terms).filter(is_hidden).collect(),
            wants_errors: wants_errors && form == CurvatureForm::Joint,
            gram: hessian.into_gram(),
            classes,
            structure,
            layout,
            form,
        }
    }

    pub fn count(&self) -> usize {
        self.classes.len()
    }

    pub fn entries(&self) -> usize {
        self.count() * self.layout.terms
    }

    /// Returns whether the whole Hessian is kept and there are no shrunk levels, so that a step can be Newton's own.
    pub fn is_direct(&self) -> bool {
        self.form == CurvatureForm::Joint && self.layout.shrunk.is_empty()
    }

    pub fn is_hidden(&self, entry: usize) -> bool {
        self.hidden.binary_search(&entry).is_ok()
    }

    /// Returns the entries that may move.
    pub fn free(&self) -> impl Iterator<Item = usize> {
        self.layout
            .free()
            .flat_map(|term| term * self.count()..(term + 1) * self.count())
            .filter(|&it| !self.is_hidden(it))
    }

    /// Returns a typical size of a term's values: the root mean square of a number, and otherwise 1.
    pub fn size_of(&self, term: usize, problem: &Problem) -> f64 {
        let size = (problem.moments.terms[term].squares / problem.moments.weight()).sqrt();
        if self.layout.holds_numbers(term) && size > 0.0 { size } else { 1.0 }
    }

    /// Returns one class's part of a vector of entries.
    pub fn of_class(&self, all: &[f64], class: usize) -> Vec<f64> {
        all.iter().skip(class).step_by(self.count()).copied().collect()
    }

    /// Returns the entries of the model that has only the classes' shares, and its deviance.
    pub fn null_model(&self, problem: &Problem) -> (Vec<f64>, f64) {
        let (mut coef, mut deviance) = (vec![0.0; self.entries()], 0.0);
        for (at, (_, class)) in self.classes.iter().enumerate() {
            let share = if self.layout.intercept {
                class.weight / problem.moments.weight()
            } else {
                (self.count() as f64).recip()
            };
            deviance -= 2.0 * class.weight * share.ln();
            coef[CONSTANT + at] = if self.layout.intercept { share.ln() } else { 0.0 };
        }
        (coef, deviance)
    }

    /// Returns the penalty on each term, for rows of this total weight. In the sample it includes a prior that is worth about one row.
    pub fn penalty(&self, weight: f64, is_sample: bool, problem: &Problem) -> Penalty {
        let (mut penalty, moments) = (problem.penalty(), problem.moments);
        for (term, net) in penalty.terms.iter_mut().enumerate().filter(|_| is_sample) {
            *net = net.rescaled(weight / moments.weight(), 1.0);
            let size = if self.layout.holds_numbers(term) {
                NUMERIC_PRIOR * moments.terms[term].squares / moments.weight()
            } else {
                1.0
            };
            net.l2 += size * moments.mean_weight();
        }
        penalty
    }

    /// Lowers the penalty of `coef` along the directions that change no prediction, in which a lasso's steps would only creep.
    pub fn lighten(&self, coef: &mut [f64], penalty: &Penalty, problem: &Problem) {
        let count = self.count();
        let shift = |coef: &mut [f64], entries: Vec<usize>| {
            let by = penalty.terms[entries[0]].centre(entries.iter().map(|&it| coef[it]).collect());
            entries.into_iter().for_each(|it| coef[it] -= by);
            by
        };
        let is_whole = |terms: &&Vec<usize>| {
            let weight: f64 = terms.iter().map(|&it| problem.moments.terms[it].weight).sum();
            self.layout.intercept
                && terms
                    .iter()
                    .all(|&it| self.layout.is_indicator(it) && !self.layout.is_pinned(it))
                && (weight / problem.moments.weight() - 1.0).abs() < WEIGHT_ROUNDING
        };
        for (terms, class) in self
            .layout
            .factors
            .iter()
            .filter(is_whole)
            .flat_map(|it| (0..count).map(move |class| (it, class)))
        {
            coef[CONSTANT + class] +=
                shift(coef, terms.iter().map(|term| term * count + class).collect());
        }
        for term in self.layout.free().filter(|term| penalty.terms[term * count].is_active()) {
            shift(coef, (term * count..(term + 1) * count).collect());
        }
    }

    /// Returns the penalty on each entry, given that on each term.
    pub fn for_entries(&self, penalty: &Penalty) -> Penalty {
        Penalty {
            terms: penalty
                .terms
                .iter()
                .flat_map(|&it| std::iter::repeat_n(it, self.count()))
                .collect(),
            slots: Vec::new(),
        }
    }
}

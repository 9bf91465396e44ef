//! The test of convergence, which every solver uses.
//!
//! The Newton decrement bounds the gain that remains, provided that the rows keep their curvature
//! over the Newton step: the slopes that it predicts are then a feasible dual point. One row with a
//! far value can hold nearly all of a column's curvature and be about to lose it, and then the
//! decrement is tiny at any distance. So a fit has converged only if, as well, the numbers in its
//! step move no row by more than half the span of its curvature. A level's rows all hold 1, so none
//! of them is far. That move is bounded from the columns' extremes. Where the bound is too high, as when
//! columns cancel, the next pass measures it.
//!
//! Rows whose loss is vanishing never stop moving. They can gain no more than the loss that they
//! have left, so the next pass leaves them out, and the test is made of the other rows, plus that
//! loss. Then either the others have a long step to take, and the rows were far values that hid
//! it, or they have no curvature left in some direction, and the rows are separated.

use serde::{Deserialize, Serialize};

use super::Problem;
use crate::design::CONSTANT;
use crate::linalg::add_scaled;
use crate::stats::{Probe, ProbeSums, Sums};

/// No row may move by more than this share of the span of its curvature.
pub const MAX_ETA_CHANGE: f64 = 0.5;
/// A step that may move some row this many spans is probed, in case that row makes it fail.
const FAR_MOVE: f64 = 8.0;
/// Rows that a far value moves are left out once the fit seems this many standard errors away.
const SEEMS_NEAR: f64 = 4.0;
/// A step without the runaway rows is given up if a single row allows less than this share of it.
const LEAST_LEAP: f64 = 1e-3;
/// A separated fit is held to the root of the tolerance only where that is under this.
const MOST_LOOSE_TOLERANCE: f64 = 0.01;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Convergence {
    /// What the next pass is to look at.
    probe: Option<Probe>,
    /// Whether rows are looked at only when nothing else will do, as the backend must reread them.
    is_sparing: bool,
    /// Whether separation is to be found, and not just allowed for.
    finds_separation: bool,
    /// How many times runaway rows have been left out to no purpose.
    misses: i32,
    /// Whether the last step left out rows that still had some loss.
    is_leap: bool,
    /// The last Newton step, if only the bound on its moves kept it from passing.
    doubted: Option<Vec<f64>>,
    /// What the last pass that was judged left out.
    left_out: LeftOut,
    /// Whether the fit has converged, and the next pass is only to find what is separated.
    is_closing: bool,
    /// Whether the runaway rows have proved not to be separated.
    is_strict: bool,
    /// The sum of the steps that were lengthened to hasten runaway rows, if any were.
    strides: Vec<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum LeftOut {
    #[default]
    Nothing,
    Runaways,
    /// A row that seemed to be running away stopped the step of the others, so it holds the fit where
    /// it is. This many more passes that leave out rows keep all that have any curvature.
    AWall(u32),
}

/// A Newton step from a point at which every row was summed.
pub struct NewtonStep<'a> {
    pub change: &'a [f64],
    /// How many standard errors the point is from the minimum of the quadratic model.
    pub distance: f64,
    /// The share of that distance that the step may leave, for errors in the model.
    pub error: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// The fit is within the tolerance once it has taken the step.
    ConvergedAfterStep,
    /// The fit is within the tolerance as it stands, and the step may not be safe.
    Converged,
    Step,
    /// The same point must be summed again, with or without the runaway rows.
    SumAgain,
}

impl Verdict {
    pub fn is_converged(self) -> bool {
        matches!(self, Self::ConvergedAfterStep | Self::Converged)
    }

    pub fn takes_step(self) -> bool {
        matches!(self, Self::ConvergedAfterStep | Self::Step)
    }
}

impl Convergence {
    pub fn new(is_sparing: bool, finds_separation: bool) -> Self {
        Self { is_sparing, finds_separation, ..Self::default() }
    }

    pub fn set_finds_separation(&mut self, finds_separation: bool) {
        self.finds_separation = finds_separation;
        self.is_closing &= finds_separation;
    }

    /// Takes note that the rows have shown a direction that the last verdict knew nothing of.
    pub fn reopen(&mut self) {
        self.is_closing = false;
    }

    pub fn probe(&self) -> Option<&Probe> {
        self.probe.as_ref()
    }

    /// Returns the change whose runaway rows the next pass leaves out. That pass needs a Gram
    /// matrix.
    pub fn omitting(&self) -> Option<&[f64]> {
        self.probe.as_ref()?.omitting.as_deref()
    }

    /// Returns the distance at which runaway rows are looked at, and at which a separated fit ends. The
    /// loss that such rows have left is its square, and they sway the other terms by no more than that.
    fn loose_tolerance(&self, problem: &Problem) -> f64 {
        let tolerance = problem.tolerance;
        match self.finds_separation && !self.is_strict {
            true => tolerance.max(tolerance.sqrt().min(MOST_LOOSE_TOLERANCE)),
            false => tolerance,
        }
    }

    /// Takes note that a fit which converged without its runaway rows is not separated, and so must meet
    /// the tolerance itself. Returns the verdict that then holds.
    pub fn tighten(
        &mut self,
        estimate: &NewtonStep,
        sums: &Sums,
        problem: &Problem,
    ) -> Option<Verdict> {
        if self.loose_tolerance(problem) == problem.tolerance {
            return None;
        }
        self.is_strict = true;
        if std::mem::take(&mut self.is_closing) {
            self.probe = None;
            return Some(Verdict::SumAgain);
        }
        Some(self.judge(estimate, sums, problem))
    }

    pub fn judge(&mut self, estimate: &NewtonStep, sums: &Sums, problem: &Problem) -> Verdict {
        if self.is_closing {
            // A stride also holds the moves of sound rows. If it has left those out, the sums are not the fit's.
            let omitted = sums.probe.omitted;
            if omitted > 0.0 && omitted > problem.unit_of_distance(sums, 0.0, 0) {
                self.is_closing = false;
                self.miss();
                return Verdict::SumAgain;
            }
            return Verdict::Converged;
        }
        let (&NewtonStep { change, distance, error }, tolerance) =
            (estimate, self.loose_tolerance(problem));
        match (self.omitting(), self.left_out) {
            (Some(_), LeftOut::AWall(passes @ 1..)) => self.left_out = LeftOut::AWall(passes - 1),
            (Some(_), _) => self.left_out = LeftOut::Runaways,
            (None, LeftOut::Runaways) => self.left_out = LeftOut::Nothing,
            (None, _) => {}
        }
        let omitted = match sums.probe.omitted {
            0.0 => 0.0,
            deviance => (deviance / problem.unit_of_distance(sums, 0.0, 0)).sqrt(),
        };
        self.is_leap = 2.0 * omitted * omitted > tolerance * tolerance;
        if self.is_leap && distance < 2.0 * omitted {
            self.miss();
            return Verdict::SumAgain;
        }
        let (of_all, mut of_kept) =
            (moves(change, &[], problem), moves(change, &sums.probe.furthest, problem));
        let span = problem.objective.loss.curvature_span();
        if let Some(most) = sums.probe.most_move.map(|it| it / span) {
            (of_kept.by_numbers, of_kept.by_all) =
                (of_kept.by_numbers.min(most), of_kept.by_all.min(most));
        }
        let is_running = self.omitting().is_some() || of_kept.by_all > MAX_ETA_CHANGE;
        let tolerance = if is_running { tolerance } else { problem.tolerance };
        let is_within = |distance: f64| distance.hypot(omitted) < tolerance;
        // A long stride can leave rows with so little curvature that they no longer move.
        let has_strided = self.finds_separation && !self.strides.is_empty();
        if of_all.by_all <= MAX_ETA_CHANGE && is_within(distance * error) && !has_strided {
            return Verdict::ConvergedAfterStep;
        }
        if !is_within(distance) || (distance > 0.0 && of_kept.by_numbers > MAX_ETA_CHANGE) {
            self.doubted = is_within(distance).then(|| change.to_vec());
            return Verdict::Step;
        }
        if !self.finds_separation || (of_kept.by_all <= MAX_ETA_CHANGE && !has_strided) {
            return Verdict::Converged;
        }
        let mut change = self.omitting_also(change.to_vec());
        add_scaled(&mut change, 1.0, &std::mem::take(&mut self.strides));
        let omitting = Some(change);
        (self.probe, self.is_closing) =
            (Some(Probe { step: Vec::new(), descent: 0.0, omitting, measuring: None }), true);
        Verdict::SumAgain
    }

    pub fn note_stride(&mut self, step: &[f64]) {
        self.strides.resize(step.len(), 0.0);
        add_scaled(&mut self.strides, 1.0, step);
    }

    fn miss(&mut self) {
        (self.probe, self.misses, self.is_leap) = (None, self.misses + 1, false);
    }

    /// Adds to `change` the one whose runaway rows were left out. Those stay out, though the step of
    /// the others no longer moves them.
    fn omitting_also(&self, mut change: Vec<f64>) -> Vec<f64> {
        add_scaled(&mut change, 1.0, self.omitting().unwrap_or_default());
        change
    }

    /// Takes note of a step, along which the objective first falls at the rate `descent`, from a
    /// point that seemed `distance` away.
    pub fn expect(&mut self, step: Vec<f64>, descent: f64, distance: f64, problem: &Problem) {
        let (moves, is_first_try) =
            (moves(&step, &[], problem), self.misses == 0 && !self.is_sparing);
        let near = match is_first_try && moves.by_one_number > MAX_ETA_CHANGE {
            true => SEEMS_NEAR,
            false => self.loose_tolerance(problem) * 0.5f64.powi(self.misses.max(1)),
        };
        let is_wanted = moves.by_numbers > MAX_ETA_CHANGE || self.omitting().is_some();
        let omitting = (distance < near && is_wanted).then(|| {
            if matches!(self.left_out, LeftOut::AWall(_)) {
                return vec![0.0; step.len()];
            }
            // A far value is looked for first, and levels that are still settling would hide it.
            let is_level = |term: usize| self.misses < 2 && problem.layout.is_indicator(term);
            let change =
                step.iter().enumerate().map(|(term, &it)| if is_level(term) { 0.0 } else { it });
            match distance < self.loose_tolerance(problem) {
                true => self.omitting_also(change.collect()),
                false => change.collect(),
            }
        });
        let may_fail = moves.by_one_number > FAR_MOVE && !self.is_sparing;
        let measuring = self.doubted.take().filter(|_| !self.is_sparing || omitting.is_some());
        let is_probed = omitting.is_some() || measuring.is_some() || may_fail;
        self.probe = is_probed.then_some(Probe { step, descent, omitting, measuring });
    }

    /// Takes note that a step raised the objective, and returns the share of it to try instead.
    /// `guess` is the line search's, and `penalty` gives the penalty at each share.
    pub fn retreat(&mut self, guess: f64, sums: &ProbeSums, penalty: impl Fn(f64) -> f64) -> f64 {
        let share = sums.best_share(penalty).unwrap_or(guess);
        if self.left_out == LeftOut::Runaways && share < LEAST_LEAP && !self.is_leap {
            // The wall is found for one row. If many share it they are past it, and each step divides their loss by e.
            self.left_out = LeftOut::AWall(sums.walled.max(1).ilog2());
            self.probe.iter_mut().for_each(|probe| probe.omitting = None);
        }
        if self.is_leap && share < LEAST_LEAP {
            // A row that was left out holds the fit where it was.
            self.miss();
            return 0.0;
        }
        if let Some(probe) = &mut self.probe {
            probe.step.iter_mut().for_each(|change| *change *= share);
            (probe.descent, probe.measuring) = (share * probe.descent, None);
            if self.is_leap {
                (probe.omitting, self.misses) = (None, self.misses + 1);
            }
        }
        self.is_leap = false;
        share
    }
}

/// Bounds on how far a step moves a row, in spans of its curvature.
pub struct Moves {
    /// The most that one term that holds numbers moves any row.
    pub by_one_number: f64,
    /// The most that any one term does.
    pub by_one_term: f64,
    /// The most that the terms that hold numbers do together.
    by_numbers: f64,
    pub by_all: f64,
}

/// Returns how far `change` can move a row. `furthest` has each numeric column's furthest value
/// among the rows that count, or is empty if they all do.
pub fn moves(change: &[f64], furthest: &[f64], problem: &Problem) -> Moves {
    let (layout, span) = (problem.layout, problem.objective.loss.curvature_span());
    let moved = |term: usize| {
        let own = term.checked_sub(1).and_then(|column| furthest.get(column));
        change[term].abs() * own.unwrap_or(&problem.moments.terms[term].furthest) / span
    };
    let most = |terms: &mut dyn Iterator<Item = usize>| terms.map(moved).fold(0.0, f64::max);
    let mut flags = Vec::from_iter(layout.numeric.iter().filter_map(|column| column.missing));
    flags.dedup();
    let apart = (CONSTANT..=layout.numeric.len()).chain(flags).map(moved);
    let levels = layout.factors.iter().map(|terms| most(&mut terms.iter().copied()));
    let slopes = layout
        .factors
        .iter()
        .map(|terms| most(&mut terms.iter().copied().filter(|&it| layout.holds_numbers(it))));
    Moves {
        by_one_number: most(&mut (0..change.len()).filter(|&term| layout.holds_numbers(term))),
        by_one_term: most(&mut (0..change.len())),
        by_numbers: (1..=layout.numeric.len()).map(moved).chain(slopes).sum(),
        by_all: apart.chain(levels).sum(),
    }
}

//! Getting near the optimum in one epoch. `sgd` and `newton` both begin this way.
//!
//! 1. A fit to a small sample gives the starting point.
//! 2. Epoch 1 takes mini-batches that grow. Each adds its gradient and curvature to a quadratic
//!    model of the loss so far, and the coefficients move to that model's minimum. For least
//!    squares with an exact Gram matrix this is recursive least squares, which ends at the optimum
//!    in any row order.
//!
//! From a warm start the first rows would only lead away, so the coefficients move once, at the
//! end.

use serde::{Deserialize, Serialize};

use super::convergence::moves;
use super::hessian::Hessian;
use super::line_search::LineSearch;
use super::penalty::Penalty;
use super::structure::Structure;
use super::{Coefficients, Coverage, Objective, Problem, Quadratic, Share, Solution, Span};
use crate::design::{CONSTANT, Layout};
use crate::linalg::{Gram, Unwatched, add_scaled, dot, has_many_levels};

use crate::stats::{GramKind, Request, Sums, Thinning, Totals};

/// Up to this many numeric columns, an exact Gram matrix costs little beside decoding them.
const EXACT_COLUMNS: usize = 24;
/// The work, in rows × numeric columns², that a step over all the data may spend on its Gram
/// matrix.
const GRAM_BUDGET: u64 = 1 << 29;
/// However wide the data, a step's Gram matrix is estimated from this many rows for each column.
const LEAST_ROWS_PER_COLUMN: u64 = 20;
/// A term with less than this share unexplained by earlier ones is nearly collinear with them.
const NEARLY_COLLINEAR: f64 = 1e-4;
/// The rows that matter to H are taken to move up to this many times the root mean square.
pub const USUAL_EXTENT: f64 = 4.0;
/// A drift is capped at e to this power, so that products of drifts stay finite.
const MOST_LOG_DRIFT: f64 = 30.0;
/// A mini-batch is of no use if it has this many times the deviance of all the rows before it.
const DROWNING: f64 = 1e4;
/// A deviance that steps have cut to under this share has lost too many digits to be used.
pub const LEAST_LOSS_LEFT: f64 = 1e-6;
const MOST_SAMPLE_PASSES: u32 = 30;
/// The sample's fit is good enough once a step starts within this many of its standard errors.
const SAMPLE_TOLERANCE: f64 = 5.0;
/// The prior's precision for a standardised numeric column, relative to that for a level.
pub const NUMERIC_PRIOR: f64 = 0.01;
/// Many numeric columns overfit the first rows, whose gradients then mislead for the rest of the
/// epoch. So in epoch 1 their prior's precision grows as the square of their count, and is 1 at
/// this count.
const UNIT_PRIOR_COLUMNS: f64 = 140.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum StartPhase {
    #[default]
    Sample,
    /// A pass finds the mean target, as the sample had no events, or only events.
    Survey,
    Epoch,
    /// The epoch is taken in one step: after a survey, or if the backend has no mini-batches.
    Whole,
    /// A pass finds the curvature alone, as the coefficients are near the optimum already.
    Near,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Start {
    phase: StartPhase,
    sample_passes: u32,
    search: LineSearch,
    pub coef: Vec<f64>,
    hessian: Option<Hessian>,
    /// The quadratic model's gradient at `coef`, which is not 0 after a shortened step.
    gradient: Vec<f64>,
    /// The number of rows in the quadratic model. The sample counts only once the epoch has read
    /// it.
    rows: f64,
    /// Σ (stride − 1) over the rows in H: rows² times the variance that thinning gave its entries.
    pub thinning_noise: f64,
    /// Roughly the mean factor by which the rows' curvatures have changed since they were gathered.
    pub drift: f64,
    /// The deviance of the epoch's rows so far.
    deviance: f64,
    /// The quadratic model's deviance at `coef`. For least squares with an exact Gram matrix, it is the rows' own.
    modelled: f64,
    /// Whether the loss overflowed or nearly, after which the rest of the epoch is of no use.
    pub has_overflowed: bool,

    is_warm: bool,
}

/// Returns the kind of Gram matrix for a step: thinned to one random row in every few if that
/// estimates it well enough, and otherwise exact.
pub fn thinning(earlier: &Hessian, earlier_rows: f64, share: &Share) -> GramKind {
    let &Share { rows, rows_in_pass, .. } = share;
    let columns = earlier.layout().numeric.len();
    // Where columns are collinear or nearly so, an ordinary-looking row may be what separates them.
    if columns <= EXACT_COLUMNS
        || earlier.gram().is_sparse()
        || !earlier.nestings(&Unwatched).is_empty()
        || earlier.is_collinear(&Unwatched)
        || earlier.inverse(&Unwatched).core().least_unexplained() < NEARLY_COLLINEAR
    {
        return GramKind::Exact;
    }
    // The final error is least when each step's share of the budget goes as the root of its size.
    let (columns, part) = (columns as u64, (rows as f64 / rows_in_pass as f64).sqrt());
    let wanted = ((GRAM_BUDGET / columns.pow(2)) as f64 * part) as u64;
    match (rows / wanted.max(LEAST_ROWS_PER_COLUMN * columns)) as usize {
        0 | 1 => GramKind::Exact,
        stride => GramKind::Thinned(Thinning::new(stride, earlier.gram(), earlier_rows)),
    }
}

/// Returns what a request's thinning adds to [`Start::thinning_noise`].
pub fn thinning_noise(request: &Request, rows: f64) -> f64 {
    match &request.gram {
        GramKind::Thinned(thinning) => (thinning.stride() - 1) as f64 * rows,
        _ => 0.0,
    }
}

impl Start {
    pub fn near() -> Self {
        Self { phase: StartPhase::Near, search: LineSearch::near(), ..Self::default() }
    }

    /// Returns the start for rows that have no sample.
    pub fn surveying() -> Self {
        Self { phase: StartPhase::Survey, ..Self::default() }
    }

    /// Returns a start that has ended where it began, with this Hessian of all the rows.
    pub fn ended(hessian: Hessian) -> Self {
        Self { phase: StartPhase::Whole, hessian: Some(hessian), ..Self::default() }
    }

    /// Moves to the point at which a warm start's sums are taken. This is called before each step.
    pub fn start_from(&mut self, coef: Vec<f64>) {
        (self.coef, self.is_warm) = (coef, true);
    }

    /// Returns the coefficients to go on from. Until the sample's fit is done they are a worse start
    /// than a fresh run would find.
    pub fn learnt(&self) -> Option<Coefficients> {
        let has_begun = !matches!(self.phase, StartPhase::Sample | StartPhase::Survey);
        (has_begun && !self.coef.is_empty()).then(|| Coefficients::of_terms(self.coef.clone()))
    }

    /// Returns the line search for the descent that follows.
    pub fn next_search(&self) -> LineSearch {
        if self.phase == StartPhase::Near { LineSearch::near() } else { LineSearch::default() }
    }

    pub fn has_accepted(&self) -> bool {
        !self.has_overflowed && (self.phase != StartPhase::Sample || !self.search.is_retrying)
    }

    pub fn span(&self) -> Span {
        match self.phase {
            StartPhase::Sample => Span::Sample,
            StartPhase::Epoch => Span::Growing,
            StartPhase::Survey | StartPhase::Near => Span::Survey,
            StartPhase::Whole => Span::Whole,
        }
    }

    pub fn request(&self, objective: &Objective, share: &Share) -> Request {
        let curvature = match (self.phase, &self.hessian) {
            (StartPhase::Sample, _)
                if self.sample_passes == 0 && !objective.loss.is_least_squares() =>
            {
                GramKind::None
            }
            (StartPhase::Survey, _) => GramKind::None,
            _ if self.has_overflowed && self.hessian.is_some() => GramKind::None,
            // The first mini-batch is the sample, whose Gram matrix is known.
            (StartPhase::Epoch, Some(_)) if self.rows == 0.0 => GramKind::None,
            (StartPhase::Epoch, Some(hessian)) => thinning(hessian, self.rows, share),
            _ => GramKind::Exact,
        };
        Request {
            weighting: match self.phase {
                StartPhase::Epoch => self.search.cautious_weighting(),
                _ => self.search.weighting(),
            },
            is_for_gram_only: self.phase == StartPhase::Near,
            ..objective.request(self.coef.clone(), curvature)
        }
    }

    /// Returns the quadratic of the sample, or that of all the rows once `sums` complete them.
    pub fn quadratic(&self, sums: &Sums, coverage: Coverage) -> Option<Quadratic> {
        let kept =
            self.hessian.as_ref().map(Hessian::gram).filter(|_| self.phase == StartPhase::Epoch);
        let mut all = Quadratic::of(&self.coef, sums, kept).filter(|_| !self.has_overflowed)?;
        if let Some(kept) = kept.filter(|_| sums.gram.is_some()) {
            all.gram.merge(kept, &Vec::from_iter(0..kept.terms()));
        }
        add_scaled(&mut all.gradient, 1.0, &self.gradient);
        all.deviance += self.modelled;
        (self.phase == StartPhase::Sample || coverage != Coverage::Part).then_some(all)
    }

    pub fn repenalise(&mut self) {
        self.search.forget();
    }

    /// Takes the sums of one step, and returns whether the start is over.
    pub fn step(
        &mut self,
        request: &Request,
        sums: Sums,
        coverage: Coverage,
        problem: &Problem,
    ) -> bool {
        self.coef.resize(problem.layout.terms, 0.0);
        self.gradient.resize(problem.layout.terms, 0.0);
        if self.phase == StartPhase::Sample {
            self.sample_passes += 1;
            if sums.totals.weight > 0.0
                && !self.is_warm
                && problem.objective.loss.can_separate()
                && problem.is_one_sided()
            {
                self.phase = StartPhase::Survey;
            } else if sums.totals.weight == 0.0 || self.fit_sample(sums, problem) {
                self.phase = StartPhase::Epoch;
            }
            return false;
        }
        if self.phase == StartPhase::Survey {
            (self.coef[CONSTANT], self.phase) = (problem.null_intercept(), StartPhase::Whole);
            return false;
        }
        // One far row that the fit so far gets badly wrong can drown the sums of all the others.
        let is_drowned = self.deviance > 0.0 && sums.totals.deviance > DROWNING * self.deviance;
        self.has_overflowed |=
            !sums.is_finite() || (is_drowned && problem.objective.loss.has_unbounded_curvature());
        self.deviance += sums.totals.deviance;
        if self.phase == StartPhase::Near && !self.has_overflowed {
            self.hessian = sums.gram.map(|gram| problem.hessian(gram));
        } else if sums.totals.weight > 0.0 && !self.has_overflowed {
            self.mini_batch_step(request, sums, coverage, problem);
        }
        coverage != Coverage::Part
    }

    /// Takes a Newton step on the sample, and returns whether the sample's fit is done.
    fn fit_sample(&mut self, mut sums: Sums, problem: &Problem) -> bool {
        let Some(gram) = sums.gram.take() else {
            self.coef[CONSTANT] = problem.null_intercept();
            return false;
        };
        // Terms with no cross products can't all be fitted at once, and are left to the epoch.
        let mut layout = problem.layout.clone();
        layout.pin((gram.block()..layout.terms).filter(|_| gram.has_border()));
        let hessian = with_prior(gram, layout, false, problem);
        let is_last = self.sample_passes >= MOST_SAMPLE_PASSES;
        if !sums.is_finite() && self.search.best.is_none() {
            return true;
        }
        if self.is_warm {
            (self.hessian, self.drift) = (Some(hessian), 1.0);
            return true;
        }
        if !self.search.accepts(
            &mut self.coef,
            &sums.totals,
            (hessian.penalty(), problem.objective.loss),
            |share| share,
        ) {
            if let Some(best) = self.search.best.as_ref().filter(|_| is_last) {
                self.coef.clone_from(&best.coef.terms);
            }
            return is_last;
        }
        let step = hessian.step(&self.coef, &sums.totals.gradient, problem.watch);
        let (share, drift) = shorten(&hessian, &step.change, problem);
        let unit = problem.unit_of_distance(&sums, step.decrement, 0);
        let is_near = step.decrement <= SAMPLE_TOLERANCE.powi(2) * unit && drift < 2.0;
        // There is no tolerance while the loss's shape is still being chosen.
        let is_settled = problem.tolerance > 0.0 || !problem.objective.loss.is_tuned();
        let is_done = is_settled
            && (is_near || hessian.is_rounding(&self.coef, &sums, step.decrement, problem));
        add_scaled(&mut self.coef, share, &step.change);
        (self.hessian, self.drift) = (Some(hessian), drift);
        is_done || is_last || problem.objective.loss.is_least_squares()
    }

    fn mini_batch_step(
        &mut self,
        request: &Request,
        sums: Sums,
        coverage: Coverage,
        problem: &Problem,
    ) {
        let gram = match (self.hessian.take().map(Hessian::into_gram), sums.gram) {
            (Some(mut gram), Some(added)) => {
                gram.merge(&added, &Vec::from_iter(0..added.terms()));
                gram
            }
            (Some(gram), None) | (None, Some(gram)) => gram,
            (None, None) => return,
        };
        let hessian = self.hessian.insert(with_prior(
            gram,
            problem.layout.clone(),
            coverage != Coverage::Part,
            problem,
        ));
        add_scaled(&mut self.gradient, 1.0, &sums.totals.gradient);
        let mut gradient = self.gradient.clone();
        if self.is_warm {
            // The prior then draws the terms to where they started, and not to 0.
            let (with_prior, without) = (hessian.penalty().ridge(), problem.penalty().ridge());
            let added = with_prior.iter().zip(without).map(|(all, own)| all - own);
            gradient
                .iter_mut()
                .zip(added.zip(&self.coef))
                .for_each(|(sum, (l2, coef))| *sum -= l2 * coef);
        }
        let step = hessian.step(&self.coef, &gradient, problem.watch);
        self.has_overflowed = !step.change.iter().all(|change| change.is_finite());
        if self.has_overflowed {
            return;
        }
        let waits = self.is_warm && coverage == Coverage::Part;
        let (share, drift) =
            if waits { (0.0, 1.0) } else { shorten(hessian, &step.change, problem) };
        let gradient_change = hessian.gradient_change(&self.coef, &self.gradient, &step.change);
        let rise =
            2.0 * dot(&self.gradient, &step.change) + share * dot(&gradient_change, &step.change);
        self.modelled += sums.totals.deviance + share * rise;
        add_scaled(&mut self.coef, share, &step.change);
        add_scaled(&mut self.gradient, share, &gradient_change);

        let rows = problem.moments.rows as f64;
        self.thinning_noise += thinning_noise(request, rows - self.rows);
        let stale_rows = if self.rows > 0.0 { self.rows } else { rows };
        self.drift = drift * (self.drift.max(1.0) * stale_rows + (rows - stale_rows)) / rows;
        self.rows = rows;
    }

    /// Returns the sums that a pass at `coef` would give, if epoch 1 has made those known, and a bound in standard errors
    /// on how far its steps went. Their rounding is a share of that.
    pub fn exact_sums(&self, problem: &Problem) -> Option<(Sums, f64)> {
        let is_exact = problem.objective.loss.is_least_squares()
            && self.phase == StartPhase::Epoch
            && self.thinning_noise == 0.0
            && !self.has_overflowed
            && self.hessian.as_ref().is_some_and(|it| it.gram().is_full());
        let (weight, deviance, gradient) =
            (problem.moments.weight(), self.modelled, self.gradient.clone());
        let sums = Sums {
            totals: Totals { weight, deviance, gradient, ..Totals::default() },
            ..Sums::default()
        };
        (is_exact && deviance > LEAST_LOSS_LEFT * self.deviance)
            .then(|| (sums, (self.deviance / deviance * self.rows).sqrt()))
    }

    pub fn shed(&mut self) {
        self.hessian.iter_mut().for_each(Hessian::forget_inverse);
    }

    /// Gives up the mini-batches that would follow the sample, for a backend that has none.
    pub fn take_epoch_whole(&mut self) {
        if self.phase == StartPhase::Epoch {
            let coef = std::mem::take(&mut self.coef);
            *self = Self { phase: StartPhase::Whole, coef, ..Self::default() };
        }
    }

    /// Returns whether a step that covers a whole epoch has all its curvature here already.
    pub fn has_whole_hessian(&self) -> bool {
        self.phase == StartPhase::Epoch && self.hessian.is_some()
    }

    /// Returns the Hessian of the rows so far, without the prior.
    pub fn take_hessian(&mut self, problem: &Problem) -> Hessian {
        if self.has_overflowed {
            self.drift = f64::MAX;
        }
        self.coef.resize(problem.layout.terms, 0.0);
        if self.is_warm {
            // Constant terms are pinned where they stand, and must stand at 0.
            problem.constants().into_iter().for_each(|term| self.coef[term] = 0.0);
        }
        let empty = || Gram::bounded(1 + problem.layout.numeric.len());
        problem.hessian(self.hessian.take().map_or_else(empty, Hessian::into_gram))
    }

    pub fn solution(&self, problem: &Problem) -> Solution {
        let mut ended = self.clone();
        let hessian = ended.take_hessian(problem);
        Structure::find(&hessian, &mut ended.coef, problem).solution(&ended.coef, problem.layout)
    }
}

/// Returns the share of a step to take, and the factor by which that may change the curvatures.
pub fn shorten(hessian: &Hessian, change: &[f64], problem: &Problem) -> (f64, f64) {
    if !problem.objective.loss.has_exponential_curvature() {
        return (1.0, 1.0);
    }
    let reach = hessian.reach(change);
    let most = moves(change, &[], problem)
        .by_one_term
        .max(reach.of_a_level)
        .max(USUAL_EXTENT * reach.overall);
    (reach.safe_share(), most.min(MOST_LOG_DRIFT).exp())
}

/// Returns the Hessian under a [`weak_prior`], which the fit has until every row has
/// been seen. `is_last` says that this is the last step before then.
fn with_prior(gram: Gram, mut layout: Layout, is_last: bool, problem: &Problem) -> Hessian {
    layout.pin(problem.constants());
    let crowding = (layout.numeric.len() as f64 / UNIT_PRIOR_COLUMNS).powi(2);
    let mut penalty = weak_prior(NUMERIC_PRIOR.max(crowding), problem);
    if !is_last && has_many_levels(&gram, &layout) {
        // Finding which of many levels are 0 takes many solves. Until the last step a ridge stands in.
        let span = problem.objective.loss.curvature_span();
        for (term, net) in penalty.terms.iter_mut().enumerate() {
            let spread = (problem.moments.terms[term].squares / problem.moments.weight()).sqrt();
            net.l2 += std::mem::take(&mut net.l1)
                * if layout.is_indicator(term) { 1.0 } else { spread }
                / span;
        }
    }
    Hessian::new(gram, layout, penalty)
}

/// Returns the objective's penalty, with each term also shrunk towards 0 by a prior worth about one
/// event. Without it, a level with few rows and no events has an infinite best coefficient.
fn weak_prior(of_numbers: f64, problem: &Problem) -> Penalty {
    let (loss, moments) = (problem.objective.loss, problem.moments);
    let mut penalty = problem.penalty();
    if loss.can_separate() {
        let precision =
            loss.curvature_of_an_event(problem.typical_target()) * moments.mean_weight();
        for (term, net) in penalty.terms.iter_mut().enumerate().skip(1) {
            let mean_square = moments.terms[term].squares / moments.weight();
            net.l2 += precision
                * if problem.layout.is_indicator(term) { 1.0 } else { of_numbers * mean_square };
        }
    }
    penalty
}

//! One fit: its solver, the inference that follows the optimum, and its epochs.

use serde::{Deserialize, Serialize};

use super::chooser::Chooser;
use super::state::Facts;
use super::summary::Summed;
use super::tuner::Tuner;
use super::{Engine, Learnt, LossPoint};
use crate::design::{Layout, WarmStart};
use crate::encode::Terms;
use crate::infer::{FiniteEffects, Inference};
use crate::linalg::{Unwatched, Watch};
use crate::model::Fitted;
use crate::outcome::StopReason;
use crate::solver::Crew;
use crate::solver::stop::{Rules, Standing};
use crate::solver::{
    AnySolver, Coefficients, Coverage, Diverged, Feeding, Problem, Share, Solution, SolverConfig,
    Span, Uptake,
};
use crate::spec::FitSpec;
use crate::stats::{Accumulator, KeptRows, Moments, Request, RowSet, Sums, Totals, same_terms};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fit {
    pub spec: FitSpec,
    /// The terms as the last step left them.
    pub layout: Layout,
    pub(super) solver: AnySolver,
    tuner: Tuner,
    pub(super) chooser: Chooser,
    pub(super) inference: Option<Inference>,
    /// The effects of the separated levels, which follow the optimum too.
    finite_effects: Option<FiniteEffects>,
    /// The coefficients to start from, until the solver is done with them.
    warm_start: Option<WarmStart>,
    inherited: Option<Inherited>,
    /// The last pass, if the fit is to be summed up and that pass would serve.
    pub(super) last: Option<Summed>,
    /// How many epochs have ended.
    pub epochs: u64,
    /// The totals of the epoch under way, each row scored as it was read.
    pub(super) as_read: Totals,
    /// The mean training loss of the last epoch.
    pub train_loss: Option<f64>,
    /// What the stopping rules need, from the end of an epoch until they have been checked.
    pub(super) review: Option<Review>,
    /// The model to publish, if training were to end now. It is kept only under `patience`, as the
    /// one with the best validation loss, or once training has ended.
    pub best: Option<Fitted>,
    pub stop: Option<StopReason>,
    pub history: Vec<LossPoint>,
}

/// How far another run had got, if the warm start is what that run had learnt of these same rows.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Inherited {
    epochs: u64,
    steps: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Review {
    /// The largest entry of the epoch's mean gradient, for standardised columns.
    pub gradient: f64,
    pub previous_loss: Option<f64>,
}

pub(super) fn problem<'a>(spec: &FitSpec, layout: &'a Layout, moments: &'a Moments) -> Problem<'a> {
    Problem {
        objective: spec.objective,
        layout,
        moments,
        tolerance: spec.tolerance,
        watch: &Unwatched,
        crew: &crate::solver::Alone,
    }
}

impl Fit {
    pub(super) fn new(spec: FitSpec, terms: &Terms, engine: &Engine, earlier_steps: u64) -> Self {
        Self::with_setting(
            spec,
            terms,
            &SolverConfig { earlier_steps, ..engine.setting(spec, terms) },
        )
    }

    pub(super) fn with_setting(spec: FitSpec, terms: &Terms, setting: &SolverConfig) -> Self {
        Self {
            chooser: Chooser::new(spec.auto),
            layout: terms.layout(spec.objective.coding()),
            solver: AnySolver::new(spec.method_in_use(), spec.objective, setting),
            spec,
            tuner: Tuner::default(),
            inference: None,
            finite_effects: None,
            warm_start: None,
            inherited: None,
            last: None,
            epochs: 0,
            as_read: Totals::default(),
            train_loss: None,
            review: None,
            best: None,
            stop: None,
            history: Vec::new(),
        }
    }

    /// Starts a new fit from these coefficients. `is_near` says that they are near the optimum.
    pub fn start_from(&mut self, warm_start: WarmStart, is_near: bool) {
        self.warm_start = Some(warm_start);
        if is_near {
            self.solver.start_near();
        }
    }

    /// Makes a new fit go on from what another run had learnt, if that has coefficients.
    pub fn inherit(&mut self, learnt: Learnt, terms: &Terms, engine: &Engine) {
        let Learnt { epochs, steps, coefficients: Some(start), train_loss, best, mut history } =
            learnt
        else {
            return;
        };
        // A run that had stopped must review its last epoch again, to stop in the same way.
        let has_stopped = best.as_ref().is_some_and(|it| it.training.stop_reason.is_some());
        history.pop_if(|_| has_stopped && self.solver.follows_a_schedule());
        *self = Self {
            warm_start: Some(start),
            inherited: Some(Inherited { epochs, steps }),
            epochs,
            train_loss: train_loss.filter(|_| self.solver.follows_a_schedule()),
            best: best.filter(|_| engine.rules.patience.is_some()),
            history,
            ..Self::new(self.spec, terms, engine, steps)
        };
    }

    /// Returns a copy to go back to. It shares the large matrices, and lacks their factors.
    pub(super) fn backup(&self) -> Self {
        let mut copy = self.clone();
        copy.solver.shed();
        copy
    }

    /// Takes over the warm start of a fit that has had to begin again.
    pub(super) fn keep_start_of(&mut self, earlier: Self, has_past: bool) {
        if has_past && earlier.inherited.is_none() {
            return;
        }
        (self.warm_start, self.inherited) = (earlier.warm_start, earlier.inherited);
    }

    pub fn learnt(&self, terms: &Terms) -> Learnt {
        let own = || Some(self.name(self.solver.learnt(&self.layout)?, terms));
        Learnt {
            epochs: self.epochs,
            steps: self.earlier_steps() + self.solver.steps_learnt(),
            coefficients: self.warm_start.clone().or_else(own),
            train_loss: self.train_loss,
            best: self.best.clone(),
            history: self.history.clone(),
        }
    }

    /// Returns the coefficients by name, if they are the optimum and it is finite.
    pub fn optimum(&self, facts: &Facts) -> Option<WarmStart> {
        let problem = self.problem(facts.moments.as_ref()?);
        let is_finite = self.converged() && self.solver.solution(&problem).separated.is_empty();
        Some(self.name(self.solver.learnt(&self.layout).filter(|_| is_finite)?, &facts.terms))
    }

    fn name(&self, coefficients: Coefficients, terms: &Terms) -> WarmStart {
        WarmStart::new(terms, self.layout.coding, coefficients)
    }

    pub(super) fn problem<'a>(&'a self, moments: &'a Moments) -> Problem<'a> {
        problem(&self.spec, &self.layout, moments)
    }

    fn earlier_steps(&self) -> u64 {
        self.inherited.map_or(0, |it| it.steps)
    }

    /// Returns the epochs that count against the limit. A search for the optimum that another run
    /// began is allowed them all again, since the curvature that it had gathered is lost.
    pub(super) fn epochs_spent(&self) -> u64 {
        let free = self.inherited.filter(|_| !self.solver.follows_a_schedule());
        self.epochs.saturating_sub(free.map_or(0, |it| it.epochs))
    }

    /// Returns the memory that grows with the hash table.
    pub(super) fn table_bytes(&self) -> u64 {
        // The last pass's sums and weights add about a sixth.
        self.solver.table_bytes() * if self.last.is_some() { 7 } else { 6 } / 6
    }

    pub fn steps(&self) -> u64 {
        self.earlier_steps() + self.solver.steps()
    }

    /// Returns the fit as it stands.
    pub fn solution(&self, moments: &Moments) -> Solution {
        let mut solution = self.solver.solution(&self.problem(moments));
        self.finite_effects.iter().for_each(|it| it.apply(&mut solution));
        solution
    }

    /// Returns the request for a pass that follows the optimum, if one is still wanted.
    fn closing_request(&self) -> Option<Request> {
        let for_effects = || self.finite_effects.as_ref()?.request().cloned();
        let for_errors = self.inference.as_ref().and_then(Inference::request);
        for_errors.map(|it| Request { loss: self.spec.objective.loss, ..it }).or_else(for_effects)
    }

    /// Returns whether the optimum is reached, and all that follows from it is known.
    pub(super) fn converged(&self) -> bool {
        self.solver.converged() && self.closing_request().is_none()
    }

    pub(super) fn span(&self) -> Span {
        if self.solver.converged() { Span::Whole } else { self.solver.span() }
    }

    /// Returns the rows that the fit wants after `steps` steps of the pass, unless it has stopped or awaits its review.
    pub(super) fn rows_wanted(&self, steps: usize) -> Option<RowSet> {
        (self.stop.is_none() && self.review.is_none()).then(|| self.span().rows(self.epochs, steps))
    }

    /// Returns whether the fit is likely to read the rows often enough for keeping them to pay.
    pub(super) fn will_repeat(&self, rules: &Rules) -> bool {
        let is_last = self.span().is_in_epoch()
            && rules.epochs.is_some_and(|it| self.epochs_spent() + 1 >= it);
        // Levels cost far more to decode and look up than to keep, so a second epoch repays it.
        let rereads_levels = !self.spec.objective.loss.is_least_squares()
            && !self.layout.factors.is_empty()
            && self.layout.shrunk.is_empty();
        !is_last && (rereads_levels || self.solver.expects_many_epochs(self.epochs))
    }

    pub(super) fn request(&mut self, terms: &Terms, share: &Share) -> Request {
        if let Some(request) = self.closing_request() {
            return request;
        }
        let uptake = self.offer_warm_start(terms);
        let warm_start = self.warm_start.clone().filter(|_| uptake == Uptake::SumsThere);
        let (loss, earlier_loss) = (self.spec.objective.loss, self.tuner.earlier);
        let mut request =
            Request { warm_start, loss, earlier_loss, ..self.solver.request(share, &self.layout) };
        self.ask_for_choice(&mut request);
        request
    }

    fn offer_warm_start(&mut self, terms: &Terms) -> Uptake {
        let Some(start) = &self.warm_start else { return Uptake::Done };
        let uptake =
            self.solver.start_from(start.coefficients(terms, self.layout.coding), &self.layout);
        self.warm_start.take_if(|_| uptake == Uptake::Done);
        uptake
    }

    pub(super) fn refresh_layout(&mut self, terms: &Terms) {
        self.layout = terms.layout(self.layout.coding);
        self.chooser.smoothing.apply(&mut self.layout);
    }

    /// Hands the solver the rows that it asked to keep, which end with the epoch's chunk `chunks`.
    pub(super) fn feed(
        &mut self,
        rows: KeptRows,
        chunks: usize,
        Facts { terms, past, .. }: &Facts,
        moments: &Moments,
        (rules, crew): (&Rules, &dyn Crew),
    ) -> Result<(), Diverged> {
        if self.layout.terms != terms.count() {
            self.refresh_layout(terms);
        }
        let inherited = self.warm_start.as_ref().filter(|_| self.inherited.is_some());
        let feeding = Feeding {
            epoch: self.epochs,
            chunks,
            max_steps: rules.max_steps.unwrap_or(u64::MAX).saturating_sub(self.earlier_steps()),
            inherited: inherited.map(|it| it.coefficients(terms, self.layout.coding)),
            past: past.as_ref(),
            crew,
        };
        let problem = problem(&self.spec, &self.layout, moments);
        self.solver.feed(rows, &feeding, &problem, &mut self.as_read)
    }

    /// Takes the answer to the fit's request, and passes it to the solver or the inference.
    pub(super) fn update(
        &mut self,
        request: &Request,
        sums: Sums,
        coverage: Coverage,
        (terms, moments): (&Terms, &Moments),
        (watch, crew): (&dyn Watch, &dyn Crew),
    ) -> Result<(), Diverged> {
        self.refresh_layout(terms);
        if let Some(effects) = &mut self.finite_effects
            && self.inference.as_ref().is_none_or(|it| it.result().is_some())
        {
            // This pass is not at the fit, so its loss is not the epoch's.
            effects.update(&sums, &problem(&self.spec, &self.layout, moments));
            return Ok(());
        }
        if self.span().is_in_epoch() && request.keep.is_none() {
            self.as_read.merge(sums.totals.clone(), &same_terms(terms.count()));
        }
        self.offer_warm_start(terms);
        let problem = Problem { watch, ..problem(&self.spec, &self.layout, moments) };
        if let Some(inference) = &mut self.inference {
            inference.update(&sums, &problem);
            return Ok(());
        }
        let span = self.span();
        let advice = self.tuner.advise(&sums, span, &problem);
        let drift =
            advice.better.map_or(1.0, |it| advice.informed.drift_to(it, moments.mean_target()));
        self.choose((&sums, coverage), moments, drift, (watch, crew));
        let problem = Problem { watch, crew, ..self::problem(&self.spec, &self.layout, moments) };
        let tolerance =
            if span == Span::Sample || self.has_chosen() { advice.tolerance } else { 0.0 };
        self.solver.update(request, sums, coverage, &Problem { tolerance, ..problem })?;
        self.spec.objective.loss = advice.informed;
        if self.solver.has_accepted() && !self.solver.converged() {
            self.tuner.earlier = advice.better.map(|_| advice.informed);
            self.spec.objective.loss = advice.better.unwrap_or(advice.informed);
            if advice.better.is_some() {
                self.solver.reshape(drift, &problem);
            }
        }
        let information = self.spec.std_errors.zip(self.solver.take_information());
        self.inference = information.map(|(kind, it)| Inference::new(kind, it, &problem));

        if self.solver.converged() && self.spec.objective.can_separate() && !terms.absorbs() {
            self.finite_effects =
                Some(FiniteEffects::new(self.solver.solution(&problem), &problem));
        }
        if span == Span::Survey && self.has_unreviewed_epoch() {
            self.offer_warm_start(terms);
            self.review = Some(Review { gradient: f64::INFINITY, previous_loss: None });
        }
        Ok(())
    }

    /// Returns whether the fit has inherited the end of an epoch, with its review still to come.
    fn has_unreviewed_epoch(&self) -> bool {
        let reviewed = self.history.last().map_or(0.0, |point| point.epochs);
        self.solver.follows_a_schedule() && reviewed < self.epochs as f64
    }

    /// Ends an epoch, including one that `max_steps` has cut short. Its review comes next.
    pub(super) fn end_epoch(&mut self, terms: &Terms, moments: &Moments) {
        match self.inherited {
            // This run has now learnt more than one that never finished an epoch.
            Some(Inherited { epochs: 0, .. }) => self.warm_start = None,
            // This epoch may be the last, so the model must have the coefficients by now.
            Some(_) => _ = self.offer_warm_start(terms),
            None => {}
        }
        let as_read = std::mem::take(&mut self.as_read);
        let loss = match self.spec.objective.loss.reports_deviance() {
            true => self.solver.deviance().map(|total| total / moments.weight()).or(as_read.loss()),
            false => as_read.loss().filter(|it| {
                it.is_finite()
                    && (self.solver.has_accepted()
                        || self.solver.deviance().is_none()
                        || self.solver.converged())
            }),
        };
        // A solver learns from no row in an epoch that it gives up.
        let loss = loss.or(self.train_loss).unwrap_or(f64::INFINITY);
        let in_table = self.solver.steepest_in_table();
        let gradient = self.problem(moments).steepest(self.solver.coef(), &as_read, in_table);
        self.epochs += 1;
        self.review = Some(Review { gradient, previous_loss: self.train_loss.replace(loss) });
    }

    /// Returns why the fit stops, if its epoch has ended and it does.
    pub(super) fn stop_reason(&self, rules: &Rules) -> Option<StopReason> {
        let review = self.review?;
        rules.check(&Standing {
            converged: self.converged(),
            epochs: self.epochs_spent(),
            steps: self.steps(),
            gradient: review.gradient,
            loss: self.train_loss?,
            previous_loss: review.previous_loss,
            epochs_since_best: self.best.as_ref().map_or(0, |it| self.epochs - it.training.epochs),
        })
    }

    /// Fails if the fit, as the last epoch left it, has diverged.
    pub(super) fn check_sound(&self) -> Result<(), Diverged> {
        self.solver.check_end(&self.layout)?;
        self.train_loss.filter(|loss| loss.is_finite()).map(drop).ok_or(Diverged::Overflow)
    }
}

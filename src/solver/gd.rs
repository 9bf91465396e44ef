//! Textbook gradient descent: w ← w − α·(1/m)·Σ slope·x over batches of m rows, from w = 0. For
//! least squares the slope is f(x) − y. An L2 penalty adds its gradient, and an L1 penalty then
//! shrinks w.
//!
//! A survey of the data comes first. It gives the means and scales, and the Gram matrix from which
//! come the automatic learning rate, the test of convergence and the aliased terms. The update
//! itself uses none of that curvature.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use super::convergence::{Convergence, NewtonStep};
use super::hessian::Hessian;
use super::penalty::{ElasticNet, soft_threshold};
use super::scaling::Scaling;
use super::structure::Structure;
use super::{
    Coefficients, Coverage, Diverged, Feeding, Objective, Problem, Share, Solution, Solver,
    SolverConfig, Span, Uptake, rate,
};
use crate::design::{self, CONSTANT, Layout, Rows};
use crate::linalg::{add_scaled, dot};
use crate::loss::Outcomes;
use crate::random::{Purpose, Random};

use crate::stats::{
    Accumulator, GramKind, KeptRows, Request, RowForm, Sums, Totals, Weighting, same_terms,
};

/// Mini-batches make the loss wander. A loss this many times that at w = 0 counts as divergence.
const WANDERING: f64 = 10.0;

/// How [`Solver::Gd`](crate::Solver::Gd)'s learning rate A falls with the step t = 0, 1, …, given
/// the decay D.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Schedule {
    /// The rate stays at A.
    #[default]
    Constant,
    /// The rate is A / (1 + D·t).
    InverseTime,
    /// The rate is A / √(1 + D·t).
    InverseSqrt,
    /// The rate is A·exp(−D·t).
    Exponential,
}

/// The batch size and learning rate of the updates.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Updates {
    /// The number of rows in each update, or `None` for every row.
    pub batch_rows: Option<NonZeroU64>,
    /// The initial learning rate. With `None`, a stable rate is found from the data.
    pub learning_rate: Option<f64>,
    pub schedule: Schedule,
    pub decay: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Survey {
    hessian: Hessian,
    scaling: Scaling,
    /// The sums at w = 0.
    at_zero: Sums,
    mean_weight: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gd {
    objective: Objective,
    updates: Updates,
    /// The steps that another run had taken, from which the schedule goes on.
    earlier_steps: u64,
    /// The seed by which the rows are shuffled, if they are.
    shuffle: Option<u64>,
    survey: Option<Survey>,
    learning_rate: f64,
    /// The share of the automatic rate that is used. It halves whenever that proves too high.
    caution: f64,
    /// The coefficients, about the scaling's origins and in the columns' own units: w / standard
    /// deviation.
    coef: Vec<f64>,
    /// `coef` as the epoch began, which is where its exact gradient is taken.
    epoch_start: Vec<f64>,
    /// The number of steps that had been taken when the epoch began.
    steps_at_epoch_start: u64,
    /// The coefficients and deviance of the last epoch start that had not diverged.
    sound: (Vec<f64>, f64),
    /// Σ slope·x over the `batch_rows` rows of the mini-batch under way.
    batch_gradient: Vec<f64>,
    batch_rows: u64,
    /// The cumulative L1 penalty: how far it could have moved any w in this epoch, and how far it
    /// has moved each. What was not used stays due, so noise can't lift a w off 0 (Tsuruoka and
    /// others, 2009).
    shrinkage: (f64, Vec<f64>),
    /// Whether this epoch began at a warm start, which is yet to prove better than w = 0.
    is_on_trial: bool,
    convergence: Convergence,
    steps: u64,
    converged: bool,
}

/// One row, measured from the scaling's origins.
struct Observation<'a> {
    x: design::Row<'a>,
    target: f64,
    weight: f64,
    offset: f64,
}

impl Gd {
    pub fn new(objective: Objective, updates: Updates, setting: &SolverConfig) -> Self {
        Self {
            objective,
            updates,
            earlier_steps: setting.earlier_steps,
            shuffle: setting.shuffle.then_some(setting.seed),
            survey: None,
            learning_rate: 0.0,
            caution: 1.0,
            coef: Vec::new(),
            epoch_start: Vec::new(),
            steps_at_epoch_start: 0,
            sound: Default::default(),
            batch_gradient: Vec::new(),
            batch_rows: 0,
            shrinkage: Default::default(),
            is_on_trial: false,
            convergence: Convergence::new(true, false),
            steps: 0,
            converged: false,
        }
    }

    /// Returns whether the solver adapts its own learning rate. The curvature, and so the stable
    /// rate, moves with w.
    fn adapts(&self) -> bool {
        self.updates.learning_rate.is_none() && self.objective.loss.has_exponential_curvature()
    }

    /// Takes the answer to a request: the survey, or the end of an epoch.
    fn take_sums(
        &mut self,
        request: &Request,
        mut sums: Sums,
        problem: &Problem,
    ) -> Result<(), Diverged> {
        let (layout, batch_rows) = (problem.layout, self.updates.batch_rows);
        let Some(survey) = &self.survey else { return self.start(sums, problem) };
        if std::mem::take(&mut self.is_on_trial)
            && !(sums.is_finite() && sums.totals.deviance <= survey.at_zero.totals.deviance)
        {
            self.coef.fill(0.0);
            self.begin_epoch();
            return Ok(());
        }
        if self.adapts() {
            let rise = sums.totals.deviance - self.sound.1
                + 2.0 * problem.penalty().change(&self.sound.0, &self.epoch_start);
            let allowed = if batch_rows.is_some() { 1.0 } else { 1e-9 };
            if !(sums.is_finite() && rise <= allowed * self.sound.1) {
                self.go_back();
                self.begin_epoch();
                return Ok(());
            }
            self.sound = (self.epoch_start.clone(), sums.totals.deviance);
        } else if !sums.is_finite()
            || (self.updates.schedule == Schedule::Constant
                && self.is_too_high(sums.totals.deviance))
        {
            return Err(self.diverged());
        }
        let of_gram = |gram| Hessian::new(gram, survey.hessian.layout().clone(), problem.penalty());
        let current = sums.gram.take().map(of_gram);
        let hessian = current.as_ref().unwrap_or(&survey.hessian);
        // The Newton step only tests the fit, and is not taken.
        let step = hessian.step(&request.coef, &sums.totals.gradient, problem.watch);
        let distance = hessian.distance(&request.coef, &sums, &step, problem);
        let estimate = NewtonStep { change: &step.change, distance, error: 1.0 };
        self.converged =
            self.convergence.judge(&estimate, &sums, problem).is_converged() && step.is_whole;
        self.convergence.expect(step.change, step.decrement, distance, problem);

        if batch_rows.is_none() {
            self.batch_gradient =
                survey.scaling.gradient_about_origins(&sums.totals.gradient, layout);
            self.batch_gradient.iter_mut().for_each(|sum| *sum /= survey.mean_weight);
            self.batch_rows = problem.moments.rows;
        }
        if self.adapts() {
            let rate = rate::automatic(
                hessian,
                &sums.totals.gradient,
                &survey.scaling,
                batch_rows,
                problem,
            );
            self.learning_rate = self.caution * rate;
        }
        self.step();
        if self.converged && batch_rows.is_some() {
            // Convergence was tested at the epoch's start, and noise may have carried its end away.
            self.coef.clone_from(&self.epoch_start);
        }
        self.begin_epoch();
        Ok(())
    }

    fn start(&mut self, mut at_zero: Sums, problem: &Problem) -> Result<(), Diverged> {
        if !at_zero.is_finite() {
            return Err(Diverged::Overflow);
        }
        let Some(gram) = at_zero.gram.take() else { return Ok(()) };
        let (hessian, scaling) = (problem.hessian(gram), problem.scaling());
        self.learning_rate = self.updates.learning_rate.unwrap_or_else(|| {
            rate::automatic(
                &hessian,
                &at_zero.totals.gradient,
                &scaling,
                self.updates.batch_rows,
                problem,
            )
        });
        self.coef = vec![0.0; problem.layout.terms];
        self.sound = (self.coef.clone(), at_zero.totals.deviance);
        self.survey =
            Some(Survey { hessian, scaling, at_zero, mean_weight: problem.moments.mean_weight() });
        self.begin_epoch();
        Ok(())
    }

    fn go_back(&mut self) {
        self.coef.clone_from(&self.sound.0);
        self.caution /= 2.0;
        self.learning_rate /= 2.0;
    }

    /// Learns from `rows` in turn until there have been `max_steps` updates. Their weight, loss and
    /// gradient, each row scored as it comes, are added to `as_read`.
    fn learn<'a>(
        &mut self,
        rows: impl Iterator<Item = Observation<'a>>,
        max_steps: u64,
        layout: &Layout,
        as_read: &mut Totals,
    ) -> Result<(), Diverged> {
        let batch_rows = self.updates.batch_rows.map_or(u64::MAX, NonZeroU64::get);
        let (loss, width) = (self.objective.loss, 1 + layout.numeric.len());
        let mean_weight = self.survey.as_ref().map_or(1.0, |survey| survey.mean_weight);
        let mut read = Totals { gradient: vec![0.0; layout.terms], ..Totals::default() };
        for Observation { x, target, weight, offset } in rows {
            if self.steps >= max_steps {
                break;
            }
            let dense = &x.dense[..width];
            let levels: f64 = x.indicators().map(|(term, x)| self.coef[term] * x).sum();
            let point = loss.at(dot(dense, &self.coef) + levels + offset, target);
            let residual = weight * point.slope;
            for (sum, by) in
                [(&mut self.batch_gradient, residual / mean_weight), (&mut read.gradient, residual)]
            {
                add_scaled(sum, by, dense);
                x.indicators().for_each(|(term, x)| sum[term] += by * x);
            }
            read.deviance += weight * point.deviance;
            read.weight += weight;
            self.batch_rows += 1;
            if self.batch_rows == batch_rows {
                self.step();
            }
        }
        if self.adapts() && !(read.is_finite() && self.coef.iter().all(|coef| coef.is_finite())) {
            self.go_back();
            self.batch_gradient.fill(0.0);
            return Ok(());
        }
        if let Some(survey) = &self.survey {
            read.gradient = survey.scaling.gradient_about_centres(&read.gradient, layout);
        }
        as_read.merge(read, &same_terms(layout.terms));
        if as_read.is_finite() { Ok(()) } else { Err(self.diverged()) }
    }

    fn step(&mut self) {
        let Some(survey) = self.survey.as_ref().filter(|_| self.batch_rows > 0) else { return };
        let decayed = self.updates.decay * (self.earlier_steps + self.steps) as f64;
        let rate = match self.updates.schedule {
            Schedule::Constant => self.learning_rate,
            Schedule::InverseTime => self.learning_rate / (1.0 + decayed),
            Schedule::InverseSqrt => self.learning_rate / (1.0 + decayed).sqrt(),
            Schedule::Exponential => self.learning_rate * (-decayed).exp(),
        };
        let per_row = rate / self.batch_rows as f64;
        let ElasticNet { l1, l2 } = self.objective.penalty.rescaled(rate, 1.0);
        let sums = self.batch_gradient.iter_mut().zip(&survey.scaling.factors);
        for (term, (coef, (sum, factor))) in self.coef.iter_mut().zip(sums).enumerate() {
            let decay = if term == CONSTANT { 0.0 } else { l2 * *coef };
            // One factor scales the column, and the other turns w into the column's own units.
            *coef -= per_row * (std::mem::take(sum) * factor) * factor + decay;
        }
        if l1 > 0.0 {
            let (due, moved) = &mut self.shrinkage;
            *due += l1;
            let terms = self.coef.iter_mut().zip(moved).zip(&survey.scaling.factors);
            for ((coef, moved), factor) in terms.skip(1) {
                let most = (*due * factor + *moved * coef.signum()).max(0.0);
                let shrunk = soft_threshold(*coef, most);
                (*coef, *moved) = (shrunk, *moved + (shrunk - *coef));
            }
        }
        self.batch_rows = 0;
        self.steps += 1;
    }

    fn begin_epoch(&mut self) {
        self.batch_gradient = vec![0.0; self.coef.len()];
        self.shrinkage = (0.0, vec![0.0; self.coef.len()]);
        self.batch_rows = 0;
        self.epoch_start.clone_from(&self.coef);
        self.steps_at_epoch_start = self.steps;
    }

    fn is_too_high(&self, loss: f64) -> bool {
        let Some(survey) = &self.survey else { return false };
        // A stable full-batch step never raises the objective.
        let allowed = if self.updates.batch_rows.is_some() { WANDERING } else { 1.0 + 1e-6 };
        loss.is_nan() || loss > allowed * survey.at_zero.totals.deviance
    }

    fn diverged(&self) -> Diverged {
        Diverged::AtRate { learning_rate: self.learning_rate, steps: self.steps }
    }
}

impl Solver for Gd {
    fn span(&self) -> Span {
        match (&self.survey, self.updates.batch_rows) {
            (None, _) => Span::Survey,
            (Some(_), None) => Span::Whole,
            (Some(_), Some(_)) => Span::Shuffled,
        }
    }

    fn request(&self, _: &Share, layout: &Layout) -> Request {
        let mut request = self.objective.request(Vec::new(), GramKind::Exact);
        request.weighting = Weighting::Expected;
        if let Some(Survey { scaling, .. }) = &self.survey {
            request.coef = scaling.coef_about_centres(&self.epoch_start, layout);
            if !self.objective.loss.has_exponential_curvature() {
                request.gram = GramKind::None;
            }
            request.probe = self.convergence.probe().cloned();
            let form = |_| RowForm::ByRow { origins: scaling.origins.clone() };
            request.keep = self.updates.batch_rows.map(form);
        }
        request
    }

    fn feed(
        &mut self,
        rows: KeptRows,
        at: &Feeding,
        problem: &Problem,
        as_read: &mut Totals,
    ) -> Result<(), Diverged> {
        let stream = |seed| Random::new(seed, Purpose::RowOrder, at.epoch, at.chunks as u64);
        let rows = shuffled(&rows.by_row, self.shuffle.map(stream));
        self.learn(rows, at.max_steps, problem.layout, as_read)?;
        if self.steps >= at.max_steps {
            // The epoch ends here, with no update to follow.
            self.begin_epoch();
        }
        Ok(())
    }

    fn update(
        &mut self,
        request: &Request,
        sums: Sums,
        _: Coverage,
        problem: &Problem,
    ) -> Result<(), Diverged> {
        self.take_sums(request, sums, problem)
    }

    fn start_from(&mut self, start: Coefficients, layout: &Layout) -> Uptake {
        let Some(Survey { scaling, .. }) = &self.survey else { return Uptake::Later };
        self.coef = scaling.coef_about_origins(&start.terms, layout);
        // No update would ever move the terms that the scaling leaves out.
        let left_out = self.coef.iter_mut().zip(&scaling.factors).filter(|it| *it.1 == 0.0);
        left_out.for_each(|(coef, _)| *coef = 0.0);
        self.is_on_trial = true;
        self.begin_epoch();
        Uptake::Done
    }

    fn shed(&mut self) {
        self.survey.iter_mut().for_each(|survey| survey.hessian.forget_inverse());
    }

    fn steps(&self) -> u64 {
        self.steps
    }

    fn converged(&self) -> bool {
        self.converged
    }

    fn expects_many_epochs(&self, _: u64) -> bool {
        true
    }

    fn coef(&self) -> &[f64] {
        &self.coef
    }

    /// Returns the latest coefficients in epoch 1, and after that those with which the epoch began.
    /// Another run must take the whole epoch again, and from there it ends where this one would
    /// have.
    fn learnt(&self, layout: &Layout) -> Option<Coefficients> {
        let coef = if self.steps_at_epoch_start == 0 { &self.coef } else { &self.epoch_start };
        let scaling = &self.survey.as_ref()?.scaling;
        Some(Coefficients::of_terms(scaling.coef_about_centres(coef, layout)))
    }

    fn follows_a_schedule(&self) -> bool {
        true
    }

    fn steps_learnt(&self) -> u64 {
        if self.steps_at_epoch_start == 0 { self.steps } else { self.steps_at_epoch_start }
    }

    /// Fails if the last updates diverged. The survey gives their exact loss only for least
    /// squares.
    fn check_end(&self, layout: &Layout) -> Result<(), Diverged> {
        let Some(survey) = &self.survey else { return Ok(()) };
        let coef = survey.scaling.coef_about_centres(&self.coef, layout);
        let gram = survey.hessian.gram();
        let (at_zero, slope) =
            (survey.at_zero.totals.deviance, dot(&coef, &survey.at_zero.totals.gradient));
        let curvature = match !gram.has_border() {
            _ if !self.objective.loss.is_least_squares() => 0.0,
            true => dot(&coef, &gram.times(&coef)),
            // This is a lower bound on the quadratic term, by Cauchy-Schwarz.
            false => slope * (slope / at_zero.max(f64::MIN_POSITIVE)),
        };
        let loss = at_zero + 2.0 * slope + curvature;
        if self.is_too_high(loss) { Err(self.diverged()) } else { Ok(()) }
    }

    fn solution(&self, problem: &Problem) -> Solution {
        let Some(survey) = &self.survey else { unreachable!("an epoch comes after the survey") };
        let mut coef = survey.scaling.coef_about_centres(&self.coef, problem.layout);
        Structure::find(&survey.hessian, &mut coef, problem).solution(&coef, problem.layout)
    }
}

/// Returns the rows of a few chunks, shuffled together if there is a `random` stream.
fn shuffled(
    batches: &[(Rows, Outcomes)],
    random: Option<Random>,
) -> impl Iterator<Item = Observation<'_>> {
    let mut places: Vec<(u32, u32)> = ((0..).zip(batches))
        .flat_map(|(batch, (rows, _))| (0..rows.len() as u32).map(move |row| (batch, row)))
        .collect();
    if let Some(mut random) = random {
        random.shuffle(&mut places);
    }
    places.into_iter().map(|(batch, row)| {
        let ((rows, outcomes), row) = (&batches[batch as usize], row as usize);
        let (weight, offset) = (outcomes.weight_of(row), outcomes.offset_of(row));
        Observation { x: rows.get(row), target: outcomes.target[row], weight, offset }
    })
}

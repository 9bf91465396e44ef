//! Online Newton steps, one for each mini-batch, at a cost that follows its non-zeros.
//!
//! A level's step is its gradient over its curvature so far, which starts at the prior's. The
//! numeric terms share a small Gram matrix. Columns that move together would overshoot, so the
//! whole step is shortened to suit the mini-batch's curvature along it.
//!
//! The columns are dealt into a fixed number of hands, which threads take side by side. Each hand has
//! sums of its own, and those are added in order, so the threads change no result.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cells::{Cell, Cells, Column};
use super::numbers::Numbers;
use super::priors::Priors;
use super::refine::Refine;
use super::ties::Ties;
use super::{OnlineSettings, Units};
use crate::design::kernels::Kernels;
use crate::design::{
    CONSTANT, Capacity, Coded, Examples, Floats, Keys, Layout, ShrunkColumn, Slots, Table,
};
use crate::linalg::add_scaled;
use crate::loss::{Loss, Outcomes};
use crate::random::{Purpose, Random};

use crate::solver::{Coefficients, Crew, Problem};
use crate::stats::{Past, Thinning};

/// The columns of a mini-batch are dealt into this many hands.
const HANDS: usize = 8;
/// After the sample, the numeric terms' Gram matrix takes one row in this many.
const STRIDE: usize = 32;
/// That Gram matrix is factorised again once the rows have grown by this factor.
const REFRESH_GROWTH: f64 = 1.25;
/// The priors are estimated again each time that the rows have grown by this factor.
const PRIOR_GROWTH: f64 = 1.5;
/// The standard deviation of the logarithm of the best prior, from one data set to another.
const PRIOR_SPREAD: f64 = 2.0;
/// A column that is shrunk by default keeps the names of up to this many levels.
pub const MOST_NAMED_LEVELS: usize = 100_000;
/// If `eta` has no units, no step changes a level's effect by more than this.
const MAX_LEVEL_CHANGE: f64 = 1.0;
/// If `eta` has no units, no step changes any row's `eta` by more than this.
const MAX_ROW_CHANGE: f64 = 5.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Online {
    pub settings: OnlineSettings,
    pub units: Units,
    pub numbers: Numbers,
    /// The cells of the indicator terms.
    pub indicators: Cells,
    /// The feature of each indicator term that the rows have had.
    pub owners: Vec<Option<usize>>,
    /// The coefficient and the curvature that earlier rows gave each term.
    pub recalled: Vec<(f64, f64)>,
    pub columns: BTreeMap<usize, Column>,
    /// The precision that a prior is taken to have until the rows say otherwise.
    pub usual_precision: f64,
    /// Whether the weights came from elsewhere. The cells then say nothing reliable of the priors.
    pub keeps_priors: bool,
    pub scored: Scored,
    pub ties: Ties,
}

/// The rows that have been scored before they were learnt from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scored {
    rows: f64,
    /// How many were learnt on earlier nights.
    earlier_rows: f64,
    /// How many there had been when the priors were last estimated.
    rows_at_estimate: f64,
    /// The sums of the squared slopes and of the curvatures, in which the earlier rows fade.
    squares: f64,
    curvature: f64,
}

/// The curvature along a step, if the columns were orthogonal.
struct DirectionalCurvature {
    /// The curvature over all the rows so far.
    apart: f64,
    /// The part of `apart` that comes from this mini-batch.
    own: f64,
}

impl Online {
    /// Starts from what earlier rows have taught, as if they had just been learnt.
    pub fn recall(&mut self, past: &Past, layout: &Layout) {
        let diagonal = past.gram.diagonal(past.coef.len());
        self.numbers.coef.iter_mut().zip(&past.coef).for_each(|(own, &it)| *own = it);
        self.numbers.curvature += diagonal[CONSTANT];
        (self.scored.earlier_rows, self.keeps_priors) = (past.moments.rows as f64, true);
        self.indicators.grow(layout.terms);
        self.owners.resize(layout.terms, None);
        self.recalled = past.coef.iter().copied().zip(diagonal).collect();
        let limited = layout
            .shrunk
            .iter()
            .filter(|it| !it.is_asked)
            .filter_map(|it| past.columns.get(&it.feature));
        let has_room = limited.map(|it| it.keys.count()).sum::<usize>() < 1 << self.settings.bits;
        for (feature, past) in &past.columns {
            let Some(Column { keys, cells, .. }) = self.columns.get_mut(feature) else { continue };
            let factor = self.units.scales[*feature] / past.scale;
            let per_unit = factor * factor * past.unit / self.units.loss;
            *keys = past.keys.clone();
            cells.grow(keys.places_end());
            if keys.is_shared && has_room {
                Arc::make_mut(keys).is_shared = false;
            }
            cells.penalty.l2 = past.prior_rows.map_or(cells.penalty.l2, |it| it * factor * factor);
            for ((place, _), (&weight, &own)) in
                keys.all().zip(past.weights.0.iter().zip(&past.information.0))
            {
                cells.all[place] =
                    [f64::from(weight) / factor, f64::from(own) * per_unit].map(|it| it as f32);
            }
        }
    }

    /// Returns how far a column's list of levels may grow now.
    pub fn capacity(&self, column: &ShrunkColumn, layout: &Layout) -> Capacity {
        let others = layout.shrunk.iter().filter(|it| !it.is_asked && it.feature != column.feature);
        let taken: usize = others.map(|it| self.columns[&it.feature].keys.count()).sum();
        let levels = (1usize << self.settings.bits).saturating_sub(taken);
        if column.is_asked {
            Capacity::UNLIMITED
        } else {
            Capacity { levels, named: MOST_NAMED_LEVELS }
        }
    }

    /// Adds to the levels of the feature `shrunk` by calling `add`.
    pub fn enrol_by<T>(
        &mut self,
        shrunk: &ShrunkColumn,
        layout: &Layout,
        add: impl FnOnce(&mut Keys, Capacity) -> T,
    ) -> T {
        let capacity = self.capacity(shrunk, layout);
        let column =
            self.columns.get_mut(&shrunk.feature).expect("each shrunk feature has a column");
        let result = add(Arc::make_mut(&mut column.keys), capacity);
        column.cells.grow(column.keys.places_end());
        result
    }

    /// Turns the keys of the batches' hashed columns into the places of their cells. Each level that is new
    /// takes its weight from `start`.
    pub fn enrol(
        &mut self,
        batches: &mut [(Examples, Outcomes)],
        start: Option<&Coefficients>,
        layout: &Layout,
        crew: &dyn Crew,
    ) {
        self.indicators.grow(layout.terms);
        self.owners.resize(layout.terms, None);
        let mut hashed = Vec::new();
        for coded in batches.iter_mut().flat_map(|it| &mut it.0.coded) {
            self.keeps_priors |= start.is_some();
            match layout.shrunk.iter().find(|it| it.feature == coded.feature) {
                Some(shrunk) => hashed.push((shrunk, coded)),
                None => self.enrol_terms(coded, start),
            }
        }
        let levels = self
            .columns
            .values()
            .map(|it| it.keys.count())
            .chain(hashed.iter().map(|it| it.1.places.len()));
        if levels.sum::<usize>() >= 1 << self.settings.bits {
            // The columns compete for the last of the room, and so must take their turns.
            for (shrunk, coded) in hashed {
                let (capacity, scale) =
                    (self.capacity(shrunk, layout), self.units.scales[shrunk.feature]);
                self.columns
                    .get_mut(&shrunk.feature)
                    .into_iter()
                    .for_each(|it| it.enrol(coded, capacity, start, scale));
            }
            return;
        }
        let mut by_feature = BTreeMap::<usize, (Capacity, Vec<&mut Coded>)>::new();
        for (shrunk, coded) in hashed {
            by_feature
                .entry(shrunk.feature)
                .or_insert_with(|| (self.capacity(shrunk, layout), Vec::new()))
                .1
                .push(coded);
        }
        let scales = &self.units.scales;
        let parts = self
            .columns
            .iter_mut()
            .rev()
            .filter_map(|(at, column)| Some((column, scales[*at], by_feature.remove(at)?)));
        crew.map(parts.collect(), |(column, scale, (capacity, all))| {
            all.into_iter().for_each(|coded| column.enrol(coded, capacity, start, scale))
        });
    }

    fn enrol_terms(&mut self, coded: &Coded, start: Option<&Coefficients>) {
        let scale = self.units.scales[coded.feature];
        for term in coded.places.iter().map(|&it| it as usize) {
            if self.owners[term].replace(coded.feature).is_none()
                && let Some((coef, curvature)) = self.recalled.get(term)
            {
                self.indicators.all[term] =
                    [coef / scale, curvature * scale * scale / self.units.loss].map(|it| it as f32);
            }
        }
        self.indicators.start(
            &coded.places,
            start.into_iter().flat_map(|it| it.of_levels(coded)),
            scale,
        );
    }

    /// Learns from `batches`, which have been enrolled, and returns their total weight and deviance. `ordinal` is the number
    /// of the first batch, or `None` for the sample, whose Gram matrix is known.
    pub fn learn(
        &mut self,
        batches: &[(Examples, Outcomes)],
        ordinal: Option<u64>,
        problem: &Problem,
        crew: &dyn Crew,
    ) -> (f64, f64) {
        let thinning = Thinning::new(STRIDE, self.numbers.hessian.gram(), self.numbers.rows);
        let (mut weight, mut loss) = (0.0, 0.0);
        for (at, (examples, outcomes)) in (0..).zip(batches) {
            let (own_loss, curvatures) =
                self.update(examples, outcomes, problem.objective.loss, crew);
            weight += outcomes.total_weight();
            loss += own_loss;

            if self.scored.rows >= PRIOR_GROWTH * self.scored.rows_at_estimate {
                self.estimate_priors(problem, crew);
            }
            if let Some(ordinal) = ordinal.map(|first| first + at) {
                let mut random = Random::new(self.settings.seed, Purpose::Thinning, 0, ordinal);
                let (batch, weights) = (examples.numeric(), Some(curvatures.as_slice()));
                for (picks, times) in thinning.pick(&batch, weights, &mut random, ordinal) {
                    self.numbers.gram.add(&batch, &picks, times, weights);
                }
            }
        }
        let (numbers, rows) = (&mut self.numbers, problem.moments.rows as f64);
        if rows >= REFRESH_GROWTH * numbers.rows {
            (numbers.hessian, numbers.rows) =
                (Numbers::hessian(numbers.gram.clone(), problem), rows);
        }
        (weight, loss)
    }

    /// Returns the dispersion of the latest rows, in the table's units. It includes the errors of the
    /// weights with which they were scored, as the levels' own sums do.
    fn dispersion(&self) -> f64 {
        Some(self.scored.squares / (self.scored.curvature * self.units.loss))
            .filter(|it| it.is_normal())
            .unwrap_or(1.0)
    }

    pub fn estimate_priors(&mut self, problem: &Problem, crew: &dyn Crew) {
        let (dispersion, least) =
            (self.dispersion(), self.settings.penalty(&self.units, problem).l2);
        let is_wanted = !problem.is_one_sided() && !self.keeps_priors;
        let (usual, unit, link) =
            (self.usual_precision, self.units.loss, problem.objective.loss.link());
        let belief = |precision: f64| ((precision / usual).ln() / PRIOR_SPREAD).powi(2);
        let shrunk = |at: usize| {
            problem.layout.shrunk.iter().find(|it| it.feature == at).filter(|_| is_wanted)
        };
        let parts = self.columns.iter_mut().filter_map(|(&at, column)| Some((shrunk(at)?, column)));
        crew.map(parts.collect(), |(shrunk, column)| {
            let precision = if shrunk.is_set {
                // Words overlap, so steps are cut short and the cells understate the evidence. But the
                // rows were scored before they were learnt from, and so can judge the prior themselves.
                let [slope, curvature] =
                    std::mem::take(&mut column.trend).map(|it| it / (dispersion * unit));
                let change = slope / (curvature + PRIOR_SPREAD.powi(2));
                Some(column.cells.penalty.l2 * change.clamp(-1.0, 1.0).exp())
                    .filter(|it| it.is_normal())
            } else {
                column.evidence(shrunk).precision(dispersion, link, belief)
            };
            precision.into_iter().for_each(|it| column.cells.set_precision(it.max(least)));
        });
        let Scored { rows, squares, curvature, .. } = self.scored;
        let fade = PRIOR_GROWTH.powi(-3);
        self.scored = Scored {
            rows,
            rows_at_estimate: rows,
            squares: fade * squares,
            curvature: fade * curvature,
            ..self.scored
        };
    }

    /// Takes one step on a mini-batch. Returns the loss before the step, and each row's
    /// weighted curvature.
    fn update(
        &mut self,
        examples: &Examples,
        outcomes: &Outcomes,
        loss: Loss,
        crew: &dyn Crew,
    ) -> (f64, Vec<f64>) {
        let (kernels, batch) = (Kernels::best(), examples.numeric());
        let mut eta = batch.eta(&self.numbers.coef);
        let (rows, hands) = (examples.rows, HANDS.min(examples.coded.len()));
        let hand = |first: usize| examples.coded[first..].iter().step_by(hands);
        let read = crew.map((0..hands).collect(), |first| {
            let mut own = vec![0.0; rows];
            (Vec::from_iter(hand(first).map(|column| self.read(column, &mut own))), own)
        });
        read.iter().for_each(|(_, own)| add_scaled(&mut eta, 1.0, own));
        let reported = (!loss.reports_deviance()).then(|| loss.reported(eta.clone(), outcomes));
        let mut points = loss.at_rows(eta, outcomes, 1.0);
        points.deviance = reported.unwrap_or(points.deviance);
        for values in [&mut points.deviance, &mut points.slope, &mut points.curvature] {
            outcomes.weigh(values);
        }
        let (deviance, curvatures) = (kernels.sum(&points.deviance), points.curvature);
        if !deviance.is_finite() {
            return (deviance, curvatures);
        }
        self.scored.rows += examples.rows as f64;
        self.scored.squares += kernels.dot(&points.slope, &points.slope);
        self.scored.curvature += kernels.sum(&curvatures);
        let curvature_along = |moves: &[f64]| {
            let weighted = Vec::from_iter(moves.iter().zip(&curvatures).map(|(x, by)| x * by));
            kernels.dot(&weighted, moves)
        };

        let mut gradient = vec![0.0; self.numbers.coef.len()];
        batch.add_gradient(&points.slope, &mut gradient);
        let step = self.numbers.step(&gradient, kernels.sum(&curvatures));
        let mut moves = batch.eta(&step.change);
        let mut along =
            DirectionalCurvature { apart: step.decrement, own: curvature_along(&moves) };
        let of_rows = Vec::from_iter(points.slope.iter().zip(&curvatures).map(|(&a, &b)| [a, b]));
        for (first, (cells, _)) in read.iter().enumerate() {
            hand(first)
                .zip(cells)
                .filter(|it| it.0.rows.is_some())
                .for_each(|(column, cells)| self.note_trend(column, cells, &of_rows));
        }
        let furthest = if loss.link().is_unitless() { MAX_LEVEL_CHANGE } else { 1e30 };
        let proposed =
            crew.map(read.into_iter().enumerate().collect(), |(first, (cells, mut own))| {
                let mut along = DirectionalCurvature { apart: 0.0, own: 0.0 };
                own.fill(0.0);
                let changes = hand(first).zip(cells).map(|(column, cells)| {
                    (
                        column,
                        self.propose(column, cells, (&of_rows, furthest), &mut own, &mut along),
                    )
                });
                (Vec::from_iter(changes), own, along)
            });
        let mut changes = BTreeMap::new();
        for (of_hand, own, part) in proposed {
            changes.extend(
                of_hand
                    .into_iter()
                    .map(|(column, cells)| (column.feature, (&*column.places, cells))),
            );
            add_scaled(&mut moves, 1.0, &own);
            (along.apart, along.own) = (along.apart + part.apart, along.own + part.own);
        }

        let mut share =
            along.apart / ((along.apart - along.own).max(0.0) + curvature_along(&moves));
        if loss.link().is_unitless() {
            let extent = kernels.extent(crate::design::Values::F64(&moves));
            share = share.min(MAX_ROW_CHANGE / extent.max.max(-extent.min));
        }
        let share = if share > 0.0 { share.min(1.0) } else { 0.0 };
        if share > 0.0 {
            add_scaled(&mut self.numbers.coef, share, &step.change);
        }
        let parts = self
            .columns
            .iter_mut()
            .rev()
            .filter_map(|(at, column)| Some((&mut column.cells, changes.remove(at)?)));
        crew.map(parts.collect(), |(cells, (places, changes))| {
            cells.change(places, &changes, share)
        });
        changes
            .values()
            .for_each(|(places, changes)| self.indicators.change(places, changes, share));
        (deviance, curvatures)
    }

    /// Adds a column's effects to `eta`, and returns its levels' cells.
    fn read(&self, column: &Coded, eta: &mut [f64]) -> Vec<Cell> {
        let (own, scale) = (self.cells(column), self.units.scales[column.feature]);
        let cells = Vec::from_iter(column.places.iter().map(|&place| own.all[place as usize]));
        column.add_effects(&Vec::from_iter(cells.iter().map(|&it| scale * own.weight(it))), eta);
        cells
    }

    /// Adds to a set's trend. `cells` are those of its levels in the mini-batch.
    fn note_trend(&mut self, coded: &Coded, cells: &[Cell], of_rows: &[[f64; 2]]) {
        let Some(Column { cells: all, trend, .. }) = self.columns.get_mut(&coded.feature) else {
            return;
        };
        let (scale, precision) = (self.units.scales[coded.feature], all.penalty.l2);
        let held_back =
            |&cell: &Cell| scale * all.weight(cell) * precision / (precision + f64::from(cell[1]));
        let mut moves = vec![0.0; of_rows.len()];
        coded.add_effects(&Vec::from_iter(cells.iter().map(held_back)), &mut moves);
        for (moved, [slope, curvature]) in moves.into_iter().zip(of_rows) {
            *trend = [trend[0] + slope * moved, trend[1] + curvature * moved * moved];
        }
    }

    /// Turns a column's cells into their changes, none more than `furthest`, and adds what those do to `moves` and `along`.
    fn propose(
        &self,
        column: &Coded,
        mut cells: Vec<Cell>,
        (of_rows, furthest): (&[[f64; 2]], f64),
        moves: &mut [f64],
        along: &mut DirectionalCurvature,
    ) -> Vec<Cell> {
        let (all, scale) = (self.cells(column), self.units.scales[column.feature]);
        let per_unit = scale / self.units.loss;

        let (mut apart, mut own) = (0.0, 0.0);
        let effects = cells.iter_mut().zip(column.totals(of_rows)).map(|(cell, totals)| {
            let (gradient, added) = (per_unit * totals[0], per_unit * scale * totals[1]);
            let (unshrunk, before) = (f64::from(cell[0]), all.weight(*cell));
            let curvature = all.penalty.l2 + f64::from(cell[1]) + added;
            let change = (added * (before - unshrunk) - gradient) / curvature;
            // A cell is new until it has some curvature.
            let changes = [
                change.clamp(-furthest, furthest) as f32,
                (added as f32).clamp(f32::MIN_POSITIVE, 1e30),
            ];
            let moved = all.weight([cell[0] + changes[0], cell[1] + changes[1]]) - before;
            apart += curvature * moved * moved;
            own += added * moved * moved;
            *cell = changes;
            scale * moved
        });
        column.add_effects(&Vec::from_iter(effects), moves);
        along.apart += self.units.loss * apart;
        along.own += self.units.loss * own;
        cells
    }

    fn cells(&self, column: &Coded) -> &Cells {
        self.columns.get(&column.feature).map_or(&self.indicators, |it| &it.cells)
    }

    /// Returns the memory that the levels take, with the copies that a checkpoint or a model makes.
    pub fn bytes(&self) -> u64 {
        let of = |it: &Column| {
            4 * it.keys.bytes() / 3 + 8 * it.cells.all.capacity() + 56 * it.keys.count()
        };
        self.columns.values().map(of).sum::<usize>() as u64
    }

    /// Returns the coefficients of the terms, and the table.
    pub fn coefficients(&self, layout: &Layout) -> (Vec<f64>, Table) {
        let mut coef = self.numbers.coef.clone();
        coef.extend((coef.len()..layout.terms).map(|term| match self.owners.get(term) {
            Some(&Some(at)) => {
                self.units.scales[at] * self.indicators.weight(self.indicators.all[term])
            }
            _ => self.recalled.get(term).map_or(0.0, |it| it.0),
        }));
        let slots = Slots::new(self.columns.iter().map(|(&at, it)| (at, it.keys.clone())));
        let mut weights = Vec::with_capacity(slots.count());
        for column in self.columns.values() {
            weights.extend(column.in_order().map(|cell| column.cells.weight(cell) as f32));
        }
        (coef, Table { slots: slots.into(), weights: Floats(weights).into() })
    }

    pub fn finish(&self, problem: &Problem) -> Refine {
        let (coef, table) = self.coefficients(problem.layout);
        let hessian = Numbers::hessian(self.numbers.gram.clone(), problem);
        let aliased = [hessian.inverse(problem.watch).aliased(), &problem.constants()].concat();
        let (columns, units) = (|| self.columns.values(), self.units.clone());
        let priors = Priors::new(
            columns().map(|it| it.cells.penalty.l2).collect(),
            columns().flat_map(Column::in_order).map(|cell| cell[1]).collect(),
            self.dispersion(),
            self.numbers.curvature * units.eta.powi(2)
                / ((self.scored.rows + self.scored.earlier_rows).max(1.0) * units.loss),
            problem,
        );
        let mut refine =
            Refine::new(coef, table, (aliased, self.ties.clone()), (units, priors), problem);
        // An update does not keep the products of its levels with each other.
        refine.may_join = !self.settings.is_summarised;
        refine
    }
}

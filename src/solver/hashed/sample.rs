//! Learning from the first rows: the units, and mini-batches that start small.

use super::cells::{Cells, Column};
use super::numbers::Numbers;
use super::online::Online;
use super::ties::Ties;
use super::{ElasticNet, OnlineSettings, Units};
use crate::design::{CONSTANT, Examples};
use crate::linalg::{Gram, dot};
use crate::loss::Outcomes;
use crate::random::{Purpose, Random};
use crate::solver::{Crew, Problem};

/// A mini-batch of the sample is this many times smaller than all the rows before it.
const GROWTH: usize = 16;
const LEAST_BATCH_ROWS: usize = 8;
const MOST_BATCH_ROWS: usize = 4096;
/// The prior to start from: the variance of the noise is this many times that of a level's effect.
const USUAL_PRIOR: f64 = 10.0;

pub fn shuffle(batches: Vec<(Examples, Outcomes)>, seed: u64) -> Vec<(Examples, Outcomes)> {
    let (parts, outcomes): (Vec<Examples>, Vec<Outcomes>) = batches.into_iter().unzip();
    let outcomes = Outcomes::concat(&outcomes);
    let mut order = Vec::from_iter(0..outcomes.target.len() as u32);
    Random::new(seed, Purpose::RowOrder, 0, 0).shuffle(&mut order);

    let (mut seats, mut picked, mut done) = (vec![(0, 0); order.len()], Vec::new(), 0);
    while done < order.len() {
        let size = (done / GROWTH).clamp(LEAST_BATCH_ROWS, MOST_BATCH_ROWS).min(order.len() - done);
        let rows = &mut order[done..][..size];
        rows.sort_unstable();
        (0..).zip(&*rows).for_each(|(at, &row)| seats[row as usize] = (picked.len() as u32, at));
        picked.push(outcomes.select(rows));
        done += size;
    }
    let sizes = Vec::from_iter(picked.iter().map(|it| it.target.len()));
    Examples::deal(&parts, &seats, &sizes).into_iter().zip(picked).collect()
}

/// Sums over the sample, for a model with only an intercept.
struct Null {
    gram: Gram,
    /// Pearson's χ².
    pearson: f64,
    /// For each feature, Σ x² over its entries and their number.
    squares: Vec<(f64, f64)>,
}

impl Null {
    fn of(batches: &[(Examples, Outcomes)], settings: OnlineSettings, problem: &Problem) -> Self {
        let gram = Gram::bounded(1 + problem.layout.numeric.len());
        let mut null = Self { gram, pearson: 0.0, squares: vec![(0.0, 0.0); settings.features] };
        for (examples, outcomes) in batches {
            let eta = vec![problem.null_intercept(); examples.rows];
            let mut points = problem.objective.loss.at_rows(eta, outcomes, 1.0);
            // A quantile's information is a kernel's, which is next to nothing in far rows.
            let is_kernel = problem.objective.loss.quantile().is_some();
            let variances = if is_kernel { &points.curvature } else { &points.information };
            let mut scores = Vec::from_iter(points.slope.iter().zip(variances).map(|(a, b)| a / b));
            for values in [&mut points.curvature, &mut scores] {
                outcomes.weigh(values);
            }

            null.pearson += dot(&scores, &points.slope);
            let every_row = Vec::from_iter(0..examples.rows as u32);
            null.gram.add(&examples.numeric(), &every_row, 1.0, Some(&points.curvature));
            for (column, values) in
                examples.coded.iter().filter_map(|it| Some((it, it.values.as_ref()?)))
            {
                null.squares[column.feature].0 += dot(values, values);
                null.squares[column.feature].1 += values.len() as f64;
            }
        }
        null
    }
}

/// Returns a learner whose units suit the sample, and that has not yet learnt from it.
pub fn learner(
    batches: &[(Examples, Outcomes)],
    settings: OnlineSettings,
    problem: &Problem,
    crew: &dyn Crew,
) -> Online {
    let (null, moments) = (Null::of(batches, settings, problem), problem.moments);
    let or_else = |value: f64, other: f64| if value.is_normal() { value } else { other };
    let (rows, is_unitless) = (moments.rows as f64, problem.objective.loss.link().is_unitless());
    let curvature = or_else(null.gram.get(CONSTANT, CONSTANT) / rows, 1.0);
    let is_informative = !(is_unitless && problem.is_one_sided()) && null.pearson.is_normal();
    let dispersion =
        if is_informative { null.pearson / rows } else { or_else(moments.mean_weight(), 1.0) };
    let eta = if is_unitless {
        1.0
    } else {
        or_else((dispersion * moments.mean_weight()).sqrt() / curvature, 1.0)
    };
    let scale = |&(squares, count): &(f64, f64)| eta / or_else((squares / count).sqrt(), 1.0);
    let units = Units {
        eta,
        scales: null.squares.iter().map(scale).collect(),
        loss: curvature * eta * eta,
    };

    // With this prior an effect's variance is 1, or the target's. It only steadies the first steps.
    let weak = if is_unitless { dispersion / units.loss } else { 1.0 };
    let ElasticNet { l1, l2 } = settings.penalty(&units, problem);
    let cells = |precision: f64| Cells::new(ElasticNet { l1, l2: l2.max(precision) });
    let column =
        Column { keys: Default::default(), cells: cells(USUAL_PRIOR * weak), trend: [0.0; 2] };
    Online {
        settings,
        units,
        numbers: Numbers::new(null.gram, problem),
        indicators: cells(weak),
        owners: Vec::new(),
        recalled: Vec::new(),
        columns: problem.layout.shrunk.iter().map(|it| (it.feature, column.clone())).collect(),
        usual_precision: USUAL_PRIOR * weak,
        keeps_priors: false,
        ties: Ties::find(batches, problem.layout, crew),
        scored: Default::default(),
    }
}

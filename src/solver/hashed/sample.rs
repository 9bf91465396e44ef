//! Learning from the first rows: the units, and the prior by progressive validation.
//!
//! Each candidate prior learns from the shuffled sample, and is judged by its loss on each
//! mini-batch before it has learnt from that (Blum, Kalai and Langford, 1999).

use super::cells::Cells;
use super::online::{Numbers, Online};
use super::{ElasticNet, LEAST_PRIOR, OnlineSettings, Units};
use crate::design::{CONSTANT, Examples, Slots};
use crate::linalg::{Gram, dot};
use crate::loss::Outcomes;
use crate::random::{Purpose, Random};
use crate::solver::Problem;

/// A mini-batch of the sample is this many times smaller than all the rows before it.
const GROWTH: usize = 16;
const LEAST_BATCH_ROWS: usize = 8;
const MOST_BATCH_ROWS: usize = 4096;
/// The default prior: the variance of the noise is this many times that of a level's effect.
const USUAL_PRIOR: f64 = 10.0;
/// The standard deviation of the logarithm of the best prior, from one data set to another.
const PRIOR_SPREAD: f64 = 2.0;
/// A column with more distinct levels for each row than this hardly ever repeats one.
const LONE_SHARE: f64 = 0.9;
/// The candidate priors are the usual prior times powers of this ratio.
const GRID_RATIO: f64 = 3.0;
/// The powers of [`GRID_RATIO`] go up to this, in either direction.
const GRID_STEPS: i32 = 8;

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
    loss: f64,
    /// Pearson's χ².
    pearson: f64,
    /// For each feature, Σ x² over its entries and their number.
    squares: Vec<(f64, f64)>,
}

impl Null {
    fn of(batches: &[(Examples, Outcomes)], settings: OnlineSettings, problem: &Problem) -> Self {
        let gram = Gram::bounded(1 + problem.layout.numeric.len());
        let mut null =
            Self { gram, loss: 0.0, pearson: 0.0, squares: vec![(0.0, 0.0); settings.features] };
        for (examples, outcomes) in batches {
            let eta = vec![problem.null_intercept(); examples.rows];
            let mut points = settings.loss.at_rows(eta, outcomes, 1.0);
            let mut scores =
                Vec::from_iter(points.slope.iter().zip(&points.information).map(|(a, b)| a / b));
            for values in [&mut points.deviance, &mut points.curvature, &mut scores] {
                outcomes.weigh(values);
            }
            null.loss += points.deviance.iter().sum::<f64>();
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

/// Returns a learner that has the best prior for the sample, and has not yet learnt from it.
pub fn tune(
    batches: &[(Examples, Outcomes)],
    settings: OnlineSettings,
    problem: &Problem,
) -> Online {
    let (null, moments) = (Null::of(batches, settings, problem), problem.moments);
    let or_else = |value: f64, other: f64| if value.is_normal() { value } else { other };
    let (rows, is_unitless) = (moments.rows as f64, settings.loss.link().is_unitless());
    let curvature = or_else(null.gram.get(CONSTANT, CONSTANT) / rows, 1.0);
    let is_informative = !(is_unitless && problem.is_one_sided()) && null.pearson.is_normal();
    let dispersion = if is_informative { null.pearson / rows } else { moments.mean_weight() };
    let eta =
        if is_unitless { 1.0 } else { (dispersion * moments.mean_weight()).sqrt() / curvature };
    let scale = |&(squares, count): &(f64, f64)| eta / or_else((squares / count).sqrt(), 1.0);
    let units = Units {
        eta,
        scales: null.squares.iter().map(scale).collect(),
        loss: curvature * eta * eta,
    };

    // With this prior an effect's variance is 1, or the target's. It only steadies the first steps.
    let weak = if is_unitless { dispersion / units.loss } else { 1.0 };
    let ElasticNet { l1, l2 } =
        units.penalty(settings.total_rows as f64 * moments.mean_weight(), problem);
    let (usual, lone) = (USUAL_PRIOR * weak, lone_levels(batches, settings));
    let scales = units.scales.clone();
    let try_out = |online: &mut Online, power: f64| {
        let prior = (usual * GRID_RATIO.powf(power)).max(LEAST_PRIOR).max(l2);
        online.penalties = [ElasticNet { l1, l2: l2.max(weak) }, ElasticNet { l1, l2: prior }];
        // Nothing shows how such a column's levels differ, so its prior is no weaker than the
        // usual.
        for &feature in &lone {
            online.units.scales[feature] = scales[feature] * (prior / usual).min(1.0).sqrt();
        }
    };
    let mut online = Online {
        settings,
        units,
        numbers: Numbers::new(null.gram, problem),
        cells: Cells::new(settings.bits),
        penalties: [ElasticNet { l1, l2 }; 2],
        owners: Vec::new(),

        first_intercept: problem.null_intercept(),
    };
    let mut power = 0.0;
    if is_informative {
        let mut loss_at = |power: i32| {
            try_out(&mut online, power.into());
            trial(&mut online, batches, problem)
        };
        let usual = loss_at(0);
        // The noise is what is left of the dispersion once the columns have explained their part.
        let noise = dispersion * (usual / null.loss).min(1.0);
        let score = |power: i32| {
            let loss = if power == 0 { usual } else { loss_at(power) };
            loss / noise + (f64::from(power) * GRID_RATIO.ln() / PRIOR_SPREAD).powi(2)
        };
        power = least(score);
    }
    try_out(&mut online, power);
    online
}

/// Returns the hashed features whose levels rarely repeat, such as a row id.
fn lone_levels(batches: &[(Examples, Outcomes)], settings: OnlineSettings) -> Vec<usize> {
    let columns = || batches.iter().flat_map(|(examples, _)| &examples.coded);
    let is_lone = |&feature: &usize| {
        let own = || columns().filter(move |it| it.feature == feature && it.is_hashed);
        let least = LONE_SHARE * own().map(|it| it.codes.len()).sum::<usize>() as f64;
        let slots = || own().flat_map(|it| &it.places).map(|&slot| slot as usize);
        slots().count() as f64 > least && Slots::new(settings.bits, slots()).count() as f64 > least
    };
    (0..settings.features).filter(is_lone).collect()
}

/// Returns the progressive loss of the sample, judged by its later rows. `online` is left as it
/// was.
fn trial(online: &mut Online, batches: &[(Examples, Outcomes)], problem: &Problem) -> f64 {
    // In the first quarter of the sample the loss says more about the other terms than the prior.
    let (mut rows, first_quarter) = (0, problem.moments.rows as usize / 4);
    let early = batches.iter().take_while(|(examples, _)| {
        rows += examples.rows;
        rows <= first_quarter
    });
    let (early, late) = batches.split_at(early.count());
    online.numbers.factorise();
    let numbers = online.numbers.clone();
    online.learn(early, None, problem);
    let (weight, loss) = online.learn(late, None, problem);
    online.numbers = numbers;
    for column in batches.iter().flat_map(|(examples, _)| &examples.coded) {
        let cells = online.cells.of(column);
        column.places.iter().for_each(|&place| cells[place as usize] = [0.0; 2]);
    }
    loss * problem.moments.weight() / weight
}

/// Walks downhill over the grid from 0, and returns the minimiser of the parabola through the best
/// three points.
fn least(mut score: impl FnMut(i32) -> f64) -> f64 {
    let (mut at, mut three) = (0, [score(-1), score(0), score(1)]);
    while three[2] < three[1] && at < GRID_STEPS {
        at += 1;
        three = [three[1], three[2], score(at + 1)];
    }
    while three[0] < three[1] && at > -GRID_STEPS {
        at -= 1;
        three = [score(at - 1), three[0], three[1]];
    }
    let beyond = 0.5 * (three[0] - three[2]) / (three[0] - 2.0 * three[1] + three[2]);
    f64::from(at) + if beyond.abs() <= 0.5 { beyond } else { 0.0 }
}

//! What the last step did to single rows, which no sum over the rows can show.

use serde::{Deserialize, Serialize};

use super::evaluated::Evaluated;
use super::{Accumulator, Statistic};
use crate::design::Batch;
use crate::linalg::add_scaled;
use crate::loss::{Loss, Outcomes, RowLosses};

/// A curvature this small counts for nothing, whatever the row's values are.
const NEGLIGIBLE_CURVATURE: f64 = 1e-100;
/// A row is running away if a change has divided its loss by e to this power. A Newton step that such
/// rows decide divides it by e.
const RUNAWAY: f64 = 0.25;
/// This many halvings find a share to the precision of an `f64`.
const HALVINGS: usize = 60;
/// The loss is followed back along the step at this many shares, each this times the last.
const SHARES: usize = 14;
const SHARE_RATIO: f64 = 0.8;

/// The step that led to a request's coefficients.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probe {
    pub step: Vec<f64>,
    /// The rate at which the objective fell as the step began.
    pub descent: f64,
    /// If given, the rows that this change has made *runaway* are left out of the gradient and the
    /// Gram matrix. Those have a target at an end of its range, and their loss is vanishing.
    pub omitting: Option<Vec<f64>>,
    /// A change whose largest move of a row is wanted, among the rows that are left with curvature.
    pub measuring: Option<Vec<f64>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProbeSums {
    /// The deviance of the runaway rows that were left out.
    pub omitted: f64,
    /// For each numeric column, the furthest value among the rows that were left with curvature.
    pub furthest: Vec<f64>,
    /// The most that the measured change moves any of those rows.
    pub most_move: Option<f64>,
    /// The least share of the step at which one row's rising loss cancels the whole descent.
    pub wall: Option<f64>,
    /// How many rows each cancel it within the whole step.
    pub walled: u64,
    /// Half the deviance at each of the shares. It is exact for the rows that moved far, and a
    /// quadratic for the rest.
    line: Option<[f64; SHARES]>,
}

fn shares() -> [f64; SHARES] {
    std::array::from_fn(|at| SHARE_RATIO.powi(at as i32 + 1))
}

impl ProbeSums {
    /// Returns the best share of the step, given the `penalty` at each, unless it is too small to
    /// tell.
    pub fn best_share(&self, penalty: impl Fn(f64) -> f64) -> Option<f64> {
        // A loss that has reached the largest number ties at every share, and the least must win.
        let line = shares().into_iter().zip(self.line.unwrap_or([f64::NAN; SHARES])).rev();
        let values =
            line.map(|(share, loss)| (share, loss + penalty(share))).filter(|it| it.1.is_finite());
        let best = values.min_by(|a, b| a.1.total_cmp(&b.1)).map(|it| it.0);
        best.filter(|&share| share > shares()[SHARES - 1])
            .or(self.wall.map(|it| it.min(best.unwrap_or(SHARE_RATIO))))
    }

    /// Forgets the loss along the step, for sums that have been given more rows than were probed.
    pub fn forget_line(&mut self) {
        self.line = None;
    }

    pub fn walls_only(&self) -> Self {
        Self { wall: self.wall, walled: self.walled, ..Self::default() }
    }
}

impl Probe {
    /// Looks at a batch's rows, whose `eta` lacks the offset, and takes the slope and the curvature
    /// from those that are to be left out.
    pub fn apply(
        &self,
        (batch, outcomes): (&Batch, &Outcomes),
        loss: Loss,
        eta: &[f64],
        losses: &mut RowLosses,
    ) -> ProbeSums {
        let (moves, mut sums) = (batch.eta(&self.step), ProbeSums::default());
        let span = loss.curvature_span();
        let runs = self.omitting.as_ref().map(|change| batch.eta(change));
        let (shares, mut line, mut near) = (shares(), [0.0; SHARES], [0.0; 3]);
        let mut has_curvature = Vec::with_capacity(batch.rows);
        for (row, &moved) in moves.iter().enumerate() {
            let (y, weight) = (outcomes.target[row], outcomes.weight_of(row));
            let eta = eta[row] + outcomes.offset_of(row);
            if moved.abs() > span {
                let from = eta - moved;
                let rise = |share: f64| weight * moved * loss.at(from + share * moved, y).slope;
                let most = self.descent + rise(0.0).max(0.0);
                let is_past = |share: f64| rise(share) > most;
                sums.walled += u64::from(is_past(1.0));
                if is_past(sums.wall.unwrap_or(1.0)) {
                    sums.wall = Some(last_before(sums.wall.unwrap_or(1.0), is_past));
                }
                for (sum, share) in line.iter_mut().zip(shares) {
                    *sum += 0.5 * weight * loss.at(from + share * moved, y).deviance;
                }
            } else {
                near[0] += 0.5 * weight * losses.deviance[row];
                near[1] += weight * moved * losses.slope[row];
                near[2] += 0.5 * weight * moved * moved * losses.curvature[row];
            }
            let Some(runs) = &runs else { continue };
            let is_spent = losses.curvature[row] < NEGLIGIBLE_CURVATURE || loss.is_outlier(eta, y);
            let side = loss.separated_side(1.0, y).filter(|side| side * losses.slope[row] <= 0.0);
            let is_runaway = side.is_some_and(|side| {
                let rate = loss.vanishing_rate(losses.slope[row], losses.curvature[row]);
                side * runs[row] * rate > RUNAWAY || losses.slope[row].abs() < NEGLIGIBLE_CURVATURE
            });
            if is_runaway {
                sums.omitted += weight * losses.deviance[row];
                (losses.slope[row], losses.curvature[row], losses.information[row]) =
                    (0.0, 0.0, 0.0);
            }
            has_curvature.push(!is_runaway && !is_spent);
        }
        for (sum, back) in line.iter_mut().zip(shares.map(|share| 1.0 - share)) {
            *sum += near[0] - back * near[1] + back * back * near[2];
        }
        sums.line = Some(line);
        for column in batch.dense.iter().filter(|_| runs.is_some()) {
            let rows = (0..batch.rows).filter(|&row| has_curvature[row]);
            let distances = rows.map(|row| (column.get(row) - column.centre).abs());
            sums.furthest.push(distances.fold(0.0, f64::max));
        }
        sums.most_move = self.measuring.as_ref().map(|change| {
            let moves = batch.eta(change).into_iter().enumerate();
            let kept = moves.filter(|it| has_curvature.get(it.0) != Some(&false));
            kept.map(|it| it.1.abs()).fold(0.0, f64::max)
        });
        sums
    }
}

/// Returns the greatest share, up to `most`, at which `is_past` is false.
fn last_before(most: f64, is_past: impl Fn(f64) -> bool) -> f64 {
    let (mut low, mut high) = (0.0, most);
    for _ in 0..HALVINGS {
        let middle = 0.5 * (low + high);
        *(if is_past(middle) { &mut high } else { &mut low }) = middle;
    }
    low
}

impl Statistic for ProbeSums {
    fn add(&mut self, at: &Evaluated) {
        self.merge(at.probed.clone(), &[]);
    }
}

impl Accumulator for ProbeSums {
    fn merge(&mut self, other: Self, _: &[usize]) {
        self.omitted += other.omitted;
        self.walled += other.walled;
        if let Some(added) = other.line {
            add_scaled(self.line.get_or_insert_default(), 1.0, &added);
        }
        self.furthest.resize(self.furthest.len().max(other.furthest.len()), 0.0);
        self.furthest.iter_mut().zip(other.furthest).for_each(|(own, it)| *own = own.max(it));
        self.most_move = self.most_move.into_iter().chain(other.most_move).reduce(f64::max);
        self.wall = self.wall.into_iter().chain(other.wall).reduce(f64::min);
    }

    fn bytes(&self) -> usize {
        size_of_val(self.furthest.as_slice())
    }
}

//! Cluster-robust covariance (Liang and Zeger, 1986), and for two ways that of Cameron, Gelbach and Miller (2011).

use super::covariance::{Bread, Covariance, MOST_COVARIED};
use crate::design::triangle;
use crate::linalg::{Gram, SparseVector, Watch, add_scaled, dot};
use crate::stats::{ClusterScores, MOST_CLUSTERED};

/// Each cluster's score is multiplied by H⁻¹ before it is squared, which keeps the digits of nearly collinear terms. With
/// more coefficients than this that is slow, and it is done only if H⁻¹ magnifies rounding by more than so much.
const FEW_COEFFICIENTS: usize = 32;
const MOST_INFLATION: f64 = 1e8;

/// Returns the covariance, the number of clusters under each way, and the least that any way makes of the squared scores of each
/// of the solver's coefficients. `correction` is (n − 1) / (n − K).
pub fn covariance(
    bread: &Bread,
    ClusterScores(ways): &ClusterScores,
    correction: f64,
    watch: &dyn Watch,
) -> (Covariance, Vec<u64>, Vec<f64>) {
    let count = bread.centres.len();
    let is_projected = count <= FEW_COEFFICIENTS
        || bread.size > MOST_CLUSTERED
        || bread.inverse.core().inflation > MOST_INFLATION;
    let solved = if is_projected { Vec::from_iter(bread.solved(watch)) } else { Vec::new() };
    let mut lower = vec![0.0; triangle(if is_projected { count } else { bread.size })];
    let (mut counts, mut projected) = (vec![0; ways.len()], SparseVector::new(count));
    let mut least = vec![f64::INFINITY; bread.size];
    for ((way, clusters), sign) in ways.iter().zip(&mut counts).zip([1.0, 1.0, -1.0]) {
        let mut squares = vec![0.0; bread.size];
        way.for_each(watch, |score| {
            *clusters += 1;
            score.entries().for_each(|(at, x)| squares[at] += x * x);
            for (to, own) in projected.dense.iter_mut().zip(&solved) {
                *to = dot(&score.dense, own)
                    + score.others.iter().map(|it| it.1 * own[it.0 as usize]).sum::<f64>();
            }
            add_outer_product(&mut lower, sign, if is_projected { &projected } else { score });
        });
        least.iter_mut().zip(squares).for_each(|(it, own)| *it = it.min(own));
    }
    counts.truncate(2);
    let fewest = counts.iter().min().map_or(0.0, |&it| it as f64);
    let factor = correction * fewest / (fewest - 1.0);
    let all = match is_projected {
        true => Covariance {
            lower: lower.into_iter().map(|it| factor * it).collect(),
            centres: bread.centres.clone(),
        },
        false => bread.covariance(Some(&Gram::from_triangle(1, bread.size, lower)), factor, watch),
    };
    (if ways.len() > 1 && count <= MOST_COVARIED { all.clipped() } else { all }, counts, least)
}

fn add_outer_product(lower: &mut [f64], sign: f64, v: &SparseVector) {
    for (row, x) in v.entries() {
        add_scaled(&mut lower[triangle(row)..][..=row], sign * x, &v.dense);
    }
    for (end, &(a, x)) in v.others.iter().enumerate() {
        v.others[..=end].iter().for_each(|&(b, y)| {
            lower[triangle(a.max(b) as usize) + a.min(b) as usize] += sign * x * y
        });
    }
}

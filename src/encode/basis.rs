//! The functions that `s(x)` and `poly(x, 3)` stand for. Each becomes a numeric feature.
//!
//! A spline's functions are natural cubic splines, given by their values at the knots. The first is a straight
//! line. The others are the eigenvectors of the penalty on roughness, which is therefore a ridge with
//! its own strength for each (Demmler and Reinsch, 1975). So every solver can fit a spline as it stands.

use fearless_simd::{Level, dispatch, f64x8, prelude::*};
use serde::{Deserialize, Serialize};

use super::knots::knots;
use crate::design::kernels::LANES;
use crate::linalg::{add_scaled, orthogonalise};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Basis {
    Spline {
        knots: Vec<f64>,
        /// Each function's value at each knot.
        values: Vec<Vec<f64>>,
        roughness: Vec<f64>,
    },
    /// Orthonormal polynomials, by their recurrence pⱼ₊₁ = ((x − centreⱼ)·pⱼ − normⱼ₋₁·pⱼ₋₁) / normⱼ.
    Polynomial { centres: Vec<f64>, norms: Vec<f64> },
}

/// Returns where each piece of a spline starts, and its length. The first and the last piece are the lines outside the knots.
fn pieces(knots: &[f64]) -> Vec<(f64, f64)> {
    let inner = Vec::from_iter(knots.windows(2).map(|it| (it[0], it[1] - it[0])));
    [&inner[..1], &inner, &[(knots[knots.len() - 1], inner[inner.len() - 1].1)]].concat()
}

/// Returns the natural cubic spline through these points. For each of its [`pieces`], that is a cubic in the share
/// of the piece's length, with the constant first.
fn cubics(knots: &[f64], values: &[f64]) -> Vec<[f64; 4]> {
    let (last, range) = (knots.len() - 1, knots[knots.len() - 1] - knots[0]);
    let gap = |at: usize| (knots[at + 1] - knots[at]) / range;
    let slope = |at: usize| (values[at + 1] - values[at]) / gap(at);
    // The second derivatives solve a tridiagonal system.
    let (mut bends, mut ratios) = (vec![0.0; last + 1], vec![0.0; last + 1]);
    for at in 1..last {
        let pivot = 2.0 * (gap(at - 1) + gap(at)) - gap(at - 1) * ratios[at - 1];
        ratios[at] = gap(at) / pivot;
        bends[at] = (6.0 * (slope(at) - slope(at - 1)) - gap(at - 1) * bends[at - 1]) / pivot;
    }
    (1..last).rev().for_each(|at| bends[at] -= ratios[at] * bends[at + 1]);
    let inner = Vec::from_iter((0..last).map(|at| {
        let [left, right] = [bends[at], bends[at + 1]].map(|it| it * gap(at) * gap(at) / 6.0);
        [values[at], values[at + 1] - values[at] - 2.0 * left - right, 3.0 * left, right - left]
    }));
    let [_, linear, square, cube] = inner[last - 1];
    let (before, after) = (
        [values[0], inner[0][1], 0.0, 0.0],
        [values[last], linear + 2.0 * square + 3.0 * cube, 0.0, 0.0],
    );
    [&[before], &inner[..], &[after]].concat()
}

impl Basis {
    /// Returns a spline with up to `size` knots, for values that have these shares of the rows.
    pub fn spline(sample: &[(f64, f64)], size: usize) -> Self {
        let mut knots = knots(sample, size);
        if knots.len() < 2 {
            let only = knots.first().copied().unwrap_or(0.0);
            knots = vec![only, only + only.abs().max(1.0)];
        }
        // Roughness is each change of slope times the length of the pieces around it, so that short
        // pieces may bend as much as long ones. With even knots these are the second differences of a P-spline.
        let mut bends = Vec::from_iter(knots.windows(3).enumerate().map(|(at, it)| {
            let (mut row, share) = (vec![0.0; knots.len()], (it[1] - it[0]) / (it[2] - it[0]));
            row[at..at + 3].copy_from_slice(&[2.0 - 2.0 * share, -2.0, 2.0 * share]);
            row
        }));
        orthogonalise(&mut bends);
        let squares = |it: &[f64]| it.iter().map(|x| x * x).sum::<f64>();
        bends.sort_by(|a, b| squares(a).total_cmp(&squares(b)));
        let roughness = [0.0].into_iter().chain(bends.iter().map(|it| squares(it))).collect();
        let units = bends
            .iter()
            .map(|it| Vec::from_iter(it.iter().map(|x| x / squares(it).sqrt().copysign(it[0]))));
        let line = Vec::from_iter(
            knots.iter().map(|it| (it - knots[0]) / (knots[knots.len() - 1] - knots[0])),
        );
        let mut basis =
            Self::Spline { values: [line].into_iter().chain(units).collect(), knots, roughness };

        // With a mean of 0, the functions leave the intercept its usual meaning.
        let (mut means, all) =
            (vec![0.0; basis.width()], basis.at(&Vec::from_iter(sample.iter().map(|it| it.0))));
        all.chunks(basis.width())
            .zip(sample)
            .for_each(|(row, it)| add_scaled(&mut means, it.1, row));
        if let Self::Spline { values, .. } = &mut basis {
            values
                .iter_mut()
                .zip(means)
                .for_each(|(own, mean)| own.iter_mut().for_each(|it| *it -= mean));
        }
        basis
    }

    /// Returns the polynomials up to `degree` by Stieltjes's procedure, unless the values are too few.
    pub fn polynomial(sample: &[(f64, f64)], degree: usize) -> Option<Self> {
        let (mut centres, mut norms) = (Vec::new(), Vec::new());
        let (mut before, mut now) = (vec![0.0; sample.len()], vec![1.0; sample.len()]);
        for _ in 0..degree {
            let centre: f64 =
                sample.iter().zip(&now).map(|((x, share), it)| share * x * it * it).sum();
            let last = norms.last().unwrap_or(&0.0);
            let next = Vec::from_iter(
                (0..now.len()).map(|at| (sample[at].0 - centre) * now[at] - last * before[at]),
            );
            let norm = sample
                .iter()
                .zip(&next)
                .map(|((_, share), it)| share * it * it)
                .sum::<f64>()
                .sqrt();
            before = std::mem::replace(&mut now, next.into_iter().map(|it| it / norm).collect());
            centres.push(centre);
            norms.push(norm);
        }
        (sample.len() > degree && norms.iter().all(|it| it.is_normal()))
            .then_some(Self::Polynomial { centres, norms })
    }

    pub fn width(&self) -> usize {
        match self {
            Self::Spline { values, .. } => values.len(),
            Self::Polynomial { norms, .. } => norms.len(),
        }
    }

    /// Returns ascending values that span the training rows: the knots, or two standard deviations on each side of the mean.
    pub fn landmarks(&self) -> Vec<f64> {
        match self {
            Self::Spline { knots, .. } => knots.clone(),
            Self::Polynomial { centres, norms } => {
                vec![centres[0] - 2.0 * norms[0], centres[0] + 2.0 * norms[0]]
            }
        }
    }

    pub fn roughness(&self, index: usize) -> Option<f64> {
        if let Self::Spline { roughness, .. } = self { Some(roughness[index]) } else { None }
    }

    /// Returns every function of each value, row by row. NaN gives NaN.
    pub fn at(&self, all: &[f64]) -> Vec<f64> {
        let width = self.width();
        let mut rows = vec![0.0; all.len() * width + LANES];
        match self {
            Self::Spline { knots, values, .. } => {
                let (pieces, cubics) =
                    (pieces(knots), Vec::from_iter(values.iter().map(|it| cubics(knots, it))));
                // For each piece and each group of functions, the table has the four coefficients of their cubics.
                let table = Vec::from_iter((0..pieces.len()).flat_map(|piece| {
                    cubics.chunks(LANES).map(move |group| {
                        [0, 1, 2, 3].map(|power| -> [f64; LANES] {
                            std::array::from_fn(|it| {
                                group.get(it).map_or(0.0, |it| it[piece][power])
                            })
                        })
                    })
                }));
                let (groups, mut places) = (width.div_ceil(LANES), vec![0u64; all.len()]);
                // A row's last group runs on into the next row, which then overwrites it.

                dispatch!(Level::new(), simd => {
                    for &knot in knots {
                        places.iter_mut().zip(all).for_each(|(piece, &x)| *piece += u64::from(knot <= x));
                    }
                    for (row, (&x, piece)) in all.iter().zip(places.iter().map(|&it| it as usize)).enumerate() {
                        let share = f64x8::splat(simd, (x - pieces[piece].0) / pieces[piece].1);
                        let own = rows[row * width..][..groups * LANES].as_chunks_mut().0;
                        for (to, [a, b, c, d]) in own.iter_mut().zip(&table[piece * groups..]) {
                            let inner = f64x8::load_array_ref(simd, c) + share * f64x8::load_array_ref(simd, d);
                            let outer = f64x8::load_array_ref(simd, b) + share * inner;
                            (f64x8::load_array_ref(simd, a) + share * outer).store_array(to);
                        }
                    }
                });
            }
            Self::Polynomial { centres, norms } => {
                for (row, x) in rows.chunks_exact_mut(width).zip(all) {
                    let (mut earlier, mut now) = (0.0, 1.0);
                    for (own, (centre, norm)) in row.iter_mut().zip(centres.iter().zip(norms)) {
                        // An overflow must not pass for a missing value.
                        *own = (((x - centre) * now - earlier) / norm).clamp(-1e200, 1e200);
                        (earlier, now) = (norm * now, *own);
                    }
                }
            }
        }
        rows.truncate(all.len() * width);
        rows
    }

    /// Returns the sum of the functions, each times its coefficient.
    pub fn combination(&self, coef: &[f64]) -> Combination {
        match self {
            Self::Spline { knots, values, .. } => {
                let mut curve = vec![0.0; knots.len()];
                values.iter().zip(coef).for_each(|(own, &by)| add_scaled(&mut curve, by, own));
                let pieces = pieces(knots).into_iter().zip(cubics(knots, &curve));
                Combination::Spline {
                    knots: knots.clone(),
                    pieces: pieces
                        .map(|((start, length), cubic)| SplinePiece { start, length, cubic })
                        .collect(),
                }
            }
            Self::Polynomial { centres, norms } => Combination::Polynomial(
                centres
                    .iter()
                    .zip(norms)
                    .zip(coef)
                    .map(|((&centre, &norm), &coef)| Degree { centre, norm, coef })
                    .collect(),
            ),
        }
    }
}

/// One curve that a basis spans.
pub enum Combination {
    /// A value's piece is numbered by how many knots are at or below it.
    Spline { knots: Vec<f64>, pieces: Vec<SplinePiece> },
    /// It is evaluated by its recurrence. In powers of `x`, one far value would cancel every digit.
    Polynomial(Vec<Degree>),
}

pub struct SplinePiece {
    pub start: f64,
    pub length: f64,
    /// The cubic in (x − start) / length, with the constant first.
    pub cubic: [f64; 4],
}

pub struct Degree {
    pub centre: f64,
    pub norm: f64,
    pub coef: f64,
}

impl Combination {
    pub fn at(&self, x: f64) -> f64 {
        match self {
            Self::Spline { knots, pieces } => {
                let SplinePiece { start, length, cubic } =
                    &pieces[knots.partition_point(|&it| it <= x)];
                cubic.iter().rev().fold(0.0, |rest, it| it + (x - start) / length * rest)
            }
            Self::Polynomial(degrees) => {
                let (mut earlier, mut now, mut sum) = (0.0, 1.0, 0.0);
                for Degree { centre, norm, coef } in degrees {
                    (earlier, now) =
                        (norm * now, (((x - centre) * now - earlier) / norm).clamp(-1e200, 1e200));
                    sum += coef * now;
                }
                sum
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spline_is_the_natural_cubic_through_its_values_and_straight_outside_them() {
        // Through (0, 0), (1, 1) and (2, 0) that is 1.5·x − 0.5·x³ up to 1, and its mirror image after.
        let basis = Basis::Spline {
            knots: vec![0.0, 1.0, 2.0],
            values: vec![vec![0.0, 1.0, 0.0]],
            roughness: vec![1.0],
        };
        let found = basis.at(&[-2.0, 0.5, 1.0, 1.5, 4.0]);
        assert!(
            found.iter().zip([-3.0, 0.6875, 1.0, 0.6875, -3.0]).all(|(a, b)| (a - b).abs() < 1e-14),
            "{found:?}"
        );
        assert!(basis.at(&[f64::NAN])[0].is_nan());
    }

    #[test]
    fn with_even_knots_the_roughness_is_the_sum_of_squared_second_differences() {
        let Basis::Spline { values, roughness, .. } =
            Basis::spline(&Vec::from_iter((0..8).map(|it| (f64::from(it), 0.125))), 10)
        else {
            panic!("a spline was asked for")
        };
        let (coef, mut curve) = ([3.0, -1.0, 0.5, 2.0, 0.0, 1.5, -0.7], vec![0.0; 8]);
        values.iter().zip(coef).for_each(|(own, by)| add_scaled(&mut curve, by, own));
        let direct: f64 = curve.windows(3).map(|it| (it[0] - 2.0 * it[1] + it[2]).powi(2)).sum();
        let diagonal: f64 = roughness.iter().zip(coef).map(|(own, by)| own * by * by).sum();
        assert!((direct - diagonal).abs() < 1e-12 * direct);
    }
}

//! The products of many numeric terms in `f32`, which is twice as fast, for a Gram matrix that is only an estimate.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use crate::design::kernels::centred_value;
use crate::design::{Batch, Values, triangle};

/// So many rows, and so many terms' lines of the triangle, are taken at once.
const ROWS: usize = 256;
const LINES: usize = 96;

/// Adds Σ weight·x·xᵀ over the rows `picks` to `lower`, for a batch that has only the constant and numeric terms.
pub fn add_in_singles(batch: &Batch, picks: &[u32], weights: &[f64], lower: &mut [f64]) {
    let width = 1 + batch.dense.len();
    // Each term, and the weights, are scaled to at most 1, so that no product overflows.
    let furthest =
        batch.dense.iter().map(|it| (it.extent.max - it.centre).max(it.centre - it.extent.min));
    let scales = Vec::from_iter(
        [1.0].into_iter().chain(furthest).map(|it| if it.is_normal() { it } else { 1.0 }),
    );
    let heaviest = weights.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let (centres, per_scale): (Vec<f64>, Vec<f64>) =
        batch.dense.iter().zip(&scales[1..]).map(|(it, scale)| (it.centre, scale.recip())).unzip();
    let (mut rows, mut products) =
        (vec![0f32; ROWS.min(picks.len()) * width], vec![0f32; LINES * width]);
    for (picks, weights) in picks.chunks(ROWS).zip(weights.chunks(ROWS)) {
        let rows = &mut rows[..picks.len() * width];
        for ((line, &row), weight) in rows.chunks_exact_mut(width).zip(picks).zip(weights) {
            let (root, mut at) = ((weight / heaviest).sqrt(), 0);
            line[0] = root as f32;
            // The columns of a list lie side by side in each row.
            while let Some(column) = batch.dense.get(at) {
                let (own, stored) = (at..at + column.stride, row as usize * column.stride..);
                let about = centres[own.clone()].iter().zip(&per_scale[own.clone()]);
                let places = line[1..][own].iter_mut().zip(about);
                match column.values {
                    Values::F32(values) => fill(places, &values[stored], root),
                    Values::F64(values) => fill(places, &values[stored], root),
                }
                at += column.stride;
            }
        }
        let all = MatRef::from_column_major_slice(rows, width, picks.len());
        for first in (0..width).step_by(LINES) {
            let end = width.min(first + LINES);
            let products = &mut products[..end * (end - first)];
            let (across, down) = (all.subrows(0, end), all.subrows(first, end - first).transpose());
            matmul(
                MatMut::from_column_major_slice_mut(products, end, end - first),
                Accum::Replace,
                across,
                down,
                1.0,
                Par::Seq,
            );
            for (term, line) in (first..).zip(products.chunks_exact(end)) {
                let (entries, by) =
                    (lower[triangle(term)..][..=term].iter_mut(), heaviest * scales[term]);
                entries
                    .zip(line.iter().zip(&scales))
                    .for_each(|(entry, (&sum, scale))| *entry += by * scale * f64::from(sum));
            }
        }
    }
}

fn fill<'a, T: Copy + Into<f64>>(
    places: impl Iterator<Item = (&'a mut f32, (&'a f64, &'a f64))>,
    values: &[T],
    root: f64,
) {
    for ((place, (&centre, per_scale)), &value) in places.zip(values) {
        *place = (centred_value(value.into(), centre) * per_scale * root) as f32;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::design::Dense;
    use crate::design::kernels::Kernels;

    #[test]
    fn products_at_any_scale_are_the_plain_sums_to_single_precision() {
        let (rows, width) = (300, 110);
        let x =
            |row: usize, at: usize| ((row * width + at) as f64).sin() * 10f64.powi(at as i32 - 55);
        let values = Vec::from_iter((0..rows * width).map(|it| x(it / width, it % width)));
        let extents =
            Kernels::best().block_extents(Values::F64(&values), width).into_iter().enumerate();
        let dense = extents.map(|(at, extent)| Dense {
            stride: width,
            ..Dense::new(Values::F64(&values[at..]), 0.0, extent)
        });
        let batch = Batch { rows, dense: dense.collect(), factors: Vec::new(), flags: Vec::new() };
        let (picks, weights): (Vec<u32>, Vec<f64>) =
            (1..rows as u32).map(|row| (row, 1e40 * f64::from(row))).unzip();
        let mut lower = vec![0.0; triangle(width + 1)];
        add_in_singles(&batch, &picks, &weights, &mut lower);
        let term = |row: usize, term: usize| term.checked_sub(1).map_or(1.0, |at| x(row, at));
        let plain =
            |i, j| (1..rows).map(|row| weights[row - 1] * term(row, i) * term(row, j)).sum::<f64>();
        for (i, j) in (0..=width).flat_map(|i| (0..=i).map(move |j| (i, j))) {
            assert!(
                (lower[triangle(i) + j] - plain(i, j)).abs()
                    < 1e-5 * plain(i, i).sqrt() * plain(j, j).sqrt()
            );
        }
    }
}

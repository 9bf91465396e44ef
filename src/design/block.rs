//! Kernels for a *block*: the numeric columns of one list column, stored in row-major order.

use fearless_simd::{Simd, dispatch, f64x8, prelude::*};

use super::kernels::{ColumnSums, Extent, Kernels, LANES, centred, centred_value};
use super::{Dense, Values};

/// Rows processed together, which saves loading the centres and the sums for each row.
const ROWS: usize = 4;

/// Calls `$function` on a block's values, specialised for their type and for whether any is null.
macro_rules! on_block {
    ($kernels:ident, $block:ident, $function:ident($($argument:expr),*)) => {{
        let centres = Vec::from_iter($block.iter().map(|column| column.centre));
        dispatch!($kernels.0, simd => match ($block[0].values, $block[0].extent.has_nan) {
            (Values::F32(x), false) => $function::<_, _, false>(simd, x, &centres, $($argument),*),
            (Values::F32(x), true) => $function::<_, _, true>(simd, x, &centres, $($argument),*),
            (Values::F64(x), false) => $function::<_, _, false>(simd, x, &centres, $($argument),*),
            (Values::F64(x), true) => $function::<_, _, true>(simd, x, &centres, $($argument),*),
        })
    }};
}

impl Kernels {
    /// Returns the extent of each of the `width` columns of a block.
    pub fn block_extents(self, values: Values, width: usize) -> Vec<Extent> {
        dispatch!(self.0, _ => match values {
            Values::F32(values) => extents(values, width, f32::INFINITY),
            Values::F64(values) => extents(values, width, f64::INFINITY),
        })
    }

    /// Adds Σ coef · (column − centre) over the block's columns to the linear predictor `eta`.
    pub fn add_block(self, block: &[Dense], coef: &[f64], eta: &mut [f64]) {
        on_block!(self, block, add_block(coef, eta));
    }

    pub fn block_sums(self, block: &[Dense], residual: &[f64]) -> Vec<ColumnSums> {
        on_block!(self, block, block_sums(residual))
    }
}

#[inline(always)]
fn extents<T>(values: &[T], width: usize, infinity: T) -> Vec<Extent>
where
    T: Copy + PartialOrd + Into<f64> + std::ops::Neg<Output = T>,
{
    let (mut low, mut high) = (vec![infinity; width], vec![-infinity; width]);
    let mut has_nan = false;
    for row in values.chunks_exact(width) {
        for ((low, high), &x) in low.iter_mut().zip(&mut high).zip(row) {
            *low = if x < *low { x } else { *low };
            *high = if x > *high { x } else { *high };
            has_nan |= x.partial_cmp(&x).is_none();
        }
    }
    let extent = |(low, high): (T, T)| Extent { min: low.into(), max: high.into(), has_nan };
    low.into_iter().zip(high).map(extent).collect()
}

/// Returns `ROWS` rows starting at `first`, repeating the last row for any past the end.
#[inline(always)]
fn rows_from<T>(values: &[T], width: usize, first: usize) -> [&[T]; ROWS] {
    let mut rows = [&values[values.len() - width..]; ROWS];
    for (row, values) in rows.iter_mut().zip(values[first * width..].chunks_exact(width)) {
        *row = values;
    }
    rows
}

#[inline(always)]
fn centred_at<S: Simd, T: Copy + Into<f64>, const GAPS: bool>(
    simd: S,
    row: &[T],
    at: usize,
    centres: f64x8<S>,
) -> f64x8<S> {
    let x = centred::<S, T, false>(simd, &row.as_chunks().0[at], 0.0) - centres;
    if GAPS { x.is_nan().select(f64x8::splat(simd, 0.0), x) } else { x }
}

#[inline(always)]
fn add_block<S: Simd, T: Copy + Into<f64>, const GAPS: bool>(
    simd: S,
    values: &[T],
    centres: &[f64],
    coef: &[f64],
    eta: &mut [f64],
) {
    let width = centres.len();
    let pairs = centres.as_chunks::<LANES>().0.iter().zip(coef.as_chunks::<LANES>().0);
    for (group, eta) in eta.chunks_mut(ROWS).enumerate() {
        let rows = rows_from(values, width, group * ROWS);
        let mut sums = [f64x8::splat(simd, 0.0); ROWS];
        for (at, (centres, coef)) in pairs.clone().enumerate() {
            let centres = f64x8::load_array_ref(simd, centres);
            let coef = f64x8::load_array_ref(simd, coef);
            for (sum, row) in sums.iter_mut().zip(rows) {
                *sum = centred_at::<S, T, GAPS>(simd, row, at, centres).mul_add(coef, *sum);
            }
        }
        for ((eta, sum), row) in eta.iter_mut().zip(sums).zip(rows) {
            *eta += sum.reduce_sum();
            for at in width - width % LANES..width {
                *eta += coef[at] * centred_value(row[at].into(), centres[at]);
            }
        }
    }
}

#[inline(always)]
fn block_sums<S: Simd, T: Copy + Into<f64>, const GAPS: bool>(
    simd: S,
    values: &[T],
    centres: &[f64],
    residual: &[f64],
) -> Vec<ColumnSums> {
    let width = centres.len();
    let mut vectors = vec![[f64x8::splat(simd, 0.0); 3]; width / LANES];
    let (groups, _) = residual.as_chunks::<ROWS>();
    for (group, residual) in groups.iter().enumerate() {
        let rows = rows_from(values, width, group * ROWS);
        for (at, (sums, centres)) in vectors.iter_mut().zip(centres.as_chunks().0).enumerate() {
            let centres = f64x8::load_array_ref(simd, centres);
            let [mut gradient, mut sum, mut squares] = *sums;
            for (row, &residual) in rows.into_iter().zip(residual) {
                let x = centred_at::<S, T, GAPS>(simd, row, at, centres);
                (gradient, sum) = (x.mul_add(residual, gradient), sum + x);
                squares = x.mul_add(x, squares);
            }
            *sums = [gradient, sum, squares];
        }
    }
    let mut all = vec![ColumnSums::default(); width];
    for (at, sums) in all.iter_mut().enumerate() {
        let mut done = 0;
        if let Some(vectors) = vectors.get(at / LANES) {
            let [gradient, sum, squares] = vectors.map(|it| it.as_slice()[at % LANES]);
            (*sums, done) = (ColumnSums { gradient, sum, squares }, ROWS * groups.len());
        }
        for (row, residual) in residual.iter().enumerate().skip(done) {
            let x = centred_value(values[row * width + at].into(), centres[at]);
            sums.gradient += x * residual;
            sums.sum += x;
            sums.squares += x * x;
        }
    }
    all
}

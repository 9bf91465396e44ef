//! The vectorised inner loops, dispatched at run time to AVX-512, AVX2 or NEON.
//!
//! They borrow decoded `f32` or `f64` buffers, and widen and centre them in registers. Every sum
//! is kept in `f64`. A NaN stands for a missing value, and counts as the centre.

use fearless_simd::{Level, Simd, dispatch, f64x8, prelude::*};

use super::{Dense, Values};

/// Values taken by one vector operation.
pub const LANES: usize = 8;

/// Sums over one centred column x.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ColumnSums {
    /// Σ x·residual
    pub gradient: f64,
    /// Σ x
    pub sum: f64,
    /// Σ x²
    pub squares: f64,
}

/// The minimum and maximum of a column, ignoring NaNs. With no other values, `min` is above `max`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extent {
    pub min: f64,
    pub max: f64,
    pub has_nan: bool,
}

/// The kernels for one instruction set.
#[derive(Clone, Copy, Debug)]
pub struct Kernels(pub(super) Level);

impl Kernels {
    /// Returns the kernels for the widest instruction set that this CPU supports.
    pub fn best() -> Self {
        Self(Level::new())
    }

    pub fn extent(self, values: Values) -> Extent {
        dispatch!(self.0, simd => match values {
            Values::F32(values) => extent(simd, values, native_f32),
            Values::F64(values) => extent(simd, values, native_f64),
        })
    }

    /// Adds Σ coef · (column − centre) over `columns` to the linear predictor `eta`.
    pub fn add_scaled(self, columns: &[Dense], coef: &[f64], eta: &mut [f64]) {
        dispatch!(self.0, simd => for (group, coef) in columns.chunks(GROUP).zip(coef.chunks(GROUP)) {
            if let Some(group) = alike(group, coef, Values::as_f32) {
                add_scaled::<_, _, GROUP, false>(simd, group, eta);
            } else if let Some(group) = alike(group, coef, Values::as_f64) {
                add_scaled::<_, _, GROUP, false>(simd, group, eta);
            } else {
                for (&Dense { values, centre, .. }, &coef) in group.iter().zip(coef) {
                    match values {
                        Values::F32(x) => add_scaled::<_, _, 1, true>(simd, [(x, centre, coef)], eta),
                        Values::F64(x) => add_scaled::<_, _, 1, true>(simd, [(x, centre, coef)], eta),
                    }
                }
            }
        })
    }

    pub fn column_sums(self, column: &Dense, residual: &[f64]) -> ColumnSums {
        dispatch!(self.0, simd => match (column.values, column.extent.has_nan) {
            (Values::F32(x), false) => column_sums::<_, _, false>(simd, x, column, residual),
            (Values::F32(x), true) => column_sums::<_, _, true>(simd, x, column, residual),
            (Values::F64(x), false) => column_sums::<_, _, false>(simd, x, column, residual),
            (Values::F64(x), true) => column_sums::<_, _, true>(simd, x, column, residual),
        })
    }

    pub fn sum(self, values: &[f64]) -> f64 {
        let (vectors, last) = values.as_chunks::<LANES>();
        dispatch!(self.0, simd => {
            let mut sum = f64x8::splat(simd, 0.0);
            for vector in vectors {
                sum += f64x8::load_array_ref(simd, vector);
            }
            sum.reduce_sum() + last.iter().sum::<f64>()
        })
    }

    /// Returns the dot product Σ a·b, over the length of the shorter slice.
    pub fn dot(self, a: &[f64], b: &[f64]) -> f64 {
        dispatch!(self.0, simd => dot(simd, a, b))
    }
}

#[inline(always)]
fn native_f32<S: Simd>(simd: S) -> S::f32s {
    S::f32s::splat(simd, f32::INFINITY)
}

#[inline(always)]
fn native_f64<S: Simd>(simd: S) -> S::f64s {
    S::f64s::splat(simd, f64::INFINITY)
}

#[inline(always)]
fn extent<S: Simd, V: SimdFloat<S>>(simd: S, values: &[V::Element], infinity: fn(S) -> V) -> Extent
where
    V::Element: Into<f64>,
{
    // This is the first read of a mapped column, and memory serves several streams faster than one.
    const STREAMS: usize = 4;
    let mut low = [infinity(simd); STREAMS];
    let mut high = [-low[0]; STREAMS];
    let mut nan = V::Mask::splat(simd, false);
    let length = values.len() / (STREAMS * V::LEN) * V::LEN;
    for at in (0..length).step_by(V::LEN) {
        for stream in 0..STREAMS {
            let x = V::from_slice(simd, &values[stream * length + at..][..V::LEN]);
            low[stream] = x.simd_lt(low[stream]).select(x, low[stream]);
            high[stream] = x.simd_gt(high[stream]).select(x, high[stream]);
            nan |= x.is_nan();
        }
    }
    let mut found = Extent {
        min: low[0].min(low[1]).min(low[2].min(low[3])).reduce_min().into(),
        max: high[0].max(high[1]).max(high[2].max(high[3])).reduce_max().into(),
        has_nan: nan.any_true(),
    };
    for &x in &values[STREAMS * length..] {
        let x: f64 = x.into();
        found.min = found.min.min(x);
        found.max = found.max.max(x);
        found.has_nan |= x.is_nan();
    }
    found
}

#[inline(always)]
pub(super) fn centred<S: Simd, T: Copy + Into<f64>, const GAPS: bool>(
    simd: S,
    values: &[T; LANES],
    centre: f64,
) -> f64x8<S> {
    let mut wide = [0.0; LANES];
    for lane in 0..LANES {
        wide[lane] = values[lane].into();
    }
    let x = f64x8::load_array(simd, wide) - centre;
    if GAPS { x.is_nan().select(f64x8::splat(simd, 0.0), x) } else { x }
}

#[inline(always)]
fn prefetch<T>(_address: *const T) {
    // SAFETY: a prefetch is a hint that cannot fault, whatever the address, and x86-64 has it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T2, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T2>(_address.cast());
    }
}

/// Returns `value` minus `centre`, or 0 if the value is missing.
#[inline(always)]
pub fn centred_value(value: f64, centre: f64) -> f64 {
    if value.is_nan() { 0.0 } else { value - centre }
}

/// Columns added to `eta` at once, which saves loading and storing `eta` for each column.
const GROUP: usize = 4;

/// A column's values, centre and coefficient.
type Scaled<'a, T> = (&'a [T], f64, f64);

/// Returns a full group of columns with their coefficients, if all have one type and no nulls.
#[inline(always)]
fn alike<'a, T>(
    group: &[Dense<'a>],
    coef: &[f64],
    as_type: fn(Values<'a>) -> Option<&'a [T]>,
) -> Option<[Scaled<'a, T>; GROUP]> {
    let mut scaled: [Scaled<T>; GROUP] = [(&[], 0.0, 0.0); GROUP];
    for (at, scaled) in scaled.iter_mut().enumerate() {
        let column = group.get(at).filter(|column| !column.extent.has_nan)?;
        *scaled = (as_type(column.values)?, column.centre, *coef.get(at)?);
    }
    Some(scaled)
}

#[inline(always)]
fn add_scaled<S: Simd, T: Copy + Into<f64>, const COLUMNS: usize, const GAPS: bool>(
    simd: S,
    columns: [Scaled<T>; COLUMNS],
    eta: &mut [f64],
) {
    let (vectors, last) = eta.as_chunks_mut::<LANES>();
    let mut whole: [&[[T; LANES]]; COLUMNS] = [&[]; COLUMNS];
    for at in 0..COLUMNS {
        whole[at] = &columns[at].0.as_chunks().0[..vectors.len()];
    }
    for (row, eta) in vectors.iter_mut().enumerate() {
        let mut sum = f64x8::load_array_ref(simd, eta);
        for at in 0..COLUMNS {
            let (_, centre, coef) = columns[at];
            sum = centred::<S, T, GAPS>(simd, &whole[at][row], centre).mul_add(coef, sum);
        }
        sum.store_array(eta);
    }
    for (values, centre, coef) in columns {
        for (&x, eta) in values[vectors.len() * LANES..].iter().zip(&mut *last) {
            *eta += coef * centred_value(x.into(), centre);
        }
    }
}

#[inline(always)]
fn column_sums<S: Simd, T: Copy + Into<f64>, const GAPS: bool>(
    simd: S,
    values: &[T],
    &Dense { centre, ahead, .. }: &Dense,
    residual: &[f64],
) -> ColumnSums {
    assert_eq!(values.len(), residual.len());
    let zeros = [f64x8::splat(simd, 0.0); 2];
    let (mut gradient, mut sum, mut squares) = (zeros, zeros, zeros);
    let done = values.len() - values.len() % (2 * LANES);
    let value_pairs = values[..done].as_chunks::<LANES>().0.as_chunks::<2>().0;
    let residual_pairs = residual[..done].as_chunks::<LANES>().0.as_chunks::<2>().0;
    for (x, r) in value_pairs.iter().zip(residual_pairs) {
        // This loop is bound by arithmetic, so the next batch can come from memory meanwhile.
        prefetch(x[0].as_ptr().wrapping_add(ahead));
        for half in 0..2 {
            let x = centred::<S, T, GAPS>(simd, &x[half], centre);
            gradient[half] = x.mul_add(f64x8::load_array_ref(simd, &r[half]), gradient[half]);
            sum[half] += x;
            squares[half] = x.mul_add(x, squares[half]);
        }
    }
    let mut sums = ColumnSums {
        gradient: (gradient[0] + gradient[1]).reduce_sum(),
        sum: (sum[0] + sum[1]).reduce_sum(),
        squares: (squares[0] + squares[1]).reduce_sum(),
    };
    for (&x, r) in values[done..].iter().zip(&residual[done..]) {
        let x = centred_value(x.into(), centre);
        sums.gradient += x * r;
        sums.sum += x;
        sums.squares += x * x;
    }
    sums
}

#[inline(always)]
fn dot<S: Simd>(simd: S, a: &[f64], b: &[f64]) -> f64 {
    let len = a.len().min(b.len());
    let (a, last_a) = a[..len].as_chunks::<LANES>();
    let (b, last_b) = b[..len].as_chunks::<LANES>();
    let mut sums = [f64x8::splat(simd, 0.0); 2];
    for (a, b) in a.iter().zip(b) {
        let (a, b) = (f64x8::load_array_ref(simd, a), f64x8::load_array_ref(simd, b));
        sums = [sums[1], a.mul_add(b, sums[0])];
    }
    let last: f64 = last_a.iter().zip(last_b).map(|(a, b)| a * b).sum();
    (sums[0] + sums[1]).reduce_sum() + last
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::design::{Batch, Tile};
    use crate::testing::seeded;

    /// Returns the kernels for every instruction set that this CPU supports.
    fn every_level() -> Vec<Kernels> {
        let best = Level::new();
        #[cfg(target_arch = "x86_64")]
        let narrower = [best.as_avx2().map(Level::Avx2), best.as_sse4_2().map(Level::Sse4_2)];
        #[cfg(not(target_arch = "x86_64"))]
        let narrower: [Option<Level>; 0] = [];
        let all = [best, Level::baseline()].into_iter().chain(narrower.into_iter().flatten());
        all.map(Kernels).collect()
    }

    fn close(got: f64, plain: f64) -> bool {
        (got - plain).abs() <= 1e-9 * (1.0 + plain.abs())
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn column_kernels_match_plain_loops(
            rows in prop::collection::vec((-50f32..50.0, -5f64..5.0, 0..10), 0..150),
            gaps: bool,
            centre in -9f64..9.0,
        ) {
            let narrow: Vec<f32> =
                rows.iter().map(|row| if gaps && row.2 == 0 { f32::NAN } else { row.0 }).collect();
            let wide: Vec<f64> = narrow.iter().map(|&x| x.into()).collect();
            let residual: Vec<f64> = rows.iter().map(|row| row.1).collect();
            let x: Vec<f64> = wide.iter().map(|x| if x.is_nan() { 0.0 } else { x - centre }).collect();
            let extent = Extent {
                min: wide.iter().copied().fold(f64::INFINITY, f64::min),
                max: wide.iter().copied().fold(f64::NEG_INFINITY, f64::max),
                has_nan: wide.iter().any(|x| x.is_nan()),
            };
            let product: f64 = x.iter().zip(&residual).map(|(x, r)| x * r).sum();
            for kernels in every_level() {
                prop_assert!(close(kernels.dot(&x, &residual), product));
                prop_assert!(close(kernels.sum(&x), x.iter().sum()));
                for values in [Values::F32(&narrow), Values::F64(&wide)] {
                    prop_assert_eq!(kernels.extent(values), extent);
                    let column = Dense::new(values, centre, extent);
                    let sums = kernels.column_sums(&column, &residual);
                    prop_assert!(close(sums.gradient, product));
                    prop_assert!(close(sums.sum, x.iter().sum()));
                    prop_assert!(close(sums.squares, x.iter().map(|x| x * x).sum()));
                    let mut eta = residual.clone();
                    kernels.add_scaled(&[column; 5], &[0.1, 0.2, -0.4, 0.15, 0.25], &mut eta);
                    prop_assert!((0..x.len()).all(|i| close(eta[i], residual[i] + 0.3 * x[i])));
                }
            }
        }

        #[test]
        fn block_kernels_match_plain_loops(width in 2usize..30, rows in 1usize..12, gaps: bool) {
            let value = |at: usize| if gaps && at / width == 2 { f32::NAN } else { (at as f32).sin() };
            let narrow = Vec::from_iter((0..rows * width).map(value));
            let wide = Vec::from_iter(narrow.iter().map(|&x| f64::from(x)));
            let x = |row: usize, at: usize| centred_value(wide[row * width + at], at as f64);
            let by = Vec::from_iter((0..width.max(rows)).map(|at| 0.5 - at as f64));
            for (kernels, values) in every_level().into_iter().flat_map(|it| [(it, Values::F32(&narrow)), (it, Values::F64(&wide))]) {
                let extents = kernels.block_extents(values, width).into_iter().enumerate();
                let block = Vec::from_iter(extents.map(|(at, extent)| Dense { stride: width, ..Dense::new(values.slice(at..wide.len()), at as f64, extent) }));
                let mut eta = vec![1.0; rows];
                kernels.add_block(&block, &by[..width], &mut eta);
                prop_assert!((0..rows).all(|row| close(eta[row] - 1.0, (0..width).map(|at| by[at] * x(row, at)).sum())));
                for (at, sums) in kernels.block_sums(&block, &by[..rows]).into_iter().enumerate() {
                    prop_assert_eq!(block[at].extent.max, (0..rows).map(|row| wide[row * width + at]).fold(f64::MIN, f64::max));
                    prop_assert!(close(sums.gradient, (0..rows).map(|row| by[row] * x(row, at)).sum()));
                    prop_assert!(close(sums.sum, (0..rows).map(|row| x(row, at)).sum()));
                    prop_assert!(close(sums.squares, (0..rows).map(|row| x(row, at).powi(2)).sum()));
                }
            }
        }

        #[test]
        fn outer_products_match_plain_loops(
            columns in 0usize..23,
            rows in prop::collection::vec((-5f64..5.0, 0f64..3.0, 0..20), 1..70),
        ) {
            let value = |at: usize, x: f64| if x > 4.0 && at == 2 { f64::NAN } else { (x + at as f64).sin() };
            let all = Vec::from_iter((0..columns).map(|at| Vec::from_iter(rows.iter().map(|row| value(at, row.0)))));
            let x = |term: usize, row: u32| term.checked_sub(1).map_or(1.0, |at| centred_value(all[at][row as usize], 0.5));
            let picks = Vec::from_iter((0..rows.len() as u32).filter(|&row| rows[row as usize].2 > 0));
            let weights = Vec::from_iter(picks.iter().map(|&row| rows[row as usize].1));
            for kernels in every_level() {
                let dense = all.iter().map(|it| Values::F64(it)).map(|values| Dense::new(values, 0.5, kernels.extent(values)));
                let batch = Batch { rows: rows.len(), dense: dense.collect(), factors: vec![], flags: vec![] };
                let pairs = Vec::from_iter((0..=columns).flat_map(|i| (0..=i).map(move |j| (i, j))));
                let mut lower = vec![1.0; pairs.len()];
                kernels.add_outer_products(&batch, (&picks, &weights), 1 + columns, &mut Tile::default(), &mut lower);
                for (got, (i, j)) in lower.into_iter().zip(pairs) {
                    let plain: f64 = picks.iter().zip(&weights).map(|(&row, by)| by * x(i, row) * x(j, row)).sum();
                    prop_assert!(close(got, 1.0 + plain));
                }
            }
        }
    }
}

//! Rows that own their values, for a solver that learns from them on another thread.

use rustc_hash::FxHashMap;

use super::kernels::{Extent, centred_value};
use super::{Batch, Coded, Dense, Values};

#[derive(Debug)]
pub struct Examples {
    pub rows: usize,
    /// Each numeric term, less its centre, and bounds on that.
    dense: Vec<(Vec<f64>, Extent)>,
    /// Every other term: levels, hashed or not, and missing-value indicators.
    pub coded: Vec<Coded>,
}

impl Examples {
    pub fn new(batch: &Batch, coded: Vec<Coded>) -> Self {
        let mut dense = Vec::from_iter(batch.dense.iter().map(|column| {
            let &Dense { centre, stride, extent: Extent { min, max, .. }, .. } = column;
            let values = match (column.values, stride) {
                (Values::F32(x), 1) => x.iter().map(|&x| centred_value(x.into(), centre)).collect(),
                (Values::F64(x), 1) => x.iter().map(|&x| centred_value(x, centre)).collect(),
                _ => {
                    Vec::from_iter((0..batch.rows).map(|at| centred_value(column.get(at), centre)))
                }
            };
            (values, Extent { min: min - centre, max: max - centre, has_nan: false })
        }));
        for flag in &batch.flags {
            for at in flag.zeroes.clone() {
                let ((values, extent), gap) = (&mut dense[at], -batch.dense[at].centre);
                flag.rows.iter().for_each(|&row| values[row as usize] = gap);
                (extent.min, extent.max) = (extent.min.min(gap), extent.max.max(gap));
            }
        }
        Self { rows: batch.rows, dense, coded }
    }

    /// The constant and the numeric terms.
    pub fn numeric(&self) -> Batch<'_> {
        let dense = self.dense.iter().map(|(x, extent)| Dense::new(Values::F64(x), 0.0, *extent));
        Batch { rows: self.rows, dense: dense.collect(), factors: Vec::new(), flags: Vec::new() }
    }

    pub fn bytes(&self) -> usize {
        self.dense.len() * (8 * self.rows + 48) + self.coded.iter().map(Coded::bytes).sum::<usize>()
    }

    /// Deals the rows of `parts` out anew. `seats` has the batch and the place in it for each row,
    /// and `sizes` the rows of each batch.
    pub fn deal(parts: &[Self], seats: &[(u32, u32)], sizes: &[usize]) -> Vec<Self> {
        let mut dealt = Vec::from_iter(sizes.iter().map(|&rows| Self {
            rows,
            dense: Vec::new(),
            coded: Vec::new(),
        }));
        for at in 0..parts.first().map_or(0, |part| part.dense.len()) {
            let columns = || parts.iter().map(|part| &part.dense[at]);
            let min = columns().map(|(_, extent)| extent.min).fold(f64::INFINITY, f64::min);
            let max = columns().map(|(_, extent)| extent.max).fold(f64::NEG_INFINITY, f64::max);
            let extent = Extent { min, max, has_nan: false };
            dealt.iter_mut().for_each(|batch| batch.dense.push((vec![0.0; batch.rows], extent)));
            for (&x, &(batch, row)) in columns().flat_map(|(values, _)| values).zip(seats) {
                dealt[batch as usize].dense[at].0[row as usize] = x;
            }
        }

        let mut features = std::collections::BTreeMap::<_, Vec<_>>::new();
        let mut first = 0;
        for part in parts {
            for column in &part.coded {
                features.entry(column.feature).or_default().push((column, &seats[first..]));
            }
            first += part.rows;
        }
        for columns in features.into_values() {
            let mut entries = vec![Vec::new(); sizes.len()];
            for &(column, seats) in &columns {
                for (at, &code) in column.codes.iter().enumerate() {
                    let (batch, row) = seats[column.row(at)];
                    let entry = (row, column.places[code as usize], column.value(at));
                    entries[batch as usize].push(entry);
                }
            }
            for (batch, entries) in dealt.iter_mut().zip(entries) {
                batch.coded.push(gather(columns[0].0, entries));
            }
        }
        dealt
    }
}

/// A column of the same kind as `like`, from the row, place and value of each entry.
fn gather(like: &Coded, mut entries: Vec<(u32, u32, f64)>) -> Coded {
    entries.sort_by_key(|&(row, ..)| row);
    let (mut codes, mut places) = (FxHashMap::default(), Vec::new());
    let code = |&(_, place, _): &(u32, u32, f64)| {
        *codes.entry(place).or_insert_with(|| {
            places.push(place);
            places.len() as u32 - 1
        })
    };
    Coded {
        codes: entries.iter().map(code).collect(),
        places,
        rows: like.rows.as_ref().map(|_| entries.iter().map(|&(row, ..)| row).collect()),
        values: like.values.as_ref().map(|_| entries.iter().map(|&(.., value)| value).collect()),
        ..*like
    }
}

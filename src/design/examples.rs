//! Rows that own their values, for a solver that learns from them on another thread.

use rustc_hash::FxHashMap;

use super::kernels::{Extent, Kernels};
use super::{Batch, Coded, Dense, Values};

#[derive(Debug)]
pub struct Examples {
    pub rows: usize,
    dense: Vec<Column>,
    /// The terms that are not dense: levels, hashed or not, and missing-value indicators.
    pub coded: Vec<Coded>,
}

/// A numeric term, with its nulls filled in.
#[derive(Debug)]
struct Column {
    values: Owned,
    centre: f64,
    extent: Extent,
}

#[derive(Debug)]
enum Owned {
    F32(Vec<f32>),
    F64(Vec<f64>),
}

impl Column {
    fn new(column: &Dense, gap: f64) -> Self {
        fn copy<T: Copy + PartialOrd>(values: &[T], stride: usize, gap: T) -> Vec<T> {
            let fill = |&x: &T| if x.partial_cmp(&x).is_some() { x } else { gap };
            match stride {
                1 => values.iter().map(fill).collect(),
                _ => values.iter().step_by(stride).map(fill).collect(),
            }
        }
        let values = match column.values {
            Values::F32(values) => Owned::F32(copy(values, column.stride, gap as f32)),
            Values::F64(values) => Owned::F64(copy(values, column.stride, gap)),
        };
        let Extent { min, max, .. } = column.extent;
        let extent = Extent { min: min.min(gap), max: max.max(gap), has_nan: false };
        Self { values, centre: column.centre, extent }
    }

    fn dense(&self) -> Dense<'_> {
        let values = match &self.values {
            Owned::F32(values) => Values::F32(values),
            Owned::F64(values) => Values::F64(values),
        };
        Dense::new(values, self.centre, self.extent)
    }
}

impl Examples {
    pub fn new(batch: &Batch, coded: Vec<Coded>) -> Self {
        let mut gaps = Vec::from_iter(batch.dense.iter().map(|column| column.centre));
        batch.flags.iter().for_each(|flag| gaps[flag.zeroes.clone()].fill(0.0));
        let dense = batch.dense.iter().zip(gaps).map(|(column, gap)| Column::new(column, gap));
        Self { rows: batch.rows, dense: dense.collect(), coded }
    }

    /// Returns a batch of only the constant and the numeric terms.
    pub fn numeric(&self) -> Batch<'_> {
        let dense = self.dense.iter().map(Column::dense).collect();
        Batch { rows: self.rows, dense, factors: Vec::new(), flags: Vec::new() }
    }

    pub fn bytes(&self) -> usize {
        let dense = self.dense.iter().map(|it| size_of::<Column>() + it.dense().values.bytes());
        dense.chain(self.coded.iter().map(Coded::bytes)).sum()
    }

    /// Redistributes the rows of `parts` into new batches. `seats` has each row's new batch and its
    /// index there, and `sizes` has the row count of each new batch.
    pub fn deal(parts: &[Self], seats: &[(u32, u32)], sizes: &[usize]) -> Vec<Self> {
        let mut dealt = Vec::from_iter(sizes.iter().map(|&rows| Self {
            rows,
            dense: Vec::new(),
            coded: Vec::new(),
        }));
        for at in 0..parts.first().map_or(0, |part| part.dense.len()) {
            let mut all = Vec::from_iter(sizes.iter().map(|&rows| vec![0.0; rows]));
            let centred = parts.iter().flat_map(|part| {
                let column = part.dense[at].dense();
                (0..part.rows).map(move |row| column.get(row) - column.centre)
            });
            centred.zip(seats).for_each(|(x, &(batch, row))| all[batch as usize][row as usize] = x);
            for (batch, values) in dealt.iter_mut().zip(all) {
                let extent = Kernels::best().extent(Values::F64(&values));
                batch.dense.push(Column { values: Owned::F64(values), centre: 0.0, extent });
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

/// Builds a column of the same kind as `like` from each entry's row, term or place, and value.
fn gather(like: &Coded, mut entries: Vec<(u32, u64, f64)>) -> Coded {
    entries.sort_by_key(|&(row, ..)| row);
    let (mut codes, mut places) = (FxHashMap::default(), Vec::new());
    let code = |&(_, place, _): &(u32, u64, f64)| {
        *codes.entry(place).or_insert_with(|| {
            places.push(place);
            places.len() as u32 - 1
        })
    };
    Coded {
        codes: Vec::from_iter(entries.iter().map(code)).into(),
        places,
        names: None,
        rows: like.rows.as_ref().map(|_| entries.iter().map(|&(row, ..)| row).collect()),
        values: like.values.as_ref().map(|_| entries.iter().map(|&(.., value)| value).collect()),
        ..*like
    }
}

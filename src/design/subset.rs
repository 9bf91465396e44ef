//! Some rows of a batch, copied out as a batch of their own.

use super::{Batch, Dense, Flag, Values};

enum Copied {
    F32(Vec<f32>),
    F64(Vec<f64>),
}

pub struct Subset<'a> {
    whole: &'a Batch<'a>,
    picks: &'a [u32],
    /// The values of each block, and of each other numeric column.
    values: Vec<Copied>,
    flagged: Vec<Vec<u32>>,
}

fn copy<T: Copy>(values: &[T], picks: &[u32], width: usize) -> Vec<T> {
    if width == 1 {
        return picks.iter().map(|&row| values[row as usize]).collect();
    }
    let mut all = Vec::with_capacity(picks.len() * width);
    picks.iter().for_each(|&row| all.extend_from_slice(&values[row as usize * width..][..width]));
    all
}

impl<'a> Subset<'a> {
    /// Copies the rows `picks`, which must ascend. There must be at least one.
    pub fn new(whole: &'a Batch<'a>, picks: &'a [u32]) -> Self {
        let firsts = whole.runs().flat_map(|(_, run)| run.iter().step_by(run[0].stride));
        let values = firsts.map(|column| match column.values {
            Values::F32(values) => Copied::F32(copy(values, picks, column.stride)),
            Values::F64(values) => Copied::F64(copy(values, picks, column.stride)),
        });
        let places = |flag: &Flag| {
            flag.rows.iter().filter_map(|row| Some(picks.binary_search(row).ok()? as u32)).collect()
        };
        Self {
            whole,
            picks,
            values: values.collect(),
            flagged: whole.flags.iter().map(places).collect(),
        }
    }

    /// Returns the batch. Its columns keep the extents of all the rows.
    pub fn batch(&self) -> Batch<'_> {
        let mut dense = Vec::with_capacity(self.whole.dense.len());
        for copied in &self.values {
            let values = match copied {
                Copied::F32(values) => Values::F32(values),
                Copied::F64(values) => Values::F64(values),
            };
            let columns = &self.whole.dense[dense.len()..];
            let own = columns[..columns[0].stride].iter().enumerate();
            dense.extend(own.map(|(at, it)| Dense {
                values: values.slice(at..self.picks.len() * it.stride),
                ahead: 0,
                ..*it
            }));
        }
        let flags = self
            .whole
            .flags
            .iter()
            .zip(&self.flagged)
            .map(|(flag, rows)| Flag { rows, ..flag.clone() });
        let factors = self.whole.factors.iter().map(|it| it.pick(self.picks));
        Batch { rows: self.picks.len(), dense, factors: factors.collect(), flags: flags.collect() }
    }
}

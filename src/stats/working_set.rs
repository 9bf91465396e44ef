//! The full Gram matrix of a *working set*: a few of very many terms.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::evaluated::Evaluated;
use super::{Accumulator, Statistic, same_terms};
use crate::design::{Batch, Dense, Flag, Levels, Values};
use crate::linalg::Gram;

/// The matrix numbers the set's terms without gaps. After them it has one for all the other indicators,
/// whose entries mean nothing. It is summed only once every term is known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WorkingGram(pub Option<Gram>);

impl Statistic for WorkingGram {
    fn add(&mut self, at: &Evaluated) {
        let (all, chosen) = (&at.rows.batch, &at.request.working_set);
        if chosen.is_empty() {
            return;
        }
        let numeric = &chosen[1..chosen.partition_point(|&term| term <= all.dense.len())];
        let columns = || numeric.iter().map(|&term| &all.dense[term - 1]);
        // The kernels take the items of a list all together, so the chosen ones are copied out.
        let values = Vec::from_iter(
            columns().map(|it| Vec::from_iter((0..all.rows).map(|row| it.get(row)))),
        );
        let place =
            |term: u32| chosen.binary_search(&(term as usize)).unwrap_or(chosen.len()) as u32;
        let places = |of: &Range<usize>| {
            let [start, end] =
                [of.start, of.end].map(|column| numeric.partition_point(|&term| term <= column));
            start..end
        };
        let factors = all.factors.iter().map(|it| Levels {
            terms: it.terms.iter().map(|&term| place(term)).collect(),
            values: it.values.as_deref().map(Into::into),
        });
        let flags = all.flags.iter().map(|it| Flag {
            term: place(it.term),
            rows: it.rows,
            columns: places(&it.columns),
            zeroes: places(&it.zeroes),
        });
        let flags = flags.filter(|it| (it.term as usize) < chosen.len() || !it.columns.is_empty());
        let dense = columns()
            .zip(&values)
            .map(|(it, own)| Dense::new(Values::F64(own), it.centre, it.extent));
        let batch = Batch {
            rows: all.rows,
            dense: dense.collect(),
            factors: factors.collect(),
            flags: flags.collect(),
        };

        let gram = self.0.get_or_insert_with(|| Gram::new(1 + numeric.len(), usize::MAX));
        gram.grow(chosen.len() + 1);
        gram.add(&batch, &Vec::from_iter(0..all.rows as u32), 1.0, at.diagonal());
    }
}

impl Accumulator for WorkingGram {
    fn merge(&mut self, other: Self, _: &[usize]) {
        match (&mut self.0, other.0) {
            (Some(own), Some(added)) => own.merge(&added, &same_terms(added.terms())),
            (own, added) => *own = own.take().or(added),
        }
    }

    fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, Gram::size)
    }
}

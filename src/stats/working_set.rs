//! The full Gram matrix of a *working set*: some of the numeric columns, and every other term.

use serde::{Deserialize, Serialize};

use super::evaluated::Evaluated;
use super::{Accumulator, Statistic, same_terms};
use crate::design::{Batch, Dense, Flag, Levels, Values};
use crate::linalg::Gram;

/// The matrix numbers its terms without gaps. It is summed only once every term is known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WorkingGram(pub Option<Gram>);

impl Statistic for WorkingGram {
    fn add(&mut self, at: &Evaluated) {
        let (all, chosen) = (&at.rows.batch, &at.request.working_set);
        if chosen.is_empty() {
            return;
        }
        let columns = || chosen.iter().map(|&column| &all.dense[column]);
        // The kernels take the items of a list all together, so the chosen ones are copied out.
        let values = Vec::from_iter(
            columns().map(|it| Vec::from_iter((0..all.rows).map(|row| it.get(row)))),
        );
        let left_out = (all.dense.len() - chosen.len()) as u32;
        let place = |column: usize| chosen.partition_point(|&it| it < column);
        let factors = all.factors.iter().map(|it| Levels {
            terms: it.terms.iter().map(|term| term - left_out).collect(),
            values: it.values.as_deref().map(Into::into),
        });
        let flags = all.flags.iter().map(|it| Flag {
            term: it.term - left_out,
            rows: it.rows,
            columns: place(it.columns.start)..place(it.columns.end),
            zeroes: place(it.zeroes.start)..place(it.zeroes.end),
        });
        let dense = columns()
            .zip(&values)
            .map(|(it, own)| Dense::new(Values::F64(own), it.centre, it.extent));
        let batch = Batch {
            rows: all.rows,
            dense: dense.collect(),
            factors: factors.collect(),
            flags: flags.collect(),
        };

        let gram = self.0.get_or_insert_with(|| Gram::new(1 + chosen.len(), usize::MAX));
        gram.grow(at.rows.terms - left_out as usize);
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

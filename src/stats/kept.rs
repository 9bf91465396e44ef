//! The rows themselves, for the solvers that learn from them one after another.

use serde::{Deserialize, Serialize};

use super::Accumulator;
use crate::design::{Batch, Coded, Examples, Rows};
use crate::loss::Outcomes;

/// The form in which a solver wants its rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RowForm {
    /// The rows are kept as [`Rows`], with their numeric columns measured from these origins. The
    /// request's statistics are summed as well.
    ByRow { origins: Vec<f64> },
    /// The rows are kept as [`Examples`], and none of the request's statistics is summed.
    ByColumn,
}

/// Each batch, in the form that was asked for.
#[derive(Debug, Default)]
pub struct KeptRows {
    pub by_row: Vec<(Rows, Outcomes)>,
    pub by_column: Vec<(Examples, Outcomes)>,
}

impl KeptRows {
    /// Keeps a batch in this form. `batch` is left measured from the form's origins, if it has any.
    pub(super) fn add(
        &mut self,
        form: &RowForm,
        batch: &mut Batch,
        coded: Vec<Coded>,
        outcomes: &Outcomes,
    ) {
        match form {
            RowForm::ByColumn => {
                self.by_column.push((Examples::new(batch, coded), outcomes.clone()))
            }
            RowForm::ByRow { origins } => {
                batch.dense.iter_mut().zip(origins).for_each(|(column, &it)| column.centre = it);
                let mut rows = Rows::default();
                rows.fill(batch, &Vec::from_iter(0..batch.rows as u32));
                self.by_row.push((rows, outcomes.clone()));
            }
        }
    }
}

impl Accumulator for KeptRows {
    /// Appends `other`'s batches. Those in `by_row` need no renumbering, since they are asked for
    /// only once every term is known.
    fn merge(&mut self, mut other: Self, renumber: &[usize]) {
        let columns = other.by_column.iter_mut().flat_map(|(examples, _)| &mut examples.coded);
        for term in columns.filter(|it| !it.is_hashed).flat_map(|it| &mut it.places) {
            *term = renumber[*term as usize] as u64;
        }
        self.by_row.extend(other.by_row);
        self.by_column.extend(other.by_column);
    }

    fn bytes(&self) -> usize {
        let by_row = self.by_row.iter().map(|(it, outcomes)| it.bytes() + outcomes.bytes());
        let by_column = self.by_column.iter().map(|(it, outcomes)| it.bytes() + outcomes.bytes());
        by_row.chain(by_column).sum()
    }
}

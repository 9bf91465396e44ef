//! Dealing the training rows into the folds of a cross-validation.

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::compute::Columns;
use super::selection::row_hashes;
use crate::error::Result;
use crate::formula::Expr;
use crate::source::Piece;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Folds {
    pub count: usize,
    pub seed: u64,
    /// The column whose values keep rows together.
    pub by: Option<String>,
    /// That column's values, if they are no more than the folds. Each is then a fold.
    pub values: Vec<Option<String>>,
}

impl Folds {
    /// Returns the fold of each row of `piece`.
    pub(super) fn deal(&self, piece: &Piece, columns: &Columns) -> Result<Vec<u8>> {
        let Some(name) = &self.by else {
            return Ok(self.of_numbers(
                &piece.file.found().name,
                (0..piece.rows).map(|row| piece.number(row)),
            ));
        };
        let factor = columns.factor(&Expr::Column(name.clone()))?;
        let fold =
            |level: Option<&str>| match self.values.iter().position(|it| it.as_deref() == level) {
                Some(place) => place as u8,
                None => self.of_hash(XxHash3_64::oneshot_with_seed(
                    self.seed,
                    level.unwrap_or_default().as_bytes(),
                )),
            };
        let of_levels = Vec::from_iter(factor.levels().map(fold));
        Ok(factor.codes.iter().map(|&code| of_levels[code as usize]).collect())
    }

    /// Returns the folds of the rows that have these numbers in the file `name`.
    pub fn of_numbers(&self, name: &str, numbers: impl Iterator<Item = u64>) -> Vec<u8> {
        numbers.map(row_hashes(self.seed, name)).map(|hash| self.of_hash(hash)).collect()
    }

    /// A holdout goes by the high bits of the same hash, so this goes by the low ones.
    fn of_hash(&self, hash: u64) -> u8 {
        ((u64::from(hash as u32) * self.count as u64) >> 32) as u8
    }
}

//! What becomes of each row: trained on, held out or skipped.

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::clusters::{self, NULL_CLUSTER};
use super::compute::Columns;
use super::{Encoded, Recipe};
use crate::error::{Error, Result};
use crate::stats::Counts;

use crate::filter::FilterOutcome;
use crate::source::Piece;
use crate::spec::Missing;

/// Which side of the split a pass wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Part {
    Training,
    Validation,
}

/// Which rows are held out for validation, besides those that the filters select for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Holdout {
    #[default]
    None,
    Share {
        fraction: f64,
        seed: u64,
    },
    All,
}

impl Recipe {
    /// Encodes the rows of `piece` that are in `part`, and adds every row to `counts`.
    pub fn select(
        &self,
        piece: &Piece,
        holdout: Holdout,
        part: Part,
        counts: &mut Counts,
    ) -> Result<Encoded> {
        self.select_rows(piece, holdout, part, counts).map(|(encoded, _)| encoded)
    }

    /// Works like [`Recipe::select`], and also returns the indices in `piece` of the selected rows.
    /// `None` means all its rows.
    pub fn select_rows(
        &self,
        piece: &Piece,
        holdout: Holdout,
        part: Part,
        counts: &mut Counts,
    ) -> Result<(Encoded, Option<Vec<u32>>)> {
        self.with_columns(piece, |columns| {
            let mut encoded = self.encode_unchecked(columns)?;
            counts.note_unnormalised(columns.unnormalised.get());
            encoded
                .outcomes
                .weight
                .take_if(|_| self.weight_place().is_some_and(|at| piece.file.lacks(at)));
            encoded.outcomes.folds =
                self.folds.as_ref().map(|it| it.deal(piece, columns)).transpose()?;
            encoded.outcomes.clusters = self
                .clusters
                .iter()
                .map(|it| clusters::keys(it, columns))
                .collect::<Result<_>>()?;
            let checked = self
                .clusters
                .iter()
                .zip(&encoded.outcomes.clusters)
                .filter(|_| self.missing != Missing::Indicator);
            let gapped = Vec::from_iter(checked.filter(|it| it.1.contains(&NULL_CLUSTER)));
            let complete = match self.missing {
                Missing::Indicator => None,
                Missing::Drop | Missing::Error => encoded.complete_rows(),
            };
            let is_clean = self.response.is_clean(&encoded.outcomes);
            counts.filtered += piece.dropped as u64;
            let whole = match (holdout, piece.outcome, part) {
                (Holdout::None, FilterOutcome::KEPT, Part::Training) => Some(&mut counts.used),
                (Holdout::All, _, Part::Validation)
                | (_, FilterOutcome::VALIDATES, Part::Validation) => Some(&mut counts.held_out),
                _ => None,
            };
            if let Some(count) =
                whole.filter(|_| is_clean && complete.is_none() && gapped.is_empty())
            {
                *count += encoded.rows as u64;
                return Ok((encoded, None));
            }

            let is_drawn = holdout.draw(piece);
            let is_held_out = |row: usize| piece.validates(row) || is_drawn(row);
            let mut rows = Vec::with_capacity(encoded.rows);
            for (row, y) in encoded.outcomes.target.iter().enumerate() {
                if y.is_nan() || encoded.outcomes.weight_of(row) == 0.0 {
                    *if y.is_nan() {
                        &mut counts.missing_target
                    } else {
                        &mut counts.zero_weight
                    } += 1;
                    continue;
                }
                if !is_clean {
                    self.response.check_row(&encoded.outcomes, row, columns)?;
                }
                let (count, side) =
                    match complete.as_ref().is_none_or(|complete| complete.value(row)) {
                        false if self.missing == Missing::Error => {
                            return Err(self.missing_value(columns, &encoded, row));
                        }
                        false => (&mut counts.missing_feature, None),
                        true if is_held_out(row) => (&mut counts.held_out, Some(Part::Validation)),
                        true => match gapped.iter().find(|it| it.1[row] == NULL_CLUSTER) {
                            Some((name, _)) if self.missing == Missing::Error => {
                                return Err(refuse_null(name, row));
                            }
                            Some(_) => (&mut counts.missing_feature, None),
                            None => (&mut counts.used, Some(Part::Training)),
                        },
                    };
                *count += 1;
                rows.extend((side == Some(part)).then_some(row as u32));
            }
            Ok((encoded.select(&rows), Some(rows)))
        })
    }

    fn missing_value(&self, columns: &Columns, encoded: &Encoded, row: usize) -> Error {
        let lacking = encoded.features().find(|(_, it)| it.missing().contains(&(row as u32)));
        let feature = &self.features[lacking.map_or(0, |(feature, _)| feature)];
        let name = feature.variables[0].value.columns()[0];
        let mut names = feature.variables.iter().flat_map(|variable| variable.value.columns());
        refuse_null(names.find(|name| columns.is_missing(name, row)).unwrap_or(name), row)
    }
}

fn refuse_null(column: &str, row: usize) -> Error {
    Error::data("is null or NaN; --missing indicator or --missing drop would accept that")
        .in_column(column)
        .at_row(row as u64)
}

impl Holdout {
    /// Returns a test of whether a row of `piece` is held out. The draw depends only on the seed,
    /// the file's name below its input and the row's number, so it is stable as other files come
    /// and go.
    pub fn draw(self, piece: &Piece) -> impl Fn(usize) -> bool {
        let hash = row_hashes(
            if let Self::Share { seed, .. } = self { seed } else { 0 },
            &piece.file.found().name,
        );
        move |row| match self {
            Self::None => false,
            Self::All => true,
            Self::Share { fraction, .. } => {
                hash(piece.number(row)) < (fraction * 2f64.powi(64)) as u64
            }
        }
    }
}

/// Returns the hash of each row of the file `name`, by its number.
pub fn row_hashes(seed: u64, name: &str) -> impl Fn(u64) -> u64 + use<> {
    let file_seed = XxHash3_64::oneshot_with_seed(seed, name.as_bytes());
    move |number| XxHash3_64::oneshot_with_seed(file_seed, &number.to_le_bytes())
}

//! What becomes of each row: trained on, held out or skipped.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::{Encoded, Recipe};
use crate::error::{Error, Result, counted};
use crate::event::{Event, Observer};
use crate::options::Missing;
use crate::source::Piece;

/// Which side of the split a pass wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Training,
    Validation,
}

/// Which of a file's rows are for validation.
#[derive(Clone, Copy, Debug)]
pub enum Holdout {
    None,
    Share { fraction: f64, seed: u64 },
    All,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub used: u64,
    pub held_out: u64,
    pub missing_target: u64,
    pub missing_feature: u64,
}

impl Counts {
    pub fn read(&self) -> u64 {
        self.used + self.held_out + self.missing_target + self.missing_feature
    }

    pub fn merge(&mut self, other: &Counts) {
        self.used += other.used;
        self.held_out += other.held_out;
        self.missing_target += other.missing_target;
        self.missing_feature += other.missing_feature;
    }

    pub fn warn(&self, observer: Observer) {
        let skipped =
            [(self.missing_target, "no target"), (self.missing_feature, "a missing feature")];
        for (rows, reason) in skipped.into_iter().filter(|&(rows, _)| rows > 0) {
            observer(Event::Warning(format!("skipped {} with {reason}", counted(rows, "row"))));
        }
    }

    /// The rows skipped, by reason, for the reasons that arose.
    pub fn skipped(&self) -> BTreeMap<String, u64> {
        [("missing_target", self.missing_target), ("missing_feature", self.missing_feature)]
            .into_iter()
            .filter(|&(_, rows)| rows > 0)
            .map(|(reason, rows)| (reason.to_owned(), rows))
            .collect()
    }
}

impl Recipe {
    /// The rows of `piece` that are in `part`. Every row is added to `counts`.
    pub fn select(
        &self,
        piece: &Piece,
        holdout: Holdout,
        part: Part,
        counts: &mut Counts,
    ) -> Result<Encoded> {
        let encoded = self.encode(piece)?;
        let complete = match self.missing {
            Missing::Indicator => None,
            Missing::Drop | Missing::Error => encoded.complete_rows(),
        };
        let lacks_a_target = encoded.target.iter().fold(false, |any, y| any | y.is_nan());
        if complete.is_none() && !lacks_a_target {
            let count = match (holdout, part) {
                (Holdout::None, Part::Training) => Some(&mut counts.used),
                (Holdout::All, Part::Validation) => Some(&mut counts.held_out),
                _ => None,
            };
            if let Some(count) = count {
                *count += encoded.rows as u64;
                return Ok(encoded);
            }
        }

        let is_held_out = holdout.test(piece);
        let mut rows = Vec::with_capacity(encoded.rows);
        for (row, y) in encoded.target.iter().enumerate() {
            let (count, side) = if y.is_nan() {
                (&mut counts.missing_target, None)
            } else if complete.as_ref().is_some_and(|complete| !complete.value(row)) {
                if self.missing == Missing::Error {
                    return Err(self.missing_value(piece, &encoded, row as u32));
                }
                (&mut counts.missing_feature, None)
            } else if is_held_out(row) {
                (&mut counts.held_out, Some(Part::Validation))
            } else {
                (&mut counts.used, Some(Part::Training))
            };
            *count += 1;
            if side == Some(part) {
                rows.push(row as u32);
            }
        }
        Ok(encoded.select(&rows))
    }

    fn missing_value(&self, piece: &Piece, encoded: &Encoded, row: u32) -> Error {
        let lacking = encoded.columns.iter().position(|column| column.missing().contains(&row));
        Error::data("is null or NaN; --missing indicator or --missing drop would accept that")
            .in_column(&self.features[lacking.unwrap_or(0)].name)
            .at_row(piece.first_row + u64::from(row))
            .in_file(&piece.file.path)
    }
}

impl Holdout {
    /// Whether each row of `piece` is held out. That depends on nothing but the seed, the file's
    /// name below its input and the row's number, so it holds as other files come and go.
    fn test(self, piece: &Piece) -> impl Fn(usize) -> bool {
        let file_seed = match self {
            Self::Share { seed, .. } => {
                XxHash3_64::oneshot_with_seed(seed, piece.file.name.as_bytes())
            }
            Self::None | Self::All => 0,
        };
        move |row| match self {
            Self::None => false,
            Self::All => true,
            Self::Share { fraction, .. } => {
                let number = (piece.first_row + row as u64).to_le_bytes();
                XxHash3_64::oneshot_with_seed(file_seed, &number)
                    < (fraction * 2f64.powi(64)) as u64
            }
        }
    }
}

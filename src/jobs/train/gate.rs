//! `--max-loss-increase`: the existing model, and scoring it on the rows that validate a new one.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use arrow::array::new_null_array;
use arrow::datatypes::{DataType, Field};

use crate::encode::{Reads, is_feature_by_default};
use crate::error::{Error, Result, listed};
use crate::event::Observer;
use crate::exec::Data;
use crate::filter::{FilterOutcome, Filters, Known};
use crate::model::{Fitted, Model, Scorer, Scores, UnseenCounts};
use crate::source::{Heading, Lake, Piece, Wants};
use crate::spec::{ColumnSpec, TrainSpec};
use crate::store::Place;
use crate::warning::WarningCode;

pub struct Gate<'a> {
    /// The path of the existing model.
    pub path: &'a Path,
    scorer: Scorer,
    /// The filters under which the existing model was trained.
    filters: Filters,

    fit: &'a Fitted,
}

/// Returns the fewest validation rows on which a model may be published.
pub fn min_validation_rows(spec: &TrainSpec, gate: Option<&Gate>) -> u64 {
    let of_live = gate.map_or(0, |it| it.fit.validation_rows.div_ceil(10));

    spec.min_validation_rows.unwrap_or(of_live.max(spec.is_gated().into()))
}

/// Loads the model that the run would replace. Failing to read it is an error only under the gate.
pub fn existing(spec: &TrainSpec, place: Option<&Place>) -> Result<Option<Model>> {
    if min_validation_rows(spec, None) > 0 && !spec.validates() {
        return Err(Error::data(
            "there are no validation rows to judge the model on; give --holdout, --validate or --validate-where",
        ));
    }
    let Some(place) = place else { return Ok(None) };
    if !place.exists()? {
        return Ok(None);
    }
    match super::load(place, spec) {
        Err(error) if spec.max_loss_increase.is_some() => Err(error.with_postscript(NEXT_STEP)),
        loaded => Ok(loaded.ok()),
    }
}

const NEXT_STEP: &str =
    "; to replace the existing model unchecked, run once without --max-loss-increase";

impl<'a> Gate<'a> {
    pub fn new(spec: &'a TrainSpec, existing: Option<&'a Model>) -> Result<Option<Self>> {
        let (Some(_), Some(path), Some(Model(fit))) =
            (spec.max_loss_increase, &spec.outputs.model, existing)
        else {
            return Ok(None);
        };
        let rows_from = &fit.training.rows_from;
        Ok(Some(Self {
            path,
            scorer: Scorer::new(fit, Reads::Offsets),
            filters: Filters::parse(rows_from.conditions.clone().unwrap_or_default())?,

            fit,
        }))
    }

    /// Returns how the existing model reads its columns. The run reads them alike, or the gate would misjudge it.
    pub fn wants(&self) -> Wants {
        match self.fit.conventions {
            Some(_) => self.scorer.wants(&self.filters, &[]),
            // Format version 1 took every word such as NA for null, which its successors should not inherit.
            None => self.scorer.recipe.wants(&self.filters, &[]),
        }
    }

    /// Returns the existing model's loss on the rows of its own night, or what rounding could leave if it fitted them exactly.
    pub fn usual_loss(&self) -> f64 {
        let training = &self.fit.training;
        let rounding = f64::EPSILON * training.mean_target.powi(2).max(1.0);
        training.validation_loss.unwrap_or(0.0).max(training.train_loss).max(rounding)
    }

    pub fn null(&self) -> Option<Vec<String>> {
        self.scorer.recipe.conventions.null.clone()
    }

    /// Returns `spec` without the columns that would be features by default, and that the existing model lacks.
    pub fn keep_features(&self, spec: &ColumnSpec, lake: &Lake, observer: Observer) -> ColumnSpec {
        let mut kept = spec.clone();
        if spec.features.is_some() || spec.formula.is_some() {
            return kept;
        }

        let known =
            HashSet::<_>::from_iter(spec.with_roles().chain(spec.named()).chain(&spec.exclude));
        let is_excluded = |name: &str| {
            name.match_indices('.').any(|(at, _)| spec.exclude.iter().any(|it| *it == name[..at]))
        };
        let others =
            lake.schema.fields.iter().filter(|it| is_feature_by_default(it)).map(|it| it.name());
        let new = Vec::from_iter(others.filter(|it| {
            !known.contains(it) && !is_excluded(it) && !self.scorer.recipe.has_column(it)
        }));
        if !new.is_empty() {
            observer(WarningCode::NewColumn.says(format!(
                "leaving out {}, as {} was trained without; to add a column, name it in --features, and otherwise in --exclude",
                listed(&new),
                self.path.display(),
            )).about(&new).into());
        }
        kept.exclude.extend(new.into_iter().cloned());
        kept
    }

    /// Adds to `columns` those that the existing model needs, and refuses any that it could not
    /// score.
    pub fn add_columns(
        &self,
        columns: &mut Vec<String>,
        lake: &Lake,
        observer: Observer,
    ) -> Result<()> {
        let recipe = &self.scorer.recipe;
        let absent = Vec::from_iter(recipe.columns.iter().filter(|name| !lake.has(name)));
        let nulls = absent.iter().map(|&name| Field::new(name, DataType::Null, true).into());
        let schema = Heading::from_iter(lake.schema.fields.iter().cloned().chain(nulls));
        let mut present = recipe.columns.iter().filter(|name| lake.has(name));
        (present.try_for_each(|name| lake.check_column(name).map(drop)))
            .and_then(|()| recipe.check(&schema).map_err(|error| lake.blame(error)))
            .map_err(|error| self.unscorable(error))?;
        if !absent.is_empty() {
            observer(
                WarningCode::LostColumn
                    .says(format!(
                        "the gate scores {} with these columns missing, as no file has them: {}",
                        self.path.display(),
                        listed(absent),
                    ))
                    .into(),
            );
        }
        let mut known = HashSet::<String>::from_iter(columns.iter().cloned());
        for name in recipe.columns.iter().chain(self.filters.columns()) {
            if known.insert(name.clone()) && lake.check_column(name).is_ok() {
                columns.push(name.clone());
            }
        }
        Ok(())
    }

    /// Returns the columns that have an effect in the existing model, and that no file has.
    pub fn lost_columns(&self, data: &Data) -> Vec<&String> {
        let present = HashSet::<&str>::from_iter(data.columns.iter().map(String::as_str));
        let mut lost = Vec::from_iter(
            self.scorer.recipe.columns.iter().filter(|it| !present.contains(it.as_str())),
        );
        if let Some(needed) = self.fit.without_idle(|name| !present.contains(name)) {
            let recipe = Scorer::new(&needed, Reads::Offsets).recipe;
            lost.retain(|it| recipe.has_column(it));
        }
        lost
    }

    fn unscorable(&self, error: Error) -> Error {
        error.with_postscript(&format!(" (in scoring {}){NEXT_STEP}", self.path.display()))
    }

    /// Refuses now, and not after training, a comparison that can't be made.
    pub fn check(&self, data: &Data) -> Result<()> {
        let (old, new) = (&self.fit.response, &data.recipe.response);
        // Format version 1 wrote a column's zone into the target.
        let mut pinned = new.clone();
        pinned.target.pin_zones(&|name| data.recipe.conventions.zones.get(name)?.clone());
        if !old.loss.is_comparable(new.loss)
            || !(old.predicts_same_quantity(new) || old.predicts_same_quantity(&pinned))
        {
            let (old, new) = (old.describe(), new.describe());
            let problem =
                format!("it is {old}, whose loss can't be compared with that of {new}{NEXT_STEP}");
            return Err(Error::data(problem).in_file(self.path));
        }
        Ok(())
    }

    /// Returns the existing model's scores, with its own offset, for these rows of `piece`.
    pub fn scores(&self, piece: &Piece, rows: &[u32], data: &Data) -> Result<Scores<'_>> {
        let places = HashMap::<_, usize>::from_iter(data.columns.iter().zip(0..));
        let column = |name: &String| match places.get(name) {
            Some(&at) => piece.columns[at].clone(),
            None => new_null_array(&DataType::Null, piece.rows),
        };
        let columns = Vec::from_iter(self.scorer.recipe.columns.iter().map(column));
        let encoded =
            self.scorer.recipe.encode_from(piece, &columns).map_err(|it| self.unscorable(it))?;
        let scores = self
            .scorer
            .scores(&encoded, &mut UnseenCounts::default())
            .with_offsets(&encoded.outcomes, rows);
        match scores.eta().and_then(|all| all.iter().position(|it| it.is_nan())) {
            Some(at) => Err(self.unscorable(
                piece.blame(Error::data("there is no offset or exposure").at_row(rows[at].into())),
            )),
            None => Ok(scores),
        }
    }

    /// Returns how many of these rows of `piece` the existing model was trained on.
    pub fn rows_seen(&self, piece: &Piece, rows: &[u32], data: &Data) -> u64 {
        let file = data.catalog.place_of(piece.file);
        let mark = data.identities[file].fingerprint.mark();
        if self.fit.training.rows_from.marks.binary_search(&mark).is_err() {
            return 0;
        }
        let known = |name: &str| {
            Some(Known::Values(
                piece.columns[data.columns.iter().position(|it| it == name)?].clone(),
            ))
        };
        let outcome = self.filters.outcome(piece.rows, &known).unwrap_or_default();
        let was_held_out = self.fit.training.rows_from.holdout.draw(piece);
        let was_seen = |&&row: &&u32| {
            outcome.get(row as usize) == Some(&FilterOutcome::KEPT) && !was_held_out(row as usize)
        };
        rows.iter().filter(was_seen).count() as u64
    }
}

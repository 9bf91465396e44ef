//! What a job tells the sources about the columns that it will use, and asks of them in return.

use std::collections::HashSet;

use super::{Kind, Naming, Recipe};
use crate::error::{Result, listed};
use crate::event::{Event, Observer};
use crate::filter::{FilterOutcome, Filters};
use crate::formula::Expr;
use crate::source::{Catalog, Lake, SourceFile, Use, Wants};
use crate::spec::{ColumnSpec, Missing};

/// Returns how training will use each column, before the files' columns are known.
pub fn training_wants(spec: &ColumnSpec, filters: &Filters) -> Wants {
    let formula = spec.formula.as_ref();
    let target = if let Expr::Column(name) = &spec.target { Some(name) } else { None };
    let labelled = spec.positive.as_ref().zip(target).map(|(label, target)| {
        let is_typed = label.parse::<f64>().is_ok() || label.to_lowercase().parse::<bool>().is_ok();
        (target, if is_typed { Use::Labels } else { Use::Text })
    });
    let classes = target.filter(|_| spec.loss.has_classes());
    let mentions = formula.iter().flat_map(|it| &it.mentions).filter(|it| it.as_levels);
    let levels = mentions
        .filter_map(|it| if let Expr::Column(name) = &it.value { Some(name) } else { None });
    let roles = [&spec.weight, &spec.offset, &spec.exposure].into_iter().flatten();
    let typed = (formula.iter().flat_map(|it| &it.columns).map(|(name, _)| name))
        .chain(roles.chain(target).chain(spec.features.iter().flatten()))
        .chain(filters.columns());
    let named = (spec.text.iter().map(|name| (name, Use::Text)).chain(labelled))
        .chain(
            spec.categorical
                .iter()
                .chain(levels)
                .chain(&spec.by)
                .chain(spec.folds.iter().flat_map(|it| &it.by))
                .chain(classes)
                .map(|name| (name, Use::Labels)),
        )
        .chain(typed.filter(|name| !name.is_empty()).map(|name| (name, Use::Typed)))
        .chain(spec.clusters.iter().map(|name| (name, Use::Labels)))
        .chain(spec.exclude.iter().map(|name| (name, Use::Unread)));

    Wants::new(named, if spec.has_others() { Use::Typed } else { Use::Unread })
}

/// Returns the note for rows that are scored without the column `weight`.
pub fn unweighted(weight: &str, rows_of: &str) -> Event {
    Event::Note(format!("the rows of {rows_of} are unweighted, as they lack the column {weight:?}"))
}

impl Recipe {
    /// Returns how scoring will use each column, including the columns to `keep`.
    pub fn wants(&self, filters: &Filters, keep: &[String]) -> Wants {
        let text = self.variables().filter(|it| matches!(it.kind, Kind::TextLevels | Kind::Words));
        let text = text
            .filter(|it| !self.is_time(it))
            .filter_map(|it| it.value.as_column())
            .chain(self.response.text_target());
        let levels = self.conventions.levels.iter().map(|(name, naming)| {
            (name, if let Naming::Text { .. } = naming { Use::Text } else { Use::Codes })
        });
        let times = self.conventions.zones.keys().map(|name| (name, Use::Times));
        let known = levels.chain(times).filter(|it| self.has_column(it.0));
        let typed = self.columns.iter().chain(filters.columns());
        let named = (text.map(|name| (name, Use::Text)))
            .chain(known)
            .chain(typed.map(|name| (name, Use::Typed)))
            .chain(keep.iter().map(|name| (name, Use::Labels)));
        Wants::new(named, Use::Unread)
    }

    /// Refuses columns that are absent, of the wrong types, or at odds between files.
    pub fn check_lake(&self, lake: &Lake) -> Result<()> {
        self.columns
            .iter()
            .filter(|name| lake.has(name))
            .try_for_each(|it| lake.check_column(it).map(drop))?;
        self.check(&lake.schema).map_err(|error| lake.blame(error))
    }

    /// Warns of columns that some files lack, and refuses those in which no value may be missing. Rows
    /// need their weights only if the job `trains` on them.
    pub fn check_absences(
        &self,
        catalog: &Catalog,
        trains: bool,
        observer: Observer,
    ) -> Result<()> {
        let weight = self.weight_place().map(|at| self.columns[at].as_str());
        let is_trained =
            |file: &SourceFile| trains && file.partitions().any(|it| it.1.has(FilterOutcome::KEPT));
        let lacking = Vec::from_iter(
            catalog.files.iter().filter(|it| self.weight_place().is_some_and(|at| it.lacks(at))),
        );
        let is_spared = !lacking.iter().any(|file| is_trained(file));
        if let Some(name) = weight.filter(|_| is_spared && !lacking.is_empty()) {
            observer(unweighted(name, &listed(lacking.iter().map(|it| &it.found().path))));
        }
        let features: HashSet<&str> =
            self.variables().flat_map(|it| it.value.columns()).map(String::as_str).collect();
        let is_needed = |name: &str| {
            self.response.companions(self.reads).any(|(it, _)| it == name)
                || (self.missing == Missing::Error && features.contains(name))
        };
        catalog.check_absences(is_needed, weight.filter(|_| is_spared), observer)
    }
}

//! What is predicted: the target, and the weight and offset that go with it.

use crate::source::Heading;
use serde::{Deserialize, Serialize};

use super::compute::{Columns, Holds, require};
use super::numeric::LARGEST_VALUE;
use super::{Conventions, Naming};
use crate::error::{Error, Result};
use crate::formula::Expr;
use crate::loss::{Loss, Outcomes};
use crate::spec::ColumnSpec;
use crate::stats::Moment;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Response {
    pub loss: Loss,
    pub target: Expr,
    pub positive: Option<Positive>,
    pub weight: Option<String>,
    pub offset: Option<String>,
    pub exposure: Option<String>,
}

/// The target's value that counts as 1. Any other counts as 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Positive {
    pub label: String,
    pub is_text: bool,
}

/// How much of the response a job reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reads {
    Everything,
    Offsets,
    Nothing,
}

impl Response {
    pub(super) fn new(target: Expr, schema: &Heading, spec: &ColumnSpec) -> Result<Self> {
        let is_text = Holds::of(&target, schema)? == Holds::Text;
        Ok(Self {
            loss: spec.loss,
            target,
            positive: spec.positive.clone().map(|label| Positive { label, is_text }),
            weight: spec.weight.clone(),
            offset: spec.offset.clone(),
            exposure: spec.exposure.clone(),
        })
    }

    pub fn without_offsets(&self) -> Self {
        Self { offset: None, exposure: None, ..self.clone() }
    }

    /// Returns whether the target's values are labels, and not amounts.
    pub(super) fn has_labels(&self) -> bool {
        self.positive.is_some() || self.loss.has_classes()
    }

    /// Returns a description for messages, such as `a poisson model of "claims"`.
    pub fn describe(&self) -> String {
        let family = self.loss.family();
        let shape =
            family.parameter().map_or(String::new(), |(name, it)| format!(" ({name} {it})"));
        let label = self.positive.as_ref().map_or(String::new(), |it| format!(" = {:?}", it.label));
        let link =
            self.loss.unusual_link().map_or(String::new(), |it| format!(" ({} link)", it.name()));
        format!("a {}{shape}{link} model of {:?}{label}", family.name(), self.target.name())
    }

    /// Returns whether the two responses predict the same thing, on the same scale.
    pub fn predicts_same_quantity(&self, other: &Self) -> bool {
        let [label, other_label] = [self, other].map(|it| it.positive.as_ref().map(|it| &it.label));
        self.target == other.target
            && label == other_label
            && self.loss.link() == other.loss.link()
            && self.loss.quantile() == other.loss.quantile()
    }

    /// Returns each weight, offset or exposure column that `reads` covers, and the name of its
    /// role.
    pub(super) fn companions(&self, reads: Reads) -> impl Iterator<Item = (&String, &'static str)> {
        let weight =
            self.weight.iter().filter(move |_| reads == Reads::Everything).map(|it| (it, "weight"));
        let offsets = self.offset.iter().map(|it| (it, "offset"));
        let exposures = self.exposure.iter().map(|it| (it, "exposure"));
        weight.chain(offsets.chain(exposures).filter(move |_| reads != Reads::Nothing))
    }

    /// Returns the target's column, if it holds text.
    pub(super) fn text_target(&self) -> Vec<&String> {
        let is_text = self.positive.as_ref().is_some_and(|it| it.is_text);
        if is_text { self.target.columns() } else { Vec::new() }
    }

    pub(super) fn columns(&self, reads: Reads) -> Vec<&String> {
        let target = if reads == Reads::Everything { self.target.columns() } else { Vec::new() };
        target.into_iter().chain(self.companions(reads).map(|(name, _)| name)).collect()
    }

    pub(super) fn check(
        &self,
        reads: Reads,
        schema: &Heading,
        conventions: &Conventions,
    ) -> Result<()> {
        for (name, role) in self.companions(reads) {
            require(&Expr::Column(name.clone()), &[Holds::Numbers], schema, || {
                format!("the {role} must hold numbers")
            })
            .map_err(|error| match reads {
                Reads::Offsets => {
                    error.with_postscript(&format!(" (--rate predicts without the {role})"))
                }
                _ => error,
            })?;
        }
        let (holds, need) = match &self.positive {
            _ if reads != Reads::Everything => return Ok(()),
            _ if self.loss.has_classes() => {
                let need = || "this target must hold labels, as text or numbers".to_owned();
                return require(&self.target, &[Holds::Text, Holds::Numbers], schema, need);
            }
            Some(Positive { is_text: true, .. }) => (Holds::Text, "this target must hold text"),
            None if Holds::of(&self.target, schema)? == Holds::Text => (
                Holds::Numbers,
                "this target must hold numbers; for labels, train with --family multinomial, or --family binomial --positive LABEL",
            ),
            _ => (Holds::Numbers, "this target must hold numbers"),
        };
        let labels = self.target.as_column().filter(|_| self.positive.is_some());
        require(
            &self.target,
            &holds.or_alike(labels.and_then(|it| conventions.levels.get(it))),
            schema,
            || need.to_owned(),
        )
    }

    /// Returns the batch's targets, weights and offsets. They are not yet checked, as a row that is
    /// skipped may have any values.
    pub(super) fn outcomes(&self, reads: Reads, columns: &Columns) -> Result<Outcomes> {
        let numbers = |name: &Option<String>| {
            name.as_ref().map(|it| columns.column(it).map(|it| it.to_f64())).transpose()
        };
        let mut outcomes = Outcomes::default();
        if reads == Reads::Everything {
            outcomes.weight = numbers(&self.weight)?;
            outcomes.target = match &self.positive {
                Some(positive) => self.labelled(&positive.label, columns)?,
                None if self.loss.has_classes() => {
                    let factor = columns.factor(&self.target)?;
                    outcomes.labels = Some(
                        Vec::from_iter(factor.levels().map(|it| it.unwrap_or_default().to_owned()))
                            .into(),
                    );
                    let places = factor
                        .levels()
                        .enumerate()
                        .map(|(at, level)| level.map_or(f64::NAN, |_| at as f64));
                    factor.for_rows(&Vec::from_iter(places))
                }
                None => columns.compute(&self.target)?,
            };
        }
        if reads != Reads::Nothing {
            outcomes.offset = numbers(&self.offset)?;
            numbers(&self.exposure)?.into_iter().for_each(|exposure| outcomes.expose(exposure));
        }
        Ok(outcomes)
    }

    fn labelled(&self, label: &str, columns: &Columns) -> Result<Vec<f64>> {
        let factor = columns.factor(&self.target)?;
        let column = self.target.as_column();
        let naming = column.and_then(|it| columns.conventions.levels.get(it));
        let spelt = Naming::Numbers.name(label);
        if let Some(name) = column.filter(|it| {
            spelt.is_none() && !columns.holds_text(it) && factor.missing.len() < columns.rows
        }) {
            return Err(Error::data(format!(
                "holds no text here, so it cannot be --positive {label:?}"
            ))
            .in_column(name));
        }
        // A boolean is the same label in any spelling, and as 0 or 1.
        if naming.is_some() && label.to_lowercase().parse::<bool>().is_ok() {
            let is_positive = |level: Option<&str>| {
                level.map_or(f64::NAN, |it| (Naming::Numbers.name(it) == spelt).into())
            };
            return Ok(factor.for_rows(&Vec::from_iter(factor.levels().map(is_positive))));
        }
        let label = &*naming.and_then(|it| it.name(label)).unwrap_or(label.into());
        let plain = |text: &str| text.trim().to_lowercase();
        for (code, level) in (0..).zip(factor.levels()) {
            if let Some(level) =
                level.filter(|&level| level != label && plain(level) == plain(label))
            {
                let problem =
                    format!("is {level:?}, which is nearly but not exactly --positive {label:?}");
                let row = factor.codes.iter().position(|&other| other == code).unwrap_or(0);
                return Err(Error::data(problem).in_column(&self.target.name()).at_row(row as u64));
            }
        }
        let values: Vec<f64> =
            factor.levels().map(|it| it.map_or(f64::NAN, |it| (it == label).into())).collect();
        Ok(factor.for_rows(&values))
    }

    /// Refuses a target that lies at one end of its range in `all` the rows, as the best intercept
    /// would be infinite.
    pub fn check_variety(&self, loss: Loss, all: &Moment) -> Result<()> {
        let Some(side) = loss.separated_side(all.weight, all.target) else { return Ok(()) };
        let is_all_one = side > 0.0;
        let problem = match &self.positive {
            Some(Positive { label, .. }) => {
                format!(
                    "is {label:?}, the --positive label, in {} training row",
                    if is_all_one { "every" } else { "no" }
                )
            }
            None => format!("is {} in every training row", u8::from(is_all_one)),
        };
        Err(Error::data(format!("{problem}, so there is nothing to fit"))
            .in_column(&self.target.name()))
    }

    fn bounds(&self) -> (f64, f64) {
        let range = self.loss.family().range();
        (range.least.max(-LARGEST_VALUE), range.most.min(LARGEST_VALUE))
    }

    /// Returns whether every row has a target and a weight, and passes [`Response::check_row`].
    pub(super) fn is_clean(&self, outcomes: &Outcomes) -> bool {
        let within = |values: &[f64], (least, most): (f64, f64)| {
            values.iter().fold(true, |all, &x| all & (least <= x) & (x <= most))
        };
        within(&outcomes.target, self.bounds())
            && outcomes.weight.as_ref().is_none_or(|it| within(it, (f64::MIN_POSITIVE, f64::MAX)))
            && outcomes.offset.as_ref().is_none_or(|it| within(it, (f64::MIN, f64::MAX)))
    }

    pub(super) fn check_row(
        &self,
        outcomes: &Outcomes,
        row: usize,
        columns: &Columns,
    ) -> Result<()> {
        let blame = |name: &String, advice: &str| {
            Err(columns.blame(&Expr::Column(name.clone()), row, 0.0, advice))
        };
        let (least, most) = self.bounds();
        if let Some(name) =
            self.weight.as_ref().filter(|_| !(0.0..).contains(&outcomes.weight_of(row)))
        {
            return blame(name, "weights must be zero or more");
        }
        if let Some(&y) = outcomes.target.get(row).filter(|y| !(least..=most).contains(y)) {
            let (name, range) = (self.loss.family().name(), self.loss.family().range().in_words);
            let advice = match self.loss.is_classification() {
                _ if y.abs() > LARGEST_VALUE => {
                    "change the formula, or make the value null".to_owned()
                }
                true => {
                    format!("a {name} target must be {range}, unless --positive names a label")
                }
                false => format!("a {name} target must be {range}"),
            };
            return Err(columns.blame(&self.target, row, y, &advice));
        }
        match (&self.offset, &self.exposure) {
            _ if outcomes.offset_of(row).is_finite() => Ok(()),
            (Some(name), _) if columns.is_missing(name, row) => {
                blame(name, "an offset must be a number")
            }
            (_, Some(name)) => blame(name, "an exposure must be above 0"),
            _ => Ok(()),
        }
    }
}

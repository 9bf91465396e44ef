//! A model's linear predictors for a batch of rows, and what follows from them: predictions and losses.

use std::collections::HashMap;

use super::Fitted;
use crate::encode::Naming;
use crate::loss::{Loss, Outcomes};
use crate::stats::Errors;

/// A class that training never saw counts as having had this probability.
const UNSEEN_PROBABILITY: f64 = 1e-15;

pub enum Scores<'a> {
    /// Each row has one predictor, which lacks the offset.
    Scalar {
        eta: Vec<f64>,
        loss: Loss,
        /// The rows of each group whose loss has another shape.
        others: Vec<(Loss, Vec<u32>)>,
    },
    Classes {
        /// For each class, the logarithm of each row's probability of it.
        log_probabilities: Vec<Vec<f64>>,
        places: &'a HashMap<String, usize>,
    },
}

/// What the labels of a multinomial's classes are written as.
#[derive(Clone, Copy, PartialEq)]
pub enum LabelType {
    Text,
    Integers,
    Floats,
    Booleans,
}

pub fn probability_name(label: &str) -> String {
    format!("probability[{label}]")
}

impl Fitted {
    /// Returns the type that the target's labels had in training.
    pub fn label_type(&self) -> LabelType {
        let all = |is_one: fn(&str) -> bool| self.classes().iter().all(|it| is_one(&it.name));
        match self
            .response
            .target
            .as_column()
            .and_then(|it| self.conventions.as_ref()?.levels.get(it))
        {
            Some(Naming::Text { .. }) => LabelType::Text,
            _ if all(|it| it.parse::<bool>().is_ok()) => LabelType::Booleans,
            _ if all(|it| it.parse::<i64>().is_ok()) => LabelType::Integers,
            _ if all(|it| {
                it.parse::<f64>().is_ok_and(|number| number.is_finite() && number.to_string() == it)
            }) =>
            {
                LabelType::Floats
            }
            _ => LabelType::Text,
        }
    }
}

impl<'a> Scores<'a> {
    /// Takes each class's `eta` for the rows.
    pub(super) fn of_classes(mut eta: Vec<Vec<f64>>, places: &'a HashMap<String, usize>) -> Self {
        let (mut most, mut totals) = (eta[0].clone(), vec![0.0; eta[0].len()]);
        eta.iter()
            .for_each(|own| most.iter_mut().zip(own).for_each(|(most, it)| *most = most.max(*it)));
        for own in &mut eta {
            for ((it, most), total) in own.iter_mut().zip(&most).zip(&mut totals) {
                *it -= most;
                *total += it.exp();
            }
        }
        totals.iter_mut().for_each(|total: &mut f64| *total = total.ln());
        eta.iter_mut()
            .for_each(|own| own.iter_mut().zip(&totals).for_each(|(it, total)| *it -= total));
        Self::Classes { log_probabilities: eta, places }
    }

    /// Returns each row's `eta`, unless there are classes.
    pub fn eta(&self) -> Option<&[f64]> {
        if let Self::Scalar { eta, .. } = self { Some(eta) } else { None }
    }

    /// Returns the scores of these ascending `rows`, with the offsets of `outcomes` added in.
    pub fn with_offsets(self, outcomes: &Outcomes, rows: &[u32]) -> Self {
        let pick = |all: &[f64]| {
            Vec::from_iter(
                rows.iter().map(|&row| all[row as usize] + outcomes.offset_of(row as usize)),
            )
        };
        match self {
            Self::Scalar { eta, loss, others } => {
                let places = |own: Vec<u32>| {
                    own.iter()
                        .filter_map(|it| rows.binary_search(it).ok())
                        .map(|it| it as u32)
                        .collect()
                };
                Self::Scalar {
                    eta: pick(&eta),
                    loss,
                    others: others.into_iter().map(|(loss, own)| (loss, places(own))).collect(),
                }
            }
            Self::Classes { log_probabilities, places } => Self::Classes {
                log_probabilities: log_probabilities.iter().map(|it| pick(it)).collect(),
                places,
            },
        }
    }

    /// Returns the expected targets, or for each class its probabilities. If `is_linear`, it returns their links.
    pub fn predictions(self, outcomes: &Outcomes, is_linear: bool) -> Vec<Vec<f64>> {
        let (mut all, link) = match self {
            Self::Scalar { eta, loss, .. } => (vec![eta], Some(loss.link())),
            Self::Classes { log_probabilities, .. } => (log_probabilities, None),
        };
        all.iter_mut().for_each(|it| outcomes.add_offsets(it));
        let mu = |eta: f64| link.map_or_else(|| eta.exp(), |link| link.mu(eta));
        all.iter_mut().flatten().filter(|_| !is_linear).for_each(|it| *it = mu(*it));
        all
    }

    /// Returns the place of each row's likeliest class, which is the first of any that tie.
    pub fn likeliest(&self) -> Vec<usize> {
        let Self::Classes { log_probabilities: all, .. } = self else { return Vec::new() };
        let best = |row: usize| {
            (0..all.len()).fold(0, |best, at| if all[at][row] > all[best][row] { at } else { best })
        };
        (0..all[0].len()).map(best).collect()
    }

    /// Returns the place of each row's own class, unless training never saw it.
    pub fn observed(&self, outcomes: &Outcomes) -> Vec<Option<usize>> {
        let (Self::Classes { places, .. }, Some(labels)) = (self, &outcomes.labels) else {
            return Vec::new();
        };
        let places = Vec::from_iter(labels.iter().map(|it| places.get(it).copied()));
        outcomes.target.iter().map(|&y| places[y as usize]).collect()
    }

    /// Returns each row's loss, without its weight.
    pub fn losses(&self, outcomes: &Outcomes) -> Vec<f64> {
        match self {
            Self::Scalar { eta, loss, others } => {
                let mut all = loss.reported(eta.clone(), outcomes);
                for (loss, rows) in others {
                    let own = loss.reported(
                        rows.iter().map(|&row| eta[row as usize]).collect(),
                        &outcomes.select(rows),
                    );
                    rows.iter().zip(own).for_each(|(&row, it)| all[row as usize] = it);
                }
                all
            }
            Self::Classes { log_probabilities, .. } => {
                let of_row = |(row, class): (usize, Option<usize>)| {
                    class.map_or(UNSEEN_PROBABILITY.ln(), |it| log_probabilities[it][row])
                };
                self.observed(outcomes)
                    .into_iter()
                    .enumerate()
                    .map(|it| -2.0 * of_row(it))
                    .collect()
            }
        }
    }

    pub fn errors(self, outcomes: &Outcomes) -> Errors {
        let total = |values: Vec<f64>| {
            values
                .into_iter()
                .enumerate()
                .map(|(row, it)| it * outcomes.weight_of(row))
                .sum::<f64>()
        };
        let is_plain = matches!(&self, Self::Scalar { others, .. } if others.is_empty());
        let deviance = (!is_plain).then(|| total(self.losses(outcomes)));
        let mut errors = match self {
            Self::Scalar { eta, loss, .. } => Errors::of(loss, eta, outcomes),
            Self::Classes { .. } => {
                let is_right = self
                    .observed(outcomes)
                    .into_iter()
                    .zip(self.likeliest())
                    .map(|(own, best)| f64::from(own == Some(best)));
                Errors::of_classes(
                    outcomes,
                    0.5 * deviance.unwrap_or(0.0),
                    total(is_right.collect()),
                )
            }
        };
        errors.deviance = deviance.unwrap_or(errors.deviance);
        errors
    }
}

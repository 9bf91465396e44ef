//! What goes to the executors and what comes back. Both ends are of one release, so these forms are
//! not kept.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Census;
use crate::encode::{Conventions, Feature, Folds, Reads, Recipe, Response, Tally, Terms, Variable};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::{GroupQuery, GroupSums};

use crate::model::{Fitted, Scored};
use crate::spec::Missing;
use crate::stats::{Answer, Query};

const RELEASE: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
pub struct Question {
    features: Vec<Feature>,
    intercept: bool,
    response: Response,
    missing: Missing,
    conventions: Conventions,
    by: Option<Variable>,
    folds: Option<Folds>,
    clusters: Vec<String>,
    pub task: Task,
}

#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Take the tally that completes the recipe.
    Tally,
    /// Score the rows of one fold.
    Score {
        model: Box<Fitted>,
        fold: usize,
    },
    Census {
        max_levels: usize,
    },
    /// Answer a query. `terms` has every term that the rows have.
    Query {
        terms: Box<Terms>,
        query: Query,
        groups: Option<Arc<GroupQuery>>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Returned {
    /// The part had no rows.
    Nothing,
    Census(Census),
    Tally(Tally),
    Scored(Box<Scored>),
    Answer(Box<Answer>, Option<(Arc<GroupQuery>, GroupSums)>),

    /// The task failed. This is an answer and not an error, as a task that raised one would be
    /// tried again, and fail alike.
    Failed {
        kind: ErrorKind,
        message: String,
    },
}

impl Question {
    pub fn new(recipe: &Recipe, task: Task) -> Self {
        let Recipe {
            features, intercept, response, missing, conventions, by, folds, clusters, ..
        } = recipe.clone();
        Self { features, intercept, response, missing, conventions, by, folds, clusters, task }
    }

    pub fn recipe(&self) -> Recipe {
        Recipe::new(
            self.features.clone(),
            self.intercept,
            self.response.clone(),
            Reads::Everything,
            self.missing,
        )
        .under(&self.conventions)
        .grouped(self.by.clone())
        .folded(self.folds.clone())
        .clustered(self.clusters.clone())
    }
}

impl Returned {
    pub fn checked(self) -> Result<Self> {
        match self {
            Self::Failed { kind, message } => Err(Error::new(kind, message)),
            answer => Ok(answer),
        }
    }

    fn merge(mut self, other: Self) -> Self {
        match (&mut self, other) {
            (Self::Failed { .. }, _) | (_, Self::Nothing) => {}
            (Self::Census(all), Self::Census(more)) => all.merge(more),
            (Self::Tally(all), Self::Tally(more)) => all.merge(more),
            (Self::Scored(all), Self::Scored(more)) => all.merge(&more),
            (Self::Answer(all, groups), Self::Answer(more, others)) => {
                all.merge_alike(*more);
                if let Some(((query, sums), (_, others))) = groups.as_mut().zip(others)
                    && let Err(error) = sums.merge(others.into(), query)
                {
                    return Self::Failed { kind: error.kind(), message: error.to_string() };
                }
            }

            (_, other) => return other,
        }
        self
    }
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = RELEASE.as_bytes().to_vec();
    ciborium::into_writer(message, &mut bytes).expect("writing to memory cannot fail");
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let message =
        bytes.strip_prefix(RELEASE.as_bytes()).and_then(|it| ciborium::from_reader(it).ok());
    message.ok_or_else(|| {
        Error::new(
            ErrorKind::Io,
            "the driver and the executors have different releases of streamfit",
        )
    })
}

/// Merges several answers into one for all their rows. Its last digits depend on their order.
pub fn merge(answers: &[&[u8]]) -> Result<Vec<u8>> {
    let all = answers
        .iter()
        .try_fold(Returned::Nothing, |all, it| Ok::<_, Error>(all.merge(decode(it)?)))?;
    Ok(encode(&all))
}

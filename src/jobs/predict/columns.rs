//! The columns that a model adds to the output.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, StringArray, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field};

use crate::encode::Encoded;
use crate::error::{Error, Result};
use crate::jobs::scoring::Scoring;
use crate::model::{Fitted, Intervals, LabelType, Scorer, UnseenCounts, probability_name};
use crate::spec::Interval;
use crate::spec::Missing;

pub const PREDICTION: &str = "prediction";

pub struct OwnColumns {
    pub fields: Vec<Field>,
    /// The labels of the classes, in the type of the prediction, if there are any.
    labels: Option<ArrayRef>,
    /// Whether the columns hold the links of the predictions.
    pub is_linear: bool,
    intervals: Option<Intervals>,
}

impl OwnColumns {
    fn new(fit: &Fitted) -> Result<Self> {
        let names = || fit.classes().iter().map(|it| it.name.as_str());
        let data_type = match fit.label_type() {
            _ if fit.classes().is_empty() => DataType::Float64,
            LabelType::Text => DataType::Utf8,
            LabelType::Integers => DataType::Int64,
            LabelType::Floats => DataType::Float64,
            LabelType::Booleans => DataType::Boolean,
        };
        let labels =
            cast(&StringArray::from_iter_values(names()), &data_type).map_err(Error::caused)?;
        let probabilities =
            names().map(|it| Field::new(probability_name(it), DataType::Float64, true));
        let fields =
            [Field::new(PREDICTION, data_type, true)].into_iter().chain(probabilities).collect();
        Ok(Self {
            fields,
            labels: Some(labels).filter(|it| !it.is_empty()),
            is_linear: false,
            intervals: None,
        })
    }

    /// Returns the columns of a job, which has the ends of an interval too if it asks for one.
    pub fn of_job(job: &Scoring, interval: Option<(Interval, f64)>) -> Result<Self> {
        let mut own = Self::new(job.fit)?;
        own.intervals = interval
            .map(|(kind, level)| {
                Intervals::new(job.lightened.as_ref().unwrap_or(job.fit), &job.scorer, kind, level)
            })
            .transpose()?;
        own.fields.extend(
            ["lower", "upper"]
                .into_iter()
                .filter(|_| interval.is_some())
                .map(|it| Field::new(it, DataType::Float64, true)),
        );
        Ok(own)
    }

    /// Returns how many of the columns, which are the last, hold numbers.
    pub fn numbers(&self) -> usize {
        self.fields.len() - usize::from(self.labels.is_some())
    }

    /// Returns the most memory that the columns take for a row.
    pub fn row_bytes(&self, fit: &Fitted) -> u64 {
        (8 * self.fields.len() + fit.classes().iter().map(|it| it.name.len()).max().unwrap_or(0))
            as u64
    }

    pub fn fill(
        &self,
        scorer: &Scorer,
        encoded: &Encoded,
        unseen: &mut UnseenCounts,
    ) -> Result<Vec<ArrayRef>> {
        let scores = scorer.scores(encoded, unseen);
        let mut eta = self.intervals.as_ref().and(scores.eta()).map_or(Vec::new(), <[_]>::to_vec);
        encoded.outcomes.add_offsets(&mut eta);
        let (likeliest, all) =
            (scores.likeliest(), scores.predictions(&encoded.outcomes, self.is_linear));
        if let Some(row) =
            all.iter().filter_map(|it| it.iter().position(|mu| !mu.is_finite())).min()
        {
            return Err(Error::data("the prediction overflows").at_row(row as u64));
        }
        let complete = (scorer.recipe.missing == Missing::Drop).then(|| encoded.complete_rows());
        let nulls = complete.flatten().map(NullBuffer::new);
        let likeliest =
            || UInt32Array::new(likeliest.iter().map(|&it| it as u32).collect(), nulls.clone());
        let labels = self
            .labels
            .as_ref()
            .map(|it| take(it, &likeliest(), None))
            .transpose()
            .map_err(Error::caused)?;
        let numbers = all
            .into_iter()
            .map(|it| Arc::new(Float64Array::new(it.into(), nulls.clone())) as ArrayRef);
        let (reaches, link) = (
            self.intervals.as_ref().map(|it| it.reaches(scorer, encoded)),
            scorer.recipe.response.loss.link(),
        );
        let ends = reaches.iter().flat_map(|reaches| {
            [-1.0, 1.0].map(|side| {
                let end = |(row, (eta, reach)): (usize, (&f64, &Option<f64>))| {
                    reach
                        .filter(|_| nulls.as_ref().is_none_or(|it| it.is_valid(row)))
                        .map(|it| link.mu(eta + side * it))
                };
                Arc::new(Float64Array::from_iter(eta.iter().zip(reaches).enumerate().map(end)))
                    as ArrayRef
            })
        });
        Ok(labels.into_iter().chain(numbers).chain(ends).collect())
    }
}

//! Writing a prediction for every input row.

mod kept;
mod output;

use std::ops::ControlFlow;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{Float64Type, SchemaRef};
use kept::{copy_as, output_schema};
use output::{Format, Output};

use super::scoring::{Scoring, Workers};
use crate::encode::Reads;
use crate::error::{Error, Result, in_words};
use crate::event::{Event, Observer, Progress, Stage};
use crate::exec::{Chunk, Needs, Product, plan};
use crate::jobs::warnings::Warnings;
use crate::model::{Model, Scorer, UnseenCounts};
use crate::source::{Cursor, Host, Load, Piece, Skipped};
use crate::spec::WarningRules;
use crate::spec::{Missing, PredictOptions};
use crate::store::{Place, Store};

const PREDICTION: &str = "prediction";

impl Model {
    /// Writes a float64 column `prediction` for every row that the filter keeps, in input order,
    /// and returns how many rows that was. The output appears only once it is complete.
    pub fn predict(
        &self,
        options: &PredictOptions,
        mut on_event: impl FnMut(Event),
    ) -> Result<u64> {
        let (mut job, format) =
            (self.scoring(options, Host::default())?, Format::of(&options.output)?);
        kept::check(&options.keep)?;
        let warnings = &Warnings::new(WarningRules::new(&options.allow, &options.deny)?);
        let place = Store::new(options.input.s3_instance_credentials, &options.resources)
            .at(&options.output);
        if place.is_remote() {
            place.check_writable()?;
        }
        let observer: Observer = &mut |event| on_event(warnings.sort(event));
        Skipped::retrying(&job.access.spec.clone(), observer, |skipped, observer| {
            Self::write(&mut job, (&place, format), warnings, skipped, observer)
        })
    }

    fn scoring<'a>(&'a self, options: &'a PredictOptions, host: Host) -> Result<Scoring<'a>> {
        let PredictOptions { inputs, input, keep, rate, resources, output: _, allow: _, deny: _ } =
            options;
        let reads = if *rate { Reads::Nothing } else { Reads::Offsets };
        Scoring::new((&self.0, reads), inputs, keep, input, resources, host)
    }

    /// Returns the predictions in place of writing them. NaN stands for null.
    pub(crate) fn predictions(
        &self,
        options: &PredictOptions,
        host: Host,
        observer: Observer,
    ) -> Result<Vec<f64>> {
        let mut job = self.scoring(options, host)?;
        let warnings = Warnings::new(WarningRules::new(&options.allow, &options.deny)?);
        let observer: Observer = &mut |event| observer(warnings.sort(event));
        Skipped::retrying(&job.access.spec.clone(), observer, |skipped, observer| {
            let (catalog, chunks) = job.open(&[], skipped, observer)?;
            let (scorer, mut all) = (&job.scorer, Vec::new());
            let result = 8 * plan::chunk_rows(catalog.reading.batch_rows).min(catalog.rows);
            let needs = || Needs { result, ..Needs::default() };
            let workers = job.start((&catalog, &chunks), &needs, observer)?;
            let take = |columns: &[ArrayRef]| {
                all.extend(
                    columns[0]
                        .as_primitive::<Float64Type>()
                        .iter()
                        .map(|it| it.unwrap_or(f64::NAN)),
                );
                Ok(ControlFlow::Continue(()))
            };
            let schema = output_schema(&catalog, 0, &[]);
            let unseen = run(&workers, &schema, take, observer)?;
            scorer.warn(&unseen, observer);
            warnings.check().map(|()| all)
        })
    }

    fn write(
        job: &mut Scoring,
        (place, format): (&Place, Format),
        warnings: &Warnings,
        skipped: &mut Skipped,
        observer: Observer,
    ) -> Result<u64> {
        let path = &place.path;
        let (catalog, chunks) = job.open(&[path.to_owned()], skipped, observer)?;
        warnings.check()?;
        let scorer = &job.scorer;
        let schema = output_schema(&catalog, scorer.recipe.columns.len(), job.keep);
        if catalog.has_file(path) {
            return Err(Error::io(path, "write the output there", "it is one of the inputs"));
        }

        let kept = scorer.recipe.columns.len()..scorer.recipe.columns.len() + job.keep.len();
        // A dictionary's entries are written out for each row, so their total is not known.
        let least = |at| if catalog.data_type(at).is_primitive() { 0 } else { 256 * catalog.rows };
        let total_bytes = 8 * catalog.rows
            + kept.clone().map(|it| catalog.total_bytes(it).max(least(it))).sum::<u64>();
        let needs = || {
            let (sizes, rows) =
                (catalog.sizes(), plan::chunk_rows(catalog.reading.batch_rows).min(catalog.rows));
            let sum = |of: fn(&Load) -> u64| sizes.loads[kept.clone()].iter().map(of).sum::<u64>();
            // The writer encodes a batch whole, in buffers that double, and copies its least and greatest values.
            let buffer =
                format.buffer_bytes(schema.fields().len(), total_bytes) + 8 * sum(|it| it.batch);
            Needs {
                fixed: buffer + place.writing_bytes() + 4 * kept::EXPANDED_BYTES as u64,
                batch: sum(|it| it.batch),
                result: 8 * rows + sum(|it| it.chunk),
                ..Needs::default()
            }
        };
        let workers = job.start((&catalog, &chunks), &needs, observer)?;

        if format == Format::Stdout {
            skipped.forbid();
        }
        let mut output = Output::new(place, format, schema.clone())?;
        let mut written = 0;
        let write = |columns: &[ArrayRef]| {
            for batch in kept::expand(columns, &schema) {
                if output.write(&batch?)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            written += columns[0].len() as u64;
            Ok(ControlFlow::Continue(()))
        };
        let unseen = run(&workers, &schema, write, observer)?;
        scorer.warn(&unseen, observer);
        output.warn(observer);
        warnings.check()?;
        output.finish().map(|()| written)
    }
}

/// Hands `take` the columns of `schema` for each batch, in order, until it breaks.
fn run(
    workers: &Workers,
    schema: &SchemaRef,
    mut take: impl FnMut(&[ArrayRef]) -> Result<ControlFlow<()>>,
    observer: Observer,
) -> Result<UnseenCounts> {
    let (scorer, catalog) = (&workers.job.scorer, workers.catalog);
    let work = |chunk: &Chunk, cursor: &mut Cursor| {
        let mut predicted = Predicted::default();
        let add = |piece: Piece| predicted.add(scorer, &piece, schema);
        cursor.read(catalog, chunk.rows.clone(), add).map(|()| predicted)
    };
    let (mut unseen, mut rows, total_rows) = (UnseenCounts::default(), 0, catalog.rows);
    workers.run(work, |chunk, predicted| {
        for columns in &predicted.batches {
            if take(columns)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        unseen.merge(&predicted.unseen);
        rows += chunk.len();
        observer(Event::Progress(Progress { stage: Stage::Scoring, rows, total_rows, loss: None }));
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(unseen)
}

#[derive(Default)]
struct Predicted {
    /// The output's columns, for each batch.
    batches: Vec<Vec<ArrayRef>>,
    unseen: UnseenCounts,
}

impl Predicted {
    fn add(&mut self, scorer: &Scorer, piece: &Piece, schema: &SchemaRef) -> Result<()> {
        let encoded = scorer.recipe.encode(piece)?;
        let mu = scorer.mu(&encoded, &mut self.unseen);
        if let Some(row) = mu.iter().position(|mu| !mu.is_finite()) {
            return Err(piece.blame(Error::data("the prediction overflows").at_row(row as u64)));
        }
        let complete = (scorer.recipe.missing == Missing::Drop).then(|| encoded.complete_rows());
        let prediction = Float64Array::new(mu.into(), complete.flatten().map(NullBuffer::new));

        let kept = piece.columns[scorer.recipe.columns.len()..].iter().zip(schema.fields());
        let kept = kept.map(|(column, field)| {
            copy_as(column, field.data_type()).map_err(|error| {
                Error::data(format!(
                    "cannot be kept as the {} that other files have: {error}",
                    in_words(field.data_type())
                ))
                .in_column(field.name())
                .in_file(&piece.file.found().path)
            })
        });
        let columns = kept.chain([Ok(Arc::new(prediction) as ArrayRef)]).collect::<Result<_>>()?;
        self.batches.push(columns);
        Ok(())
    }
}

impl Product for Predicted {
    fn bytes(&self) -> usize {
        self.batches.iter().flatten().map(|column| column.get_array_memory_size()).sum()
    }
}

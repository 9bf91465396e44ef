//! Writing a prediction for every input row.

mod columns;
mod kept;
mod output;

use std::ops::ControlFlow;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{Float64Type, SchemaRef};
use columns::{OwnColumns, PREDICTION};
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
use crate::spec::{Interval, PredictOptions, WarningRules};
use crate::store::{Place, Store};

impl Model {
    /// Writes a float64 column `prediction` for every row that the filter keeps, in input order,
    /// and returns how many rows that was. For a multinomial it is the likeliest class, and each class has a column
    /// `probability[LABEL]`. The output appears only once it is complete.
    pub fn predict(
        &self,
        options: &PredictOptions,
        mut on_event: impl FnMut(Event),
    ) -> Result<u64> {
        let (mut job, format) =
            (self.scoring(options, Host::default())?, Format::of(&options.output)?);
        let interval = options.interval.map(|it| (it, options.level));
        kept::check(&options.keep, &OwnColumns::of_job(&job, interval)?.fields)?;
        let warnings = &Warnings::new(WarningRules::new(&options.allow, &options.deny)?);
        let place = Store::new(options.input.s3_instance_credentials, &options.resources)
            .at(&options.output);
        if place.is_remote() {
            place.check_writable()?;
        }
        let observer: Observer = &mut |event| on_event(warnings.sort(event));
        Skipped::retrying(&job.access.spec.clone(), observer, |skipped, observer| {
            Self::write((&mut job, interval), (&place, format), warnings, skipped, observer)
        })
    }

    fn scoring<'a>(&'a self, options: &'a PredictOptions, host: Host) -> Result<Scoring<'a>> {
        let PredictOptions {
            inputs,
            input,
            keep,
            rate,
            resources,
            interval: _,
            level: _,
            output: _,
            allow: _,
            deny: _,
        } = options;
        let reads = if *rate { Reads::Nothing } else { Reads::Offsets };
        Scoring::new((&self.0, reads), inputs, keep, input, resources, host)
    }

    /// Returns the predictions in place of writing them, or if `is_linear` their links. NaN stands for null. For a
    /// multinomial it returns each row's probabilities in turn, and with an interval each row's prediction and its two ends.
    pub(crate) fn predictions(
        &self,
        options: &PredictOptions,
        is_linear: bool,
        host: Host,
        observer: Observer,
    ) -> Result<Vec<f64>> {
        let mut job = self.scoring(options, host)?;
        let warnings = Warnings::new(WarningRules::new(&options.allow, &options.deny)?);
        let observer: Observer = &mut |event| observer(warnings.sort(event));
        Skipped::retrying(&job.access.spec.clone(), observer, |skipped, observer| {
            let (catalog, chunks) = job.open(&[], skipped, observer)?;
            let (scorer, mut all) = (&job.scorer, Vec::new());
            let mut own = OwnColumns::of_job(&job, options.interval.map(|it| (it, options.level)))?;
            own.is_linear = is_linear;
            let result = own.row_bytes(&self.0)
                * plan::chunk_rows(catalog.reading.batch_rows).min(catalog.rows);
            let needs = || Needs { result, ..Needs::default() };
            let workers = job.start((&catalog, &chunks), &needs, observer)?;
            let take = |columns: &[ArrayRef]| {
                let numbers = Vec::from_iter(
                    columns[columns.len() - own.numbers()..]
                        .iter()
                        .map(|it| it.as_primitive::<Float64Type>()),
                );
                for row in 0..columns[0].len() {
                    all.extend(
                        numbers
                            .iter()
                            .map(|it| if it.is_valid(row) { it.value(row) } else { f64::NAN }),
                    );
                }
                Ok(ControlFlow::Continue(()))
            };
            let schema = output_schema(&catalog, 0, &[], own.fields.clone());
            let unseen = run(&workers, (&schema, &own), take, observer)?;
            scorer.warn(&unseen, observer);
            warnings.check().map(|()| all)
        })
    }

    fn write(
        (job, interval): (&mut Scoring, Option<(Interval, f64)>),
        (place, format): (&Place, Format),
        warnings: &Warnings,
        skipped: &mut Skipped,
        observer: Observer,
    ) -> Result<u64> {
        let path = &place.path;
        let (mut catalog, chunks) = job.open(&[path.to_owned()], skipped, observer)?;
        warnings.check()?;
        let scorer = &job.scorer;
        let own = OwnColumns::of_job(job, interval)?;
        let schema =
            output_schema(&catalog, scorer.recipe.columns.len(), job.keep, own.fields.clone());
        if catalog.has_file(path) {
            return Err(Error::io(path, "write the output there", "it is one of the inputs"));
        }

        let kept = scorer.recipe.columns.len()..scorer.recipe.columns.len() + job.keep.len();
        catalog.verbatim = kept.clone();
        // A dictionary's entries are written out for each row, so their total is not known.
        let least = |at| if catalog.data_type(at).is_primitive() { 0 } else { 256 * catalog.rows };
        let total_bytes = own.row_bytes(job.fit) * catalog.rows
            + kept.clone().map(|it| catalog.total_bytes(it).max(least(it))).sum::<u64>();
        let needs = || {
            let (sizes, rows) =
                (catalog.sizes(), plan::chunk_rows(catalog.reading.batch_rows).min(catalog.rows));
            let sum = |of: fn(&Load) -> u64| sizes.loads[kept.clone()].iter().map(of).sum::<u64>();
            // The writer encodes and compresses a batch whole, in buffers that double, and keeps several copies of its least and greatest values.
            let buffer =
                format.buffer_bytes(schema.fields().len(), total_bytes) + 12 * sum(|it| it.batch);
            Needs {
                fixed: buffer + place.writing_bytes() + 4 * kept::EXPANDED_BYTES as u64,
                batch: sum(|it| it.batch),
                result: own.row_bytes(job.fit) * rows + sum(|it| it.chunk),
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
        let unseen = run(&workers, (&schema, &own), write, observer)?;
        scorer.warn(&unseen, observer);
        output.warn(observer);
        warnings.check()?;
        output.finish().map(|()| written)
    }
}

/// Hands `take` the columns of `schema` for each batch, in order, until it breaks.
fn run(
    workers: &Workers,
    (schema, own): (&SchemaRef, &OwnColumns),
    mut take: impl FnMut(&[ArrayRef]) -> Result<ControlFlow<()>>,
    observer: Observer,
) -> Result<UnseenCounts> {
    let (scorer, catalog) = (&workers.job.scorer, workers.catalog);
    let work = |chunk: &Chunk, cursor: &mut Cursor| {
        let mut predicted = Predicted::default();
        let add = |piece: Piece| predicted.add(scorer, &piece, schema, own);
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
    fn add(
        &mut self,
        scorer: &Scorer,
        piece: &Piece,
        schema: &SchemaRef,
        own: &OwnColumns,
    ) -> Result<()> {
        let encoded = scorer.recipe.encode(piece)?;
        let own = own.fill(scorer, &encoded, &mut self.unseen).map_err(|it| piece.blame(it))?;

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
        let columns = kept.chain(own.into_iter().map(Ok)).collect::<Result<_>>()?;
        self.batches.push(columns);
        Ok(())
    }
}

impl Product for Predicted {
    fn bytes(&self) -> usize {
        self.batches.iter().flatten().map(|column| column.get_array_memory_size()).sum()
    }
}

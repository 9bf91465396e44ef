//! The state is all that a run needs in order to go on.

use std::fs::File;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, RecordBatch, StringArray};
use parquet::arrow::ArrowWriter;

use super::*;
use crate::random::{Purpose, Random};
use crate::source::Skipped;
use crate::spec::{BatchSize, Solver, TrainOptions};

/// Wide enough to be thinned, with nulls, and with levels and a column that first appear late.
fn write_data(path: &Path) {
    const ROWS: usize = 200_000;
    let mut random = Random::new(0, Purpose::RowOrder, 0, 0);
    let mut columns: Vec<(String, ArrayRef)> = Vec::new();
    for at in 0..70 {
        let values =
            (0..ROWS).map(|row| (at != 1 || row > 150_000).then(|| random.below(999) as f32));
        let name = if at == 0 { "y".to_owned() } else { format!("x{at}") };
        columns.push((name, Arc::new(values.collect::<Float32Array>())));
    }
    let levels =
        (0..ROWS).map(|row| (row % 9 > 0).then(|| random.below(2 + row / 9000).to_string()));
    columns.push(("k".to_owned(), Arc::new(levels.collect::<StringArray>())));
    let table = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer =
        ArrowWriter::try_new(File::create(path).unwrap(), table.schema(), None).unwrap();
    writer.write(&table).unwrap();
    writer.close().unwrap();
}

pub(super) fn trainer(options: &Run) -> Trainer<'_> {
    let (access, mut skipped) =
        (access(options, Filters::default()).unwrap(), Skipped::new(&options.input));
    let files = inputs::find(options, &access, &mut |_| {}).unwrap();
    let selection = inputs::Selection::new(&files, access, &mut skipped, &mut |_| {}).unwrap();
    Trainer::new(
        options,
        Data::open(options, selection, None, &mut skipped, &mut |_| {}).unwrap(),
        None,
        &mut |_| {},
    )
    .unwrap()
}

/// Stops after every merged chunk and every step, and goes on from the serialised state alone.
fn train_in_pieces(options: &TrainOptions) -> (Fitted, usize) {
    let mut options = options.clone();
    let mut saved: Option<Vec<u8>> = None;
    for lives in 1.. {
        options.resources.threads = NonZeroUsize::new(1 + lives % 3);
        let options = Run::new(&options, Vec::new()).unwrap();
        let trainer = trainer(&options);
        let mut state = match &saved {
            Some(bytes) => ciborium::from_reader(bytes.as_slice()).unwrap(),
            None => State::new(&options, &trainer.data),
        };
        if let Some((fit, _)) = trainer.run(&mut state, &mut |_| {}, &mut |_| Ok(true)).unwrap() {
            return (fit, lives);
        }
        ciborium::into_writer(&state, saved.insert(Vec::new())).unwrap();
    }
    unreachable!("the loop returns")
}

#[test]
fn restoring_the_state_after_every_step_gives_the_same_model() {
    let folder = tempfile::tempdir().unwrap();
    write_data(&folder.path().join("data.parquet"));
    let mut sgd = TrainOptions::new([folder.path()], "y");
    (sgd.holdout, sgd.patience) = (Some(0.1), Some(2));
    let mut full = TrainOptions::new([folder.path()], "y");
    (full.solver, full.epochs) = (Solver::Gd, Some(2));
    let mut mini = full.clone();
    mini.batch_size = NonZeroU64::new(777).map(BatchSize::Rows);

    for options in [sgd, full, mini] {
        let unbroken = train(&options, |_| {}).unwrap().model.0;
        let (fit, lives) = train_in_pieces(&options);
        assert!(lives > 20, "only {lives} lives");
        assert_eq!(fit, unbroken);
    }
}

//! The engine as a whole: one pass serves many fits, and the state is all that a run needs.

use std::cell::Cell;
use std::fs::File;
use std::num::{NonZeroU64, NonZeroUsize};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, RecordBatch, RecordBatchIterator, StringArray};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use super::cluster::{self, Ask, Asking, Cluster};
use super::train::{engine, open_plainly, train};
use crate::error::Result;
use crate::exec::{
    Allowance, Backend, Caller, Data, Reply, Reserved, Threads, Validated, ValidationRequest,
};
use crate::fit::{Engine, State};
use crate::loss::Family;
use crate::model::Fitted;
use crate::random::{Purpose, Random};
use crate::solver::{Abilities, Share};
use crate::source::Host;
use crate::spec::{BatchSize, FitSpec, Machine, Solver, TrainOptions, TrainSpec};
use crate::stats::{Query, RowSet};

/// Writes rows that are wide enough to be thinned, with nulls, and with levels and a column that
/// first appear late.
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

fn threads<'a>(spec: &TrainSpec, fits: &[FitSpec], data: &'a Data) -> Threads<'a> {
    let machine = Machine::new(&spec.resources);
    Threads::new(data, fits, spec.order, machine, Reserved::default(), &mut |_| {}).unwrap()
}

/// Stops after every merged chunk and every step, and goes on from the serialised state alone.
/// Returns the model of each of `fits`, and how many times the run was started.
fn train_in_pieces(mut spec: TrainSpec, fits: &[FitSpec]) -> (Vec<Fitted>, usize) {
    let mut saved: Option<Vec<u8>> = None;
    for lives in 1.. {
        spec.resources.threads = NonZeroUsize::new(1 + lives % 3);
        let data = open_plainly(&spec, &Host::default(), None).unwrap();
        let threads = threads(&spec, fits, &data);
        let host = Host::default();
        let engine = Engine { fits, ..engine(&spec, &data, &threads, &host) };
        let mut state: State = match &saved {
            Some(bytes) => ciborium::from_reader(bytes.as_slice()).unwrap(),
            None => engine.first_state([]),
        };
        engine.run(&mut state, &mut |_| {}, &mut |_| Ok(true)).unwrap();
        if state.is_finished() {
            return (state.fits.into_iter().map(|fit| fit.best.unwrap()).collect(), lives);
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
        let (unbroken, spec) =
            (train(&options, |_| {}).unwrap().model.0, options.resolve().unwrap());
        let (models, lives) = train_in_pieces(spec.clone(), &[spec.fit]);
        assert!(lives > 20, "only {lives} lives");
        assert_eq!(models, [unbroken]);
    }
}

/// A backend that counts the passes over every row that another makes.
struct Counting<'a> {
    inner: &'a dyn Backend,
    passes: Cell<usize>,
}

impl Backend for Counting<'_> {
    fn abilities(&self) -> Abilities {
        self.inner.abilities()
    }

    fn room_to_factorise(&self) -> Allowance {
        self.inner.room_to_factorise()
    }

    fn share(&self, rows: RowSet) -> Share {
        self.inner.share(rows)
    }

    fn answer(&self, query: &Query, caller: &mut dyn Caller) -> Result<Reply> {
        let starts_a_pass = !matches!(query.rows, RowSet::Sample | RowSet::MiniBatch(1..));
        self.passes.update(|it| it + usize::from(starts_a_pass));
        self.inner.answer(query, caller)
    }

    fn validate(
        &self,
        asked: ValidationRequest,
        done: usize,
        take: &mut dyn FnMut(Validated) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.inner.validate(asked, done, take)
    }
}

/// Carries each question, as bytes, to executors that have a third of the file's rows each.
fn executors(path: &Path) -> Ask {
    let reader = ParquetRecordBatchReader::try_new(File::open(path).unwrap(), 700).unwrap();
    let parts = Vec::from_iter(reader.map(|it| it.unwrap()));
    Arc::new(move |asking: Asking| {
        let answer = |part: &RecordBatch| {
            let batches = RecordBatchIterator::new([Ok(part.clone())], part.schema());
            cluster::answer(&asking.question, "part", batches).unwrap()
        };
        let answers = Vec::from_iter(parts.iter().map(answer));
        Ok(cluster::merge(&Vec::from_iter(answers.iter().map(Vec::as_slice))).unwrap())
    })
}

/// Returns each fit's model, and the passes that they took together.
fn fit_together(spec: &TrainSpec, fits: &[FitSpec], ask: Option<&Ask>) -> (Vec<Fitted>, usize) {
    let data = open_plainly(spec, &Host::default(), None).unwrap();
    let threads = threads(spec, fits, &data);
    let cluster = ask.map(|ask| {
        Cluster::new(cluster::Route::new(ask.clone()), data.recipe.clone(), 1000).unwrap()
    });
    let remote = cluster.as_ref().map(|cluster| cluster.backend(&threads));
    let inner = remote.as_ref().map_or(&threads as &dyn Backend, |it| it);
    let backend = Counting { inner, passes: Cell::default() };
    let host = Host::default();
    let engine = Engine { fits, ..engine(spec, &data, &backend, &host) };
    let mut state = engine.first_state([]);
    engine.run(&mut state, &mut |_| {}, &mut |_| Ok(false)).unwrap();
    (state.fits.into_iter().map(|fit| fit.best.unwrap()).collect(), backend.passes.get())
}

fn fit_spec(options: &TrainOptions, change: impl FnOnce(&mut TrainOptions)) -> FitSpec {
    let mut options = options.clone();
    change(&mut options);
    options.resolve().unwrap().fit
}

#[test]
fn different_models_share_their_passes_and_each_gets_its_own_result() {
    // The house prices have missing values and levels, which a penalised fit codes differently.
    let path = Path::new("fixtures/houses.parquet");
    let options = TrainOptions::new([path], "price");
    let fits = [
        fit_spec(&options, |it| it.solver = Solver::Newton),
        fit_spec(&options, |it| (it.family, it.l2) = (Family::Gamma, 0.3)),
    ];
    let (spec, ask) = (options.resolve().unwrap(), executors(path));
    let expected: serde_json::Value =
        serde_json::from_reader(File::open("fixtures/expected.json").unwrap()).unwrap();
    for ask in [None, Some(&ask)] {
        let (together, passes) = fit_together(&spec, &fits, ask);
        let alone = fits.map(|fit| fit_together(&spec, &[fit], ask));
        for (model, (alone, _)) in together.iter().zip(&alone) {
            assert_eq!(*model, alone[0]);
        }
        assert_eq!(passes, alone[0].1.max(alone[1].1));

        let [least_squares, gamma] = [0, 1].map(|at| together[at].summary());
        assert_eq!((gamma.family.as_str(), gamma.converged), ("gamma", true));
        // Under a penalty the reference level has a coefficient too.
        assert_eq!(gamma.coefficients.len(), least_squares.coefficients.len() + 1);
        for it in least_squares.coefficients {
            let of = |field: &str| expected["houses"][field][&it.name].as_f64().unwrap();
            assert!((it.estimate / of("estimates") - 1.0).abs() < 1e-9, "{}", it.name);
            assert!((it.std_error.unwrap() / of("std_errors") - 1.0).abs() < 1e-9, "{}", it.name);
        }
    }
}

#[test]
fn folds_that_executors_sum_choose_as_on_one_machine() {
    let path = Path::new("fixtures/houses.parquet");
    let mut options = TrainOptions::with_formula([path], "price ~ area + district");
    (options.solver, options.family, options.auto_l2, options.fold_by) =
        (Solver::Newton, Family::Gamma, true, Some("rooms".to_owned()));
    let (spec, ask) = (options.resolve().unwrap(), executors(path));
    let [local, remote] =
        [None, Some(&ask)].map(|ask| fit_together(&spec, &[spec.fit], ask).0.remove(0).training);
    assert!(
        remote.converged && (remote.train_loss / local.train_loss - 1.0).abs() < 1e-6,
        "{remote:?} {local:?}"
    );
}

#[test]
fn fits_that_share_mini_batches_and_validation_resume_to_their_own_results() {
    let folder = tempfile::tempdir().unwrap();
    write_data(&folder.path().join("data.parquet"));
    let mut options = TrainOptions::new([folder.path()], "y");
    options.holdout = Some(0.1);
    options.exclude = vec!["x1".to_owned()];
    let fits = [
        fit_spec(&options, |it| it.l1 = 0.5),
        fit_spec(&options, |it| it.family = Family::Poisson),
    ];
    let spec = options.resolve().unwrap();
    let (together, _) = train_in_pieces(spec.clone(), &fits);
    for (model, fit) in together.into_iter().zip(fits) {
        assert!(model.training.validation_loss.is_some());
        assert_eq!(fit_together(&spec, &[fit], None).0, [model]);
    }
}

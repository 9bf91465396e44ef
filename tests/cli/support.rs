//! A scratch folder in which to write tables and run the command.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{
    ArrayRef, AsArray, FixedSizeListArray, Float64Array, ListBuilder, RecordBatch, StringArray,
    StringBuilder,
};
use arrow::compute::concat_batches;
use arrow::datatypes::Float64Type;
use arrow::ipc::writer::{FileWriter, IpcWriteOptions};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::properties::WriterProperties;
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use serde_json::Value;

/// Enough rows that the first epoch takes several steps, and the sample is a small part.
pub const MANY: usize = 300_000;

pub struct Dice(Xoshiro256PlusPlus);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.0.next_u64() % bound as u64) as usize
    }

    pub fn uniform(&mut self) -> f64 {
        ((self.0.next_u64() >> 11) as f64 + 0.5) / 2f64.powi(53)
    }

    pub fn normals(&mut self, count: usize) -> Vec<f64> {
        let mut normal =
            || (-2.0 * self.uniform().ln()).sqrt() * (std::f64::consts::TAU * self.uniform()).cos();
        (0..count).map(|_| normal()).collect()
    }

    /// The arrivals, at rate 1, in a time of `mean`.
    pub fn poisson(&mut self, mean: f64) -> f64 {
        let (mut count, mut time) = (0.0, -self.uniform().ln());
        while time < mean {
            (count, time) = (count + 1.0, time - self.uniform().ln());
        }
        count
    }
}

pub fn each<T>(rows: usize, value: impl FnMut(usize) -> T) -> Vec<T> {
    (0..rows).map(value).collect()
}

pub fn floats(values: &[f64]) -> ArrayRef {
    Arc::new(Float64Array::from(values.to_vec()))
}

pub fn strings<T>(values: Vec<T>) -> ArrayRef
where
    StringArray: From<Vec<T>>,
{
    Arc::new(StringArray::from(values))
}

pub fn tags<T: AsRef<str>>(rows: Vec<Option<Vec<T>>>) -> ArrayRef {
    let mut lists = ListBuilder::new(StringBuilder::new());
    lists.extend(rows.into_iter().map(|row| row.map(|row| row.into_iter().map(Some))));
    Arc::new(lists.finish())
}

pub fn table<N: AsRef<str>>(columns: impl IntoIterator<Item = (N, ArrayRef)>) -> RecordBatch {
    let nullable = columns.into_iter().map(|(name, column)| (name, column, true));
    RecordBatch::try_from_iter_with_nullable(nullable).unwrap()
}

/// Columns x0, x1, … and y.
pub fn numeric_table(x: &[Vec<f64>], y: &[f64]) -> RecordBatch {
    let features = x.iter().enumerate().map(|(at, column)| (format!("x{at}"), floats(column)));
    table(features.chain([("y".to_owned(), floats(y))]))
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

/// A file of the outside test data.
pub fn outside(path: &str) -> PathBuf {
    Path::new(&std::env::var("STREAMFIT_TEST_DATA").expect("STREAMFIT_TEST_DATA is set")).join(path)
}

/// What `fixtures/generate.py` worked out.
pub fn expected() -> Value {
    serde_json::from_slice(&fs::read(fixture("expected.json")).unwrap()).unwrap()
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[track_caller]
pub fn assert_close(got: f64, expected: f64, relative: f64) {
    assert!((got - expected).abs() <= relative * expected.abs(), "{got} is not {expected}");
}

#[track_caller]
pub fn assert_all_close(got: &[f64], expected: &[f64]) {
    assert!(
        got.len() == expected.len() && got.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6),
        "{got:?} is not {expected:?}"
    );
}

pub struct Run {
    /// As a shell gives it: 128 more than the signal, if one ended the run.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// Waits for `done`, and takes it for a hang if that is not so within two minutes.
pub fn wait_until(mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < Duration::from_secs(120), "it hangs");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub struct Running {
    child: Child,
    stdout: File,
    stderr: File,
}

impl Running {
    pub fn signal(&self, signal: libc::c_int) {
        // SAFETY: the child has not been waited for, so its id is still its own.
        unsafe { libc::kill(self.child.id() as libc::pid_t, signal) };
    }

    /// Returns the run, and its peak resident memory in MiB as it was last seen.
    pub fn finish_watched(mut self) -> (Run, u64) {
        let (status, mut peak) = (format!("/proc/{}/status", self.child.id()), 0);
        wait_until(|| {
            let text = fs::read_to_string(&status).unwrap_or_default();
            let kibibytes = text
                .split_once("VmHWM:")
                .and_then(|it| it.1.split_whitespace().next()?.parse::<u64>().ok());
            peak = kibibytes.map_or(peak, |it| it >> 10);
            self.child.try_wait().unwrap().is_some()
        });
        (self.finish(), peak)
    }

    pub fn finish(mut self) -> Run {
        wait_until(|| self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap();
        let [stdout, stderr] = [&self.stdout, &self.stderr].map(|mut file| {
            file.rewind().unwrap();
            io::read_to_string(file).unwrap()
        });
        assert!(!stderr.contains("internal error") && !stderr.contains("panicked"), "{stderr}");
        let status = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap();
        Run { status, stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// For [`lake`]: each family and each penalty, with the solvers taking turns.
pub const OBJECTIVES: [&str; 12] = [
    "--solver newton --std-errors hc1",
    "--solver newton --formula I(y>2)~a+b*k --family binomial",
    "--solver newton --formula exp(y/4)~. --family gamma --std-errors hc1",
    "--solver newton --formula I(abs(y)*(y>1))~. --family tweedie --power 1.3 --l1 0.01",
    "--solver newton --formula abs(y)~a+k --family poisson --offset b --l2 0.1",
    "--solver newton --family huber --delta 1",
    "--formula I(y>2)~. --family binomial --l1 0.002 --l2 0.001",
    "--formula abs(y)~. --family poisson",
    "--formula exp(y/4)~. --family gamma --l2 0.01",
    "--family huber --delta 0.5 --l1 0.01",
    "--solver gd --epochs 4 --formula abs(y)~. --family tweedie --power 1.5 --l2 0.01",
    "--solver gd --epochs 2 --batch-size 64 --formula I(y>2)~. --family binomial --l1 0.01",
];

/// For [`lake`]: the losses whose sums can't be kept for later runs, and groups.
pub const MORE_OBJECTIVES: [&str; 8] = [
    "--formula I(y>2)~a+b+C(k,ref=largest,min_rows=20000) --family binomial --l1 auto",
    "--formula abs(y)~s(a)+s(b)+k --family quasipoisson",
    "--formula I(y>2)~. --family binomial --link probit --l2 0.001",
    "--solver newton --formula I(y^2)~. --family negative-binomial",
    "--family quantile --quantile 0.8",
    "--solver newton --target k --family multinomial --holdout 0.1",
    "--solver newton --by k --holdout 0.1",
    "--formula I(y>2)~a+b --family binomial --link cloglog --by k",
];

/// Four files in `lake`, with levels and missing values.
pub fn lake() -> Scratch {
    let scratch = Scratch::new();
    (1..5).for_each(|day| scratch.write(&format!("lake/{day}.parquet"), &day_of_data(day, 70_000)));
    scratch
}

/// For [`wide_lake`].
pub const WIDE: [&str; 10] = [
    "--target k --features a,id,text --text text --family multinomial --epochs 4",
    "--exclude text,tags --holdout 0.1",
    "--formula I(y>2)~a+k*late+b:id --max-levels 1000 --family binomial --l1 1e-6 --epochs 5",
    "--text text --epochs 4 --holdout 0.1 --patience 2",
    "--features e,k --solver newton",
    "--formula y~a+k+(b|id) --solver newton",
    "--features a,k,id,late --update earlier.json --discount 0.9",
    "--formula y~a+k|id+late --cluster id,late",
    "--formula abs(y)~a+b|id+late^k --family poisson --holdout 0.1",
    "--formula I(y>2)~a+k --family binomial --cluster id",
];

/// The rows of [`lake`], with an id, a column that passes `--max-levels` only in the last file, a
/// text, tags and an embedding. `earlier.json` is a model that has learnt another day.
pub fn wide_lake() -> Scratch {
    let scratch = Scratch::new();
    for day in 0..5 {
        let (rows, mut dice) = (70_000, Dice::new(day));
        let mut names = |bound: usize| each(rows, |_| format!("w{}", dice.below(bound)));
        let (id, late, words) = (names(9000), names(if day < 4 { 50 } else { 2000 }), names(500));
        let text = each(rows, |row| (row % 13 > 0).then(|| format!("{}, {}", words[row], id[row])));
        let lists = each(rows, |row| (row % 17 > 0).then(|| words[row - row % 3..row].to_vec()));
        let vectors = each(rows, |row| (row % 19 > 0).then(|| each(9, |_| Some(dice.uniform()))));
        let vectors = FixedSizeListArray::from_iter_primitive::<Float64Type, _, _>(vectors, 9);
        let narrow = day_of_data(day, rows);
        let narrow = ["a", "b", "k", "y"].map(|name| (name, narrow[name].clone()));
        let wide = [("id", strings(id)), ("late", strings(late)), ("text", strings(text))];
        let lists = [("tags", tags(lists)), ("e", Arc::new(vectors) as ArrayRef)];
        scratch.write(
            &if day == 0 { "earlier.parquet".to_owned() } else { format!("lake/{day}.parquet") },
            &table(narrow.into_iter().chain(wide).chain(lists)),
        );
    }
    let flags = "--target y --features a,k,id,late --model earlier.json --update earlier.json";
    scratch.run(&format!("train earlier.parquet {flags}")).exits(0);
    scratch
}

pub fn day_of_data(day: u64, rows: usize) -> RecordBatch {
    let mut dice = Dice::new(day);
    let (a, b, noise) = (dice.normals(rows), dice.normals(rows), dice.normals(rows));
    let level = each(rows, |_| dice.below(3 + day as usize));
    table([
        ("a", floats(&each(rows, |row| if row % 11 == 0 { f64::NAN } else { a[row] }))),
        ("b", floats(&b)),
        ("k", strings(each(rows, |row| (level[row] > 0).then(|| format!("k{}", level[row]))))),
        ("y", floats(&each(rows, |row| a[row] - b[row] + level[row] as f64 + noise[row]))),
    ])
}

pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With `table` as `data.parquet`.
    pub fn with(table: &RecordBatch) -> Self {
        let scratch = Self::new();
        scratch.write("data.parquet", table);
        scratch
    }

    pub fn with_file(path: PathBuf) -> Self {
        let scratch = Self::new();
        fs::copy(&path, scratch.path(path.file_name().unwrap().to_str().unwrap())).unwrap();
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn create(&self, name: &str) -> File {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        File::create(self.path(name)).unwrap()
    }

    pub fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        self.create(name).write_all(bytes.as_ref()).unwrap();
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// As Arrow if the name says so, and otherwise as Parquet.
    pub fn write(&self, name: &str, table: &RecordBatch) {
        match name.ends_with(".arrow") {
            true => self.write_arrow(name, table, IpcWriteOptions::default()),
            false => self.write_parquet(name, table, WriterProperties::default()),
        }
    }

    pub fn write_parquet(&self, name: &str, table: &RecordBatch, properties: WriterProperties) {
        let writer = ArrowWriter::try_new(self.create(name), table.schema(), Some(properties));
        let mut writer = writer.unwrap();
        writer.write(table).unwrap();
        writer.close().unwrap();
    }

    pub fn write_arrow(&self, name: &str, table: &RecordBatch, options: IpcWriteOptions) {
        let writer = FileWriter::try_new_with_options(self.create(name), &table.schema(), options);
        let mut writer = writer.unwrap();
        writer.write(table).unwrap();
        writer.finish().unwrap();
    }

    pub fn read_parquet(&self, name: &str) -> RecordBatch {
        let file = File::open(self.path(name)).unwrap();
        let builder = ParquetRecordBatchReaderBuilder::try_new(file).unwrap();
        let schema = builder.schema().clone();
        let batches: Vec<_> = builder.build().unwrap().map(Result::unwrap).collect();
        concat_batches(&schema, &batches).unwrap()
    }

    /// Starts the command, by way of the program `wrapper` if any. `line` is split at its spaces,
    /// but for those between « and ».
    pub fn start_under(&self, wrapper: &[&str], line: &str) -> Running {
        let words = wrapper.iter().copied().chain([env!("CARGO_BIN_EXE_streamfit")]);
        let parts = line.split(['«', '»']).enumerate();
        let parts =
            parts.flat_map(
                |(at, it)| if at % 2 == 1 { vec![it] } else { it.split_whitespace().collect() },
            );
        let words: Vec<&str> = words.chain(parts).collect();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).env_remove("RUST_BACKTRACE").current_dir(self.0.path());
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
            command.env_remove(name);
        }
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        command.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        Running { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn start(&self, line: &str) -> Running {
        self.start_under(&[], line)
    }

    pub fn run(&self, line: &str) -> Run {
        self.start(line).finish()
    }

    /// The names in the folder, sorted.
    pub fn listing(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap().map(|entry| entry.unwrap().file_name());
        let mut names: Vec<String> = entries.map(|name| name.into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn train(&self, arguments: &str) -> Run {
        self.start_training(arguments).finish()
    }

    /// Trains `model.json` to predict y, unless `arguments` name another target.
    pub fn start_training(&self, arguments: &str) -> Running {
        let is_named = arguments.contains("--target") || arguments.contains("--formula");
        let target = if is_named { "" } else { "--target y" };
        self.start(&format!("train {arguments} {target} --model model.json --json"))
    }

    pub fn summary(&self) -> Value {
        self.run("summary model.json --json").exits(0).json()
    }

    pub fn coefficients(&self) -> Vec<Value> {
        self.summary()["coefficients"].as_array().unwrap().clone()
    }

    pub fn names(&self) -> Vec<String> {
        self.coefficients().iter().map(|it| it["name"].as_str().unwrap().to_owned()).collect()
    }

    pub fn estimates(&self) -> Vec<f64> {
        self.coefficients().iter().map(|it| number(&it["estimate"])).collect()
    }

    /// Asserts that the model has these coefficients, and no others, in any order.
    #[track_caller]
    pub fn assert_estimates(&self, expected: &Value, relative: f64) {
        let coefficients = self.coefficients();
        assert_eq!(coefficients.len(), expected.as_object().unwrap().len(), "{:?}", self.names());
        for it in coefficients {
            assert_close(
                number(&it["estimate"]),
                number(&expected[it["name"].as_str().unwrap()]),
                relative,
            );
        }
    }

    pub fn named_estimates(&self) -> Value {
        self.coefficients()
            .iter()
            .map(|it| (it["name"].as_str().unwrap(), it["estimate"].clone()))
            .collect()
    }

    pub fn aliased(&self) -> Vec<String> {
        let aliased = self.coefficients().into_iter().filter(|it| it["aliased"] == true);
        let zero = aliased.inspect(|it| assert_eq!(it["estimate"], 0.0));
        zero.map(|it| it["name"].as_str().unwrap().to_owned()).collect()
    }

    pub fn evaluate(&self, input: &str) -> Value {
        self.run(&format!("evaluate {input} --model model.json --json")).exits(0).json()
    }

    pub fn loss(&self, input: &str) -> f64 {
        number(&self.evaluate(input)["loss"])
    }

    /// NaN stands for null.
    pub fn predictions(&self, input: &str) -> Vec<f64> {
        self.run(&format!("predict {input} --model model.json --output out.parquet")).exits(0);
        let table = self.read_parquet("out.parquet");
        let column = table["prediction"].as_primitive::<Float64Type>();
        column.iter().map(|value| value.unwrap_or(f64::NAN)).collect()
    }
}

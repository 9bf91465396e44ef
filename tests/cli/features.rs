//! What each type of column becomes.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Date32Array, DictionaryArray, Float64Array, Int8Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use crate::least_squares::{self, with_intercept};
use crate::support::*;

fn indicator<T: PartialEq>(column: &[T], value: T) -> Vec<f64> {
    column.iter().map(|it| f64::from(*it == value)).collect()
}

fn dictionary(levels: &[&str], values: &[&str]) -> ArrayRef {
    let key = |value| levels.iter().position(|level| level == value).unwrap() as i8;
    let keys = Int8Array::from_iter_values(values.iter().map(key));
    Arc::new(DictionaryArray::new(keys, strings(levels.to_vec())))
}

#[test]
fn levels_are_matched_by_value_across_dictionaries_and_strings() {
    for (rows, extension) in [(100, "parquet"), (100, "arrow"), (MANY / 3, "parquet")] {
        let mut dice = Dice::new(1);
        let choices = [&["b", "c"][..], &["b", "c", "d"], &["a", "b", "e"]];
        let level =
            each(3 * rows, |row| choices[row / rows][dice.below(choices[row / rows].len())]);
        let noise = dice.normals(3 * rows);
        let y = each(3 * rows, |row| f64::from(level[row].as_bytes()[0]) + noise[row]);
        let scratch = Scratch::new();
        for (file, part) in level.chunks(rows).enumerate() {
            let column = match file {
                0 => dictionary(&["b", "c", "never used"], part),
                1 => dictionary(&["c", "d", "b"], part),
                _ => strings(part.to_vec()),
            };
            let part = table([("k", column), ("y", floats(&y[file * rows..][..rows]))]);
            scratch.write(&format!("lake/{file}.{extension}"), &part);
        }
        scratch.train("lake --no-shuffle").exits(0);
        assert_eq!(scratch.names(), ["(intercept)", "k[b]", "k[c]", "k[d]", "k[e]"]);
        let x = ["b", "c", "d", "e"].map(|value| indicator(&level, value));
        with_intercept(&x, &y).assert_matches(&scratch.estimates());
    }
}

#[test]
fn every_type_of_number_and_string_gives_the_same_fit() {
    use DataType::*;
    let mut dice = Dice::new(2);
    let x = each(200, |_| dice.below(100) as f64);
    let flag = each(200, |_| dice.below(2) == 0);
    let level = each(200, |_| ["long enough to be kept out of line", "short"][dice.below(2)]);
    let y = dice.normals(200);
    let exact =
        with_intercept(&[x.clone(), indicator(&flag, true), indicator(&level, "short")], &y);
    let numbers = [Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float32];
    for (number, text) in numbers.iter().zip([Utf8, LargeUtf8, Utf8View].iter().cycle()) {
        let data = table([
            ("x", cast(&floats(&x), number).unwrap()),
            ("flag", Arc::new(BooleanArray::from(flag.clone()))),
            ("k", cast(&strings(level.clone()), text).unwrap()),
            ("y", floats(&y)),
        ]);
        for name in ["data.parquet", "data.arrow"] {
            let scratch = Scratch::new();
            scratch.write(name, &data);
            scratch.train(name).exits(0);
            assert_eq!(scratch.names(), ["(intercept)", "x", "flag", "k[short]"]);
            exact.assert_matches(&scratch.estimates());
        }
    }
}

#[test]
fn categorical_numbers_are_ordered_by_value() {
    let k = floats(&each(40, |row| [10.0, 9.0, -1.0, 100.0][row % 4]));
    for data_type in
        [DataType::Int32, DataType::Float16, DataType::Float64, DataType::Decimal128(9, 2)]
    {
        let k = cast(&k, &data_type).unwrap();
        let scratch = Scratch::with(&table([("k", k), ("y", floats(&Dice::new(3).normals(40)))]));
        scratch.train("data.parquet --categorical k").exits(0);
        assert_eq!(scratch.names(), ["(intercept)", "k[9]", "k[10]", "k[100]"]);
    }
}

#[test]
fn features_and_exclude_choose_columns_and_other_types_are_left_out() {
    let mut dice = Dice::new(4);
    let day = Arc::new(Date32Array::from_iter_values(0..50));
    let numbers = ["a", "b", "c", "y"].map(|name| (name, floats(&dice.normals(50))));
    let scratch = Scratch::with(&table(numbers.into_iter().chain([("day", day as ArrayRef)])));
    scratch.train("data.parquet --exclude b").exits(0).says("leaving out column \"day\"");
    assert_eq!(scratch.names(), ["(intercept)", "a", "c"]);
    scratch.train("data.parquet --features c,b").exits(0).says("adds features: \"b\"");
    assert_eq!(scratch.names(), ["(intercept)", "c", "b"]);
    scratch.train("data.parquet --features a,day").exits(1).says("\"day\" holds dates");
}

#[test]
fn without_an_intercept_the_first_categorical_column_keeps_every_level() {
    let mut dice = Dice::new(5);
    let (x, y) = (dice.normals(90), each(90, |row| (row % 7) as f64));
    let (k, j) = (each(90, |row| ["p", "q"][row % 2]), each(90, |row| ["r", "s"][row % 3 / 2]));
    let columns = [
        ("x", floats(&x)),
        ("k", strings(k.clone())),
        ("j", strings(j.clone())),
        ("y", floats(&y)),
    ];
    let scratch = Scratch::with(&table(columns));
    scratch.train("data.parquet --no-intercept --features x").exits(0);
    least_squares::fit(std::slice::from_ref(&x), &y).assert_matches(&scratch.estimates());

    let design = [x, indicator(&k, "p"), indicator(&k, "q"), indicator(&j, "s")];
    for solver in ["sgd", "gd"] {
        scratch.train(&format!("data.parquet --no-intercept --solver {solver}")).exits(0);
        assert_eq!(scratch.names(), ["x", "k[p]", "k[q]", "j[s]"]);
        least_squares::fit(&design, &y).assert_matches(&scratch.estimates());
    }
}

/// Row 3 of every 10 has a null x, row 4 a NaN x, row 5 a null k, and row 9 no target.
fn gappy() -> (Scratch, Vec<f64>, Vec<Option<&'static str>>, Vec<f64>) {
    let mut dice = Dice::new(6);
    let (x, y) = (dice.normals(200), dice.normals(200));
    let x = each(200, |row| if matches!(row % 10, 3 | 4) { f64::NAN } else { 40.0 + x[row] });
    let k = each(200, |row| (row % 10 != 5).then(|| ["a", "b"][dice.below(2)]));
    let nulls = |values: &[f64], at: usize| -> ArrayRef {
        Arc::new(Float64Array::from(each(200, |row| (row % 10 != at).then_some(values[row]))))
    };
    let data = table([("x", nulls(&x, 3)), ("k", strings(k.clone())), ("y", nulls(&y, 9))]);
    (Scratch::with(&data), x, k, y)
}

fn rows_where(column: &[f64], keep: impl Fn(usize) -> bool) -> Vec<f64> {
    (0..column.len()).filter(|&row| keep(row % 10)).map(|row| column[row]).collect()
}

#[test]
fn a_missing_value_contributes_zero_and_a_coefficient_of_its_own() {
    let (scratch, x, k, y) = gappy();
    let report =
        scratch.train("data.parquet").exits(0).says("skipped 20 rows with no target").json();
    assert_eq!(report["rows_skipped"], serde_json::json!({"missing_target": 20}));
    assert_eq!((&report["rows_read"], &report["rows_used"]), (&200.into(), &180.into()));
    assert_eq!(scratch.names(), ["(intercept)", "x", "x[missing]", "k[b]", "k[missing]"]);
    let filled = each(200, |row| if x[row].is_nan() { 0.0 } else { x[row] });
    let design =
        [filled.clone(), indicator(&filled, 0.0), indicator(&k, Some("b")), indicator(&k, None)];
    let kept = |column: &[f64]| rows_where(column, |row| row != 9);
    with_intercept(&design.map(|it| kept(&it)), &kept(&y)).assert_matches(&scratch.estimates());
}

#[test]
fn missing_drop_skips_rows_and_predicts_null_for_them() {
    let (scratch, x, k, y) = gappy();
    let report = scratch.train("data.parquet --missing drop").exits(0).json();
    assert_eq!(
        report["rows_skipped"],
        serde_json::json!({"missing_feature": 60, "missing_target": 20})
    );
    let kept = |column: &[f64]| rows_where(column, |row| !matches!(row, 3..=5 | 9));
    let design = [kept(&x), kept(&indicator(&k, Some("b")))];
    with_intercept(&design, &kept(&y)).assert_matches(&scratch.estimates());
    let nulls: Vec<bool> =
        scratch.predictions("data.parquet").iter().map(|it| it.is_nan()).collect();
    assert_eq!(nulls, each(200, |row| matches!(row % 10, 3..=5)));
}

#[test]
fn missing_error_names_the_first_gap() {
    let run = gappy().0.train("data.parquet --missing error");
    run.exits(1).says("data.parquet: row 4: column \"x\" is null or NaN");
}

#[test]
fn columns_missing_together_share_one_indicator() {
    let mut dice = Dice::new(7);
    let (a, b, y) = (dice.normals(MANY), dice.normals(MANY), dice.normals(MANY));
    // Neither has a value until long after the sample, so their centres are found late.
    let gap = |row: usize| row < MANY / 2 || row.is_multiple_of(7);
    let shifted =
        |x: &[f64], by: f64| each(MANY, |row| if gap(row) { f64::NAN } else { by + x[row] });
    let scratch = Scratch::with(&numeric_table(&[shifted(&a, 5.0), shifted(&b, 1e9)], &y));
    scratch.train("data.parquet --no-shuffle").exits(0);
    assert_eq!(scratch.aliased(), ["x1[missing]"]);
    let filled = |x: &[f64]| each(MANY, |row| if gap(row) { 0.0 } else { x[row] });
    let exact =
        with_intercept(&[filled(&a), filled(&b), each(MANY, |row| f64::from(gap(row)))], &y);
    assert_close(scratch.loss("data.parquet"), exact.mse, 1e-8);
}

//! List columns of numbers, such as embeddings.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};

use crate::support::*;

fn lists(rows: Vec<Option<Vec<f64>>>) -> ArrayRef {
    let rows = rows.into_iter().map(|row| row.map(|row| row.into_iter().map(Some)));
    Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(rows))
}

#[test]
fn a_list_gives_the_fit_of_its_items_as_columns_in_every_type_and_solver() {
    let (rows, width, mut dice) = (9000, 11, Dice::new(1));
    let x = each(width, |at| each(rows, |_| (100.0 * at as f32 + dice.uniform() as f32).into()));
    let y = each(rows, |row| x[3][row] - x[10][row] + 705.0 + dice.uniform());
    let spread = Scratch::with(&numeric_table(&x, &y));
    let list = lists(each(rows, |row| Some(each(width, |at| x[at][row]))));
    let types = [
        ("data.parquet", DataType::new_list(DataType::Float64, true)),
        ("data.arrow", DataType::new_large_list(DataType::Float32, true)),
        ("data.parquet", DataType::new_fixed_size_list(DataType::Float32, width as i32, true)),
    ];
    for (file, data_type) in types {
        let scratch = Scratch::new();
        scratch.write(file, &table([("e", cast(&list, &data_type).unwrap()), ("y", floats(&y))]));
        for flags in [
            "",
            "--solver newton --family gamma",
            "--l1 0.01",
            "--solver gd --batch-size 9 --epochs 2",
        ] {
            scratch.train(&format!("{file} {flags}")).exits(0);
            spread.train(&format!("data.parquet {flags}")).exits(0);
            assert_eq!(scratch.names()[1..], each(width, |at| format!("e[{at}]")));
            for (got, exact) in scratch.estimates().into_iter().zip(spread.estimates()) {
                assert_close(got, exact, 1e-7);
            }
        }
    }
}

#[test]
fn a_list_that_is_null_or_holds_a_nan_is_missing_as_a_whole() {
    let mut dice = Dice::new(2);
    let rows = each(600, |row| match row % 20 {
        0 => None,
        1 => Some(vec![f64::NAN, 1.0]),
        _ => Some(vec![5.0 + dice.uniform(), 9.0 + dice.uniform()]),
    });
    let y = each(600, |row| {
        rows[row].as_ref().filter(|_| row % 20 > 1).map_or(4.0, |e| 1.0 + e[0] - 2.0 * e[1])
    });
    let all = table([("e", lists(rows)), ("y", floats(&y))]);
    let scratch = Scratch::with(&all);
    for flags in ["", "--l2 1e-12", "--holdout 0.2 --solver newton"] {
        scratch.train(&format!("data.parquet {flags}")).exits(0);
        assert_eq!(scratch.names(), ["(intercept)", "e[0]", "e[1]", "e[missing]"]);
        for (got, exact) in scratch.estimates().into_iter().zip([1.0, 1.0, -2.0, 3.0]) {
            assert_close(got, exact, 1e-6);
        }
        assert_close(scratch.predictions("data.parquet")[1], 4.0, 1e-6);
    }
    scratch.train("data.parquet --missing error").exits(1).says("row 1: column \"e\" is null");
    scratch.write("whole.parquet", &all.slice(2, 18));
    scratch.train("whole.parquet").exits(0);
    assert_close(scratch.predictions("data.parquet")[0], y[2..20].iter().sum::<f64>() / 18.0, 1e-9);
}

#[test]
fn a_list_of_the_wrong_length_or_with_an_infinity_names_its_row() {
    for (bad, problem) in [
        (vec![1.0, 2.0], "has 2 values, but its lists must all have 3"),
        (vec![], "has 0 values"),
        (vec![1.0, 2.0, f64::INFINITY], "is infinite"),
    ] {
        let rows = each(20_000, |row| {
            (row > 300).then(|| if row == 12_344 { bad.clone() } else { vec![0.5; 3] })
        });
        let scratch = Scratch::with(&table([("e", lists(rows)), ("y", floats(&[1.0; 20_000]))]));
        scratch
            .train("data.parquet")
            .exits(1)
            .says(&format!("data.parquet: row 12,345: column \"e\" {problem}"));
    }
}

#[test]
fn a_list_of_ids_is_a_set_of_tags_if_it_is_called_categorical() {
    let rows = each(2000, |row| Some(each(row % 3, |at| (10 * at + row % 7) as f64)));
    let y = each(2000, |row| rows[row].iter().flatten().map(|id| id * id).sum());
    let scratch = Scratch::with(&table([("ids", lists(rows)), ("y", floats(&y))]));
    scratch.train("data.parquet").exits(1).says("--categorical");
    scratch.train("data.parquet --categorical ids").exits(0);
    assert!(number(&scratch.evaluate("data.parquet")["r2"]) > 0.9999);
}

/// Items that mostly follow five factors, and a target that is linear in them.
fn embeddings(rows: usize, width: usize) -> (Scratch, Vec<Vec<f64>>, Vec<f64>) {
    let mut dice = Dice::new(3);
    let (loadings, slopes) = (each(width, |_| dice.normals(5)), dice.normals(width));
    let x = each(rows, |_| {
        let factors = dice.normals(5);
        each(width, |at| dice.uniform() + dot(&factors, &loadings[at]))
    });
    let noise = dice.normals(rows);
    let y = each(rows, |row| noise[row] + dot(&x[row], &slopes));
    let (scratch, e) = (Scratch::new(), lists(x.iter().cloned().map(Some).collect()));
    scratch.write("data.arrow", &table([("e", e), ("y", floats(&y))]));
    (scratch, x, y)
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[test]
fn correlated_embeddings_reach_a_zero_gradient_on_either_side_of_the_full_preconditioner() {
    for (rows, width, l2) in [(40_000, 300, 0.0), (2500, 4400, 1.0)] {
        let (scratch, x, y) = embeddings(rows, width);
        scratch.train(&format!("data.arrow --l2 {l2} --no-standardize --tolerance 0.001")).exits(0);
        let coef = scratch.estimates();
        let errors = each(rows, |row| coef[0] + dot(&x[row], &coef[1..]) - y[row]);
        for at in 0..width {
            let gradient = (0..rows).map(|row| errors[row] * x[row][at]).sum::<f64>() / rows as f64;
            assert!(
                (gradient + l2 * coef[1 + at]).abs() < 1e-4,
                "{width} wide: {gradient} at {at}"
            );
        }
    }
}

#[test]
fn a_lasso_on_more_columns_than_a_full_hessian_takes_meets_its_conditions() {
    let (rows, width, l1) = (1000, 6100, 10.0);
    let (scratch, x, y) = embeddings(rows, width);
    scratch.train(&format!("data.arrow --l1 {l1} --no-standardize")).exits(0);
    let coef = scratch.estimates();
    let errors = each(rows, |row| coef[0] + dot(&x[row], &coef[1..]) - y[row]);
    assert!(coef[1..].iter().any(|&it| it != 0.0));
    for (at, &slope) in coef[1..].iter().enumerate() {
        let gradient = (0..rows).map(|row| errors[row] * x[row][at]).sum::<f64>() / rows as f64;
        let excess =
            if slope == 0.0 { gradient.abs() - l1 } else { (gradient + l1.copysign(slope)).abs() };
        assert!(excess < 1e-3, "{gradient} at {at}");
    }
}

#[test]
fn a_weak_lasso_on_far_more_columns_than_rows_meets_its_conditions_in_few_epochs() {
    let (rows, width, l1, mut dice) = (300, 6100, 0.002, Dice::new(4));
    // Neighbouring items are correlated, and some rows lack them all.
    let x = each(rows, |row| {
        let steps = dice.normals(width).into_iter();
        let items = steps.scan(0.0, |it, step| Some(std::mem::replace(it, 0.9 * *it + step) + 2.0));
        (row % 10 > 0).then(|| Vec::from_iter(items))
    });
    let item = |row: usize, at: usize| x[row].as_ref().map_or(0.0, |it| it[at]);
    let kind = each(rows, |row| ["a", "b", "c"][row % 3]);
    let y = each(rows, |row| dice.poisson((0.2 * item(row, 6000) + 0.3 * (row % 3) as f64).exp()));
    let scratch = Scratch::new();
    scratch.write(
        "data.arrow",
        &table([("e", lists(x.clone())), ("kind", strings(kind)), ("y", floats(&y))]),
    );
    for family in ["gaussian", "poisson"] {
        let flags = format!("data.arrow --family {family} --l1 {l1} --no-standardize");
        assert!(number(&scratch.train(&flags).exits(0).json()["epochs"]) <= 30.0, "{family}");
        let (coef, means) = (scratch.named_estimates(), scratch.predictions("data.arrow"));
        let is_met = |name: &str, value: &dyn Fn(usize) -> f64| {
            let gradient =
                (0..rows).map(|row| (means[row] - y[row]) * value(row)).sum::<f64>() / rows as f64;
            match number(&coef[name]) {
                0.0 => gradient.abs() < 1.01 * l1,
                slope => (gradient + l1.copysign(slope)).abs() < 0.01 * l1,
            }
        };
        assert!((0..width).all(|at| is_met(&format!("e[{at}]"), &|row| item(row, at))), "{family}");
        assert!(is_met("e[missing]", &|row| f64::from(x[row].is_none())), "{family}");
        assert!(is_met("kind[c]", &|row| f64::from(row % 3 == 2)), "{family}");
    }
}

#[test]
fn a_wide_lasso_uses_a_total_of_earlier_columns_among_thousands_with_gaps() {
    // The first has too many rows for a working set at once, and the second twice as many terms as columns.
    for (rows, has_gaps) in [(4200, false), (120, true)] {
        let mut dice = Dice::new(5);
        let mut x = each(6010, |_| dice.normals(rows));
        x[2] = each(rows, |row| x[0][row] + x[1][row]);
        let y = each(rows, |row| 3.0 * x[2][row] + 0.1 * dice.uniform());
        x.iter_mut().skip(3).filter(|_| has_gaps).for_each(|it| it[dice.below(rows)] = f64::NAN);
        let scratch = Scratch::new();
        scratch.write("data.arrow", &numeric_table(&x, &y));
        scratch.train("data.arrow --l1 0.1").exits(0);
        // The total costs less than its parts, and its deviation is about the root of 2.
        assert_close(number(&scratch.named_estimates()["x2"]), 3.0 - 0.1 / 2f64.sqrt(), 0.01);
    }
}

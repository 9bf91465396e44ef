//! The default solver reaches the optimum on awkward numbers and in any row order.

use arrow::array::UInt32Array;
use arrow::compute::take_record_batch;

use crate::least_squares::with_intercept;
use crate::support::*;

/// Past this many columns the Gram matrix of a large step is estimated, not exact.
const WIDE: usize = 64;

/// Columns with this correlation between each pair, and a noisy target.
fn correlated(rows: usize, width: usize, correlation: f64) -> (Vec<Vec<f64>>, Vec<f64>) {
    let mut dice = Dice::new(1);
    let shared = dice.normals(rows);
    let x = each(width, |_| {
        let own = dice.normals(rows);
        each(rows, |row| correlation.sqrt() * shared[row] + (1.0 - correlation).sqrt() * own[row])
    });
    let (slopes, noise) = (dice.normals(width), dice.normals(rows));
    let y =
        each(rows, |row| 3.0 + noise[row] + (0..width).map(|j| slopes[j] * x[j][row]).sum::<f64>());
    (x, y)
}

#[test]
fn house_prices_match_statsmodels() {
    let scratch = Scratch::with_file(fixture("houses.parquet"));
    let report = scratch.train("houses.parquet --target price").exits(0).json();
    let exact = &expected()["houses"];
    assert_eq!(report["converged"], true);
    assert_close(number(&report["train_loss"]), number(&exact["mse"]), 1e-9);
    assert_eq!(scratch.names().len(), exact["estimates"].as_object().unwrap().len());
    for (name, estimate) in scratch.names().iter().zip(scratch.estimates()) {
        assert_close(estimate, number(&exact["estimates"][name]), 1e-9);
    }
}

#[test]
fn the_flights_sample_reaches_the_least_squared_error() {
    let scratch = Scratch::with_file(fixture("flights.parquet"));
    scratch.train("flights.parquet --target arr_delay --exclude tailnum").exits(0);
    let least = number(&expected()["least_mse"]["flights_sample"]);
    assert_close(scratch.loss("flights.parquet"), least, 1e-9);
}

#[test]
fn features_correlated_at_0_99_reach_least_squares() {
    for (rows, width) in [(500, 16), (MANY, 16), (MANY, WIDE)] {
        let (x, y) = correlated(rows, width, 0.99);
        let scratch = Scratch::with(&numeric_table(&x, &y));
        let report = scratch.train("data.parquet").exits(0).json();
        assert!(number(&report["epochs"]) <= 3.0, "{report}");
        with_intercept(&x, &y).assert_matches(&scratch.estimates());
    }
}

#[test]
fn huge_offsets_and_tiny_scales_are_used_and_a_constant_is_reported() {
    for rows in [500, MANY] {
        let (x, y) = correlated(rows, 2, 0.5);
        let raw = [
            each(rows, |row| 1e9 + x[0][row]),
            each(rows, |row| 1e-13 * x[1][row]),
            vec![0.1; rows],
        ];
        let scratch = Scratch::with(&numeric_table(&raw, &y));
        scratch.train("data.parquet").exits(0).says("constant, so aliased and set to 0: \"x2\"");
        assert_eq!(scratch.aliased(), ["x2"]);

        let exact = with_intercept(&[each(rows, |row| raw[0][row] - 1e9), x[1].clone()], &y);
        let got = scratch.estimates();
        exact.assert_matches(&[got[0] + 1e9 * got[1], got[1], got[2] * 1e-13]);
        assert_close(scratch.loss("data.parquet"), exact.mse, 1e-6);
    }
}

#[test]
fn one_enormous_value_leaves_the_other_coefficients_right() {
    for (rows, width) in [(500, 3), (MANY, 3), (MANY, WIDE)] {
        for row in [0, rows - 1] {
            let (mut x, y) = correlated(rows, width, 0.3);
            x.push(Dice::new(2).normals(rows));
            x[width][row] = 2e19;
            let scratch = Scratch::new();
            scratch.write("data.arrow", &numeric_table(&x, &y));
            scratch.train("data.arrow").exits(0);
            with_intercept(&x, &y).assert_matches(&scratch.estimates());
        }
    }
}

#[test]
fn a_column_that_varies_only_in_the_last_row_is_not_aliased() {
    let (mut x, y) = correlated(MANY, WIDE, 0.3);
    x.push(each(MANY, |row| f64::from(row == MANY - 1)));
    x.push(each(MANY, |row| x[0][row] + f64::from(row == MANY - 2)));
    let scratch = Scratch::new();
    scratch.write("data.arrow", &numeric_table(&x, &y));
    scratch.train("data.arrow --no-shuffle").exits(0);
    with_intercept(&x, &y).assert_matches(&scratch.estimates());
}

#[test]
fn the_later_of_collinear_columns_is_aliased() {
    for (rows, width) in [(500, 2), (MANY, WIDE)] {
        let (x, y) = correlated(rows, width, 0.3);
        let tripled = each(rows, |row| 3.0 * x[0][row]);
        let scratch = Scratch::new();
        scratch.write("data.arrow", &numeric_table(&[&x[..], &[tripled]].concat(), &y));
        let name = format!("x{width}");
        scratch.train("data.arrow").exits(0).says(&format!("aliased and set to 0: \"{name}\""));
        assert_eq!(scratch.aliased(), [name]);
        with_intercept(&x, &y).assert_matches(&scratch.estimates()[..=width]);
    }
}

#[test]
fn more_columns_than_rows_fit_exactly() {
    for rows in [1, 5] {
        let (x, y) = correlated(rows, 12, 0.3);
        let scratch = Scratch::with(&numeric_table(&x, &y));
        assert_eq!(scratch.train("data.parquet").exits(0).json()["converged"], true);
        assert_eq!(scratch.aliased(), each(13 - rows, |at| format!("x{}", rows - 1 + at)));
        for (got, y) in scratch.predictions("data.parquet").into_iter().zip(y) {
            assert_close(got, y, 1e-9);
        }
    }
}

#[test]
fn one_file_and_37_uneven_files_give_the_same_optimum() {
    let (x, y) = correlated(MANY, 4, 0.9);
    let whole = numeric_table(&x, &y);
    let scratch = Scratch::with(&whole);
    let cuts = each(38, |file| MANY * file.pow(3) / 37usize.pow(3));
    for (file, cut) in cuts.windows(2).enumerate() {
        scratch.write(&format!("parts/{file}.parquet"), &whole.slice(cut[0], cut[1] - cut[0]));
    }
    for input in ["data.parquet", "parts"] {
        assert_eq!(scratch.train(input).exits(0).json()["rows_used"], MANY);
        with_intercept(&x, &y).assert_matches(&scratch.estimates());
    }
}

#[test]
fn rows_sorted_by_target_give_the_optimum_of_the_shuffled_rows() {
    for (rows, width) in [(500, 4), (MANY, 4), (MANY, WIDE)] {
        let (x, y) = correlated(rows, width, 0.5);
        let mut order = each(rows, |row| row as u32);
        order.sort_by(|&a, &b| y[a as usize].total_cmp(&y[b as usize]));
        let sorted = take_record_batch(&numeric_table(&x, &y), &UInt32Array::from(order)).unwrap();
        let scratch = Scratch::with(&sorted);
        scratch.write("halves/low.parquet", &sorted.slice(0, rows / 2));
        scratch.write("halves/high.parquet", &sorted.slice(rows / 2, rows / 2));
        let exact = with_intercept(&x, &y);
        for input in ["data.parquet", "halves", "data.parquet --no-shuffle"] {
            assert!(number(&scratch.train(input).exits(0).json()["epochs"]) <= 8.0);
            exact.assert_matches(&scratch.estimates());
        }
    }
}

#[test]
fn thousands_of_levels_reach_the_optimum_without_a_full_gram_matrix() {
    // In a balanced two-way layout, each fitted value is row mean + column mean − grand mean.
    let (across, down) = (2_500, 40);
    let rows = across * down;
    let mut dice = Dice::new(3);
    let (a, b, noise) = (dice.normals(across), dice.normals(down), dice.normals(rows));
    let y = each(rows, |row| 50.0 + a[row / down] + b[row % down] + noise[row]);
    let scratch = Scratch::with(&table([
        ("a", strings(each(rows, |row| format!("a{}", row / down)))),
        ("b", strings(each(rows, |row| format!("b{}", row % down)))),
        ("y", floats(&y)),
    ]));
    scratch.train("data.parquet --max-levels 3000").exits(0);

    let by_a = each(across, |at| y[at * down..][..down].iter().sum::<f64>() / down as f64);
    let by_b = each(down, |at| y[at..].iter().step_by(down).sum::<f64>() / across as f64);
    let grand = y.iter().sum::<f64>() / rows as f64;
    for (row, got) in scratch.predictions("data.parquet").into_iter().enumerate() {
        assert_close(got, by_a[row / down] + by_b[row % down] - grand, 1e-4);
    }
}

#[test]
fn a_column_that_thousands_of_levels_nearly_explain_is_still_fitted() {
    // Within each level x varies by a ten-thousandth of u, and y by a tenth of u, so the slope is 1,000.
    let (levels, rows) = (2_500, 50_000);
    let mut dice = Dice::new(4);
    let (effect, u, noise) = (dice.normals(levels), dice.normals(rows), dice.normals(rows));
    let scratch = Scratch::with(&table([
        ("a", strings(each(rows, |row| format!("a{}", row % levels)))),
        ("b", strings(each(rows, |_| format!("b{}", dice.below(300))))),
        ("x", floats(&each(rows, |row| effect[row % levels] + 1e-4 * u[row]))),
        ("y", floats(&each(rows, |row| 0.1 * u[row] + noise[row]))),
    ]));
    scratch.train("data.parquet --max-levels 3000").exits(0);
    // Its standard error is 1e4 / √rows, or 45.
    assert_close(*scratch.estimates().last().unwrap(), 1000.0, 0.15);
}

#[test]
fn one_epoch_allows_for_the_few_rows_that_part_two_columns() {
    let (mut x, y) = correlated(MANY, WIDE, 0.0);
    let noise = Dice::new(5).normals(MANY);
    x.push(each(MANY, |row| {
        x[0][row] + if row % 70_000 == 69_999 { 2.0 } else { 1e-3 * noise[row] }
    }));
    let scratch = Scratch::new();
    scratch.write("data.arrow", &numeric_table(&x, &y));
    scratch.train("data.arrow --epochs 1 --no-shuffle").exits(0);
    assert_close(scratch.loss("data.arrow"), with_intercept(&x, &y).mse, 1e-5);
}

#[test]
fn a_lasso_on_nearly_equal_columns_is_within_the_tolerance() {
    let (rows, gap, l1, mut dice) = (300_000, 3e-7, 1e-9, Dice::new(5));
    let (a, z, noise) = (dice.normals(rows), dice.normals(rows), dice.normals(rows));
    let b = each(rows, |row| a[row] + gap * z[row]);
    let y = each(rows, |row| noise[row] + z[row] * if 2 * row > rows { 1.2 } else { 1.0 });
    let scratch = Scratch::with(&numeric_table(&[a.clone(), b], &y));
    scratch.train(&format!("data.parquet --l1 {l1} --no-standardize --no-shuffle")).exits(0);
    // The two slopes have opposite signs, so the penalty is linear in the slope of z.
    let exact = crate::least_squares::with_intercept(&[a, z], &y);
    let (slope, error) = (exact.estimates[2], exact.std_errors[2]);
    let expected = slope - rows as f64 * 2.0 * l1 / gap * error * error / exact.mse;
    let distance = (scratch.estimates()[2] * gap - expected).abs() / error;
    assert!(distance < 0.05, "{distance}");
}

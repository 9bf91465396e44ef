//! Far values, near collinearity and separation fool no test of convergence.

use arrow::array::RecordBatch;

use crate::support::*;

/// The inputs and solvers that must all give the same fit, of the files that [`inputs`] writes.
const WAYS: [&str; 3] =
    ["data.parquet --solver sgd", "data.parquet --solver newton", "ids.parquet"];

/// Writes the rows, and again with a tag that they all have. The intercept leaves that tag nothing
/// to explain, so it changes the solver and not the optimum.
fn inputs(rows: &RecordBatch) -> Scratch {
    let (scratch, schema) = (Scratch::with(rows), rows.schema());
    let own = schema.fields().iter().map(|it| it.name().as_str()).zip(rows.columns().to_vec());
    let tag = tags(vec![Some(vec!["t"]); rows.num_rows()]);
    scratch.write("ids.parquet", &table(own.chain([("tag", tag)])));
    scratch
}

fn coin(dice: &mut Dice, eta: f64) -> f64 {
    f64::from(dice.uniform() < 1.0 / (1.0 + (-eta).exp()))
}

fn separated(scratch: &Scratch) -> Vec<String> {
    let marked = scratch.coefficients().into_iter().filter(|it| it["separated"] == true);
    marked.map(|it| it["name"].as_str().unwrap().to_owned()).collect()
}

/// Returns rows whose x is 0 or 1, with these many events and non-events at each.
fn two_groups(counts: [[usize; 2]; 2]) -> (Vec<f64>, Vec<f64>) {
    let cells = [(0, 1), (0, 0), (1, 1), (1, 0)];
    cells.into_iter().flat_map(|(x, y)| vec![(x as f64, y as f64); counts[x][1 - y]]).unzip()
}

#[test]
fn placeholders_that_the_slope_fits_leave_the_fit_of_the_other_rows() {
    // With one 0/1 column the optimum has each group's own mean.
    for (family, slope) in [("binomial", -2.0 * 3f64.ln()), ("poisson", -(3f64.ln()))] {
        for (far, copies) in [(999_999.0, 1), (2_147_483_647.0, 300), (1e30, 1)] {
            let (mut x, mut y) = two_groups([[750, 250], [250, 750]]);
            x.extend(vec![far; copies]);
            y.extend(vec![0.0; copies]);
            let scratch = inputs(&numeric_table(&[x], &y));
            for way in WAYS {
                let flags = format!("{way} --family {family}");
                let report = scratch.train(&flags).exits(0).json();
                assert!(number(&report["epochs"]) <= 25.0, "{flags} at {far}: {report}");
                assert_close(scratch.estimates()[1], slope, 5e-3);
                assert!(separated(&scratch).is_empty());
            }
        }
    }
}

#[test]
fn a_placeholder_that_opposes_the_slope_holds_it_at_0() {
    let (mut x, mut y) = two_groups([[250, 750], [750, 250]]);
    x.push(2_147_483_647.0);
    y.push(0.0);
    let scratch = inputs(&numeric_table(&[x], &y));
    for way in WAYS {
        scratch.train(&format!("{way} --family binomial")).exits(0);
        // The other rows are then coin tosses, and the placeholder is fitted.
        assert_close(scratch.loss("ids.parquet"), 2.0 * 2f64.ln() * 2000.0 / 2001.0, 1e-5);
        assert!(separated(&scratch).is_empty());
    }
}

#[test]
fn a_far_value_among_few_rows_is_not_separation_and_does_not_stop_gd() {
    let (mut x, mut y) = two_groups([[3, 1], [1, 3]]);
    x.push(2_147_483_647.0);
    y.push(0.0);
    let scratch = inputs(&numeric_table(&[x], &y));
    for way in WAYS {
        scratch.train(&format!("{way} --family binomial")).exits(0);
        assert!((scratch.estimates()[1] + 2.0 * 3f64.ln()).abs() < 0.1);
        assert!(separated(&scratch).is_empty());
    }
    // Plain gradient descent can't get there, and must not say that it has.
    let run = scratch.train("data.parquet --family binomial --solver gd --epochs 3000");
    assert_eq!(run.exits(0).json()["converged"], false);
}

#[test]
fn a_placeholder_beside_an_id_leaves_the_slope() {
    let (rows, mut dice) = (100_000, Dice::new(1));
    let mut z = dice.normals(rows);
    let mut y = each(rows, |row| coin(&mut dice, -z[row]));
    (z[1000], y[1000]) = (999_999.0, 0.0);
    let ids = strings(each(rows, |_| format!("u{}", dice.below(5000))));
    let scratch = Scratch::with(&table([("z", floats(&z)), ("id", ids), ("y", floats(&y))]));
    scratch.train("data.parquet --family binomial").exits(0);
    assert_close(scratch.estimates()[1], -1.0, 0.03);
}

#[test]
fn every_coefficient_that_separation_touches_is_marked_and_no_other() {
    for (counts, marked) in [
        ([[3, 0], [3, 1]], vec!["(intercept)", "x0"]),
        ([[3, 1], [3, 0]], vec!["x0"]),
        ([[3, 1], [3, 1]], vec![]),
    ] {
        let (x, y) = two_groups(counts);
        let scratch = inputs(&numeric_table(&[x], &y));
        for way in WAYS {
            scratch.train(&format!("{way} --family binomial")).exits(0);
            assert_eq!(separated(&scratch), marked, "{way} on {counts:?}");
        }
    }
}

#[test]
fn two_columns_of_levels_that_separate_only_together_are_marked() {
    // The one row in which they differ has no event.
    let (rows, mut dice) = (600, Dice::new(2));
    let home = each(rows, |row| ["a", "b", "c"][row % 3]);
    let store = each(rows, |row| if row == 0 { "b" } else { home[row] });
    let y = each(rows, |row| if row == 0 { 0.0 } else { dice.poisson(2.0) });
    let scratch =
        inputs(&table([("home", strings(home)), ("store", strings(store)), ("y", floats(&y))]));
    for way in WAYS {
        scratch.train(&format!("{way} --family poisson")).exits(0);
        assert_eq!(separated(&scratch), ["home[b]", "store[b]"], "{way}");
    }
}

#[test]
fn a_cubic_in_the_year_keeps_its_cube_beside_any_number_of_levels() {
    for (levels, most, solver) in
        [(2, 2, "sgd"), (3000, 3000, "sgd"), (3000, 3000, "newton"), (3000, 1000, "sgd")]
    {
        let (rows, mut dice) = (60_000, Dice::new(3));
        let (year, effects) =
            (each(rows, |_| 2010.0 + dice.below(15) as f64), dice.normals(levels));
        let (level, noise) = (each(rows, |_| dice.below(levels)), dice.normals(rows));
        let y = each(rows, |row| {
            0.02 * (year[row] - 2017.0).powi(3) + effects[level[row]] + 0.01 * noise[row]
        });
        let names = strings(each(rows, |row| format!("k{}", level[row])));
        let scratch =
            Scratch::with(&table([("year", floats(&year)), ("k", names), ("y", floats(&y))]));
        let formula = "y~year+I(year^2)+I(year^3)+I(2*year+year^2)+k";
        scratch
            .train(&format!(
                "data.parquet --formula {formula} --max-levels {most} --solver {solver}"
            ))
            .exits(0);
        assert_eq!(scratch.aliased().len(), 1, "{solver} with {levels} levels");
        assert_close(scratch.estimates()[3], 0.02, 1e-3);
        assert!(scratch.loss("data.parquet") < 1.02e-4);
    }
}

#[test]
fn two_columns_that_share_a_placeholder_are_both_kept() {
    let (rows, mut dice) = (3000, Dice::new(4));
    let mut x = each(2, |_| dice.normals(rows));
    (x[0][7], x[1][7]) = (1e9, 1e9);
    let y = each(rows, |row| 1.0 + (x[0][row] - x[1][row]));
    let scratch = inputs(&numeric_table(&x, &y));
    for way in WAYS {
        scratch.train(way).exits(0);
        let estimates = scratch.estimates().into_iter();
        estimates.zip([1.0, 1.0, -1.0]).for_each(|(got, it)| assert_close(got, it, 1e-5));
    }
}

#[test]
fn a_weak_penalty_does_not_lose_the_difference_of_two_timestamps() {
    let (rows, mut dice) = (5000, Dice::new(5));
    let (start, length) = (each(rows, |_| 1.7e9 + 1e8 * dice.uniform()), dice.normals(rows));
    let end = each(rows, |row| start[row] + 100.0 + 30.0 * length[row]);
    let y = each(rows, |row| length[row] + 0.3 * dice.normals(1)[0]);
    let scratch = inputs(&numeric_table(&[start, end], &y));
    for way in WAYS {
        for penalty in ["--l1", "--l2"] {
            scratch.train(&format!("{way} {penalty} 0.001 --no-standardize")).exits(0);
            assert_close(scratch.estimates()[2], 1.0 / 30.0, 0.02);
        }
    }
}

#[test]
fn a_separated_level_stays_on_its_own_side_beside_a_term_that_runs_the_other_way() {
    // Level x of a has no event, but for the rows that it shares with level y of b, which has nothing else.
    let (rows, mut dice) = (2006, Dice::new(6));
    let a = each(rows, |row| if row < 2000 { ["a", "b"][row % 2] } else { "x" });
    let b = each(rows, |row| if row < 2003 { ["a", "b", "c"][row % 3] } else { "y" });
    let y =
        each(rows, |row| if row < 2000 { coin(&mut dice, 0.0) } else { f64::from(row >= 2003) });
    let scratch = inputs(&table([("a", strings(a)), ("b", strings(b)), ("y", floats(&y))]));
    for way in WAYS {
        scratch.train(&format!("{way} --family binomial")).exits(0);
        let mu = scratch.predictions("ids.parquet");
        assert!(mu[2000] < 0.01 && mu[2005] > 0.6, "{way}: {:?}", &mu[2000..]);
    }
}

#[test]
fn two_numbers_whose_difference_separates_are_marked_and_nearly_equal_ones_are_not() {
    let (rows, mut dice) = (5000, Dice::new(7));
    let (billed, noise) = (each(rows, |_| 100.0 * dice.uniform()), dice.normals(rows));
    let paid =
        each(rows, |row| billed[row] + if row < 60 { 0.2 + 5.0 * dice.uniform() } else { 0.0 });
    let y = each(rows, |row| if row < 60 { 0.0 } else { dice.poisson(1.0) });
    let start = each(rows, |row| 1.7e9 + 1e6 * billed[row]);
    let end = each(rows, |row| start[row] + 0.5 * noise[row]);
    for (x, marked) in [([billed, paid], vec!["x0", "x1"]), ([start, end], vec![])] {
        let scratch = inputs(&numeric_table(&x, &y));
        for way in WAYS {
            scratch.train(&format!("{way} --family poisson")).exits(0);
            assert_eq!(separated(&scratch), marked, "{way}");
        }
    }
}

#[test]
fn a_placeholder_that_both_columns_of_an_interaction_share_is_not_separation() {
    // The far rows have no events. The other rows want a product's slope that would give them many, or none.
    for (copies, product) in [(1, 0.1), (400, 0.1), (400, -0.1)] {
        let (rows, mut dice) = (6000, Dice::new(8));
        let mut x = each(2, |_| dice.normals(rows));
        let mean = |row: usize| (0.4 * x[0][row] + product * x[0][row] * x[1][row]).exp();
        let y = each(rows, |row| if row < copies { 0.0 } else { dice.poisson(mean(row)) });
        x.iter_mut().for_each(|column| column[..copies].fill(-99_999_999.0));
        let scratch = Scratch::with(&numeric_table(&x, &y));
        for solver in ["sgd", "newton"] {
            let flags = format!("--formula y~x0*x1 --family poisson --solver {solver}");
            scratch.run(&format!("train data.parquet --model model.json {flags}")).exits(0);
            assert!(separated(&scratch).is_empty(), "{solver} with {copies}");
            let estimates = scratch.estimates();
            assert!((estimates[1] - 0.4).abs() < 0.05, "{estimates:?}");
            assert!((estimates[3] - product.min(0.0)).abs() < 0.04, "{estimates:?}");
        }
    }
}

#[test]
fn separation_among_columns_that_share_a_placeholder_marks_just_those_that_it_touches() {
    for (far, is_sum, marked) in [
        (1e9, false, vec!["x3"]),
        (999_999.0, true, vec!["x0", "x2", "x3"]),
        (1e9, true, vec!["x0", "x2", "x3"]),
    ] {
        let (rows, mut dice) = (1200, Dice::new(9));
        let mut x = each(3, |_| each(rows, |_| (64.0 * dice.normals(1)[0]).round() / 64.0));
        let y =
            each(rows, |row| if row < 40 { 0.0 } else { dice.poisson((0.3 * x[2][row]).exp()) });
        x[..2].iter_mut().for_each(|column| column[rows - 10..].fill(far));
        let excess = |row: usize| if row < 40 { 1.0 + row as f64 } else { 0.0 };
        x.push(each(rows, |row| excess(row) + if is_sum { x[0][row] + x[2][row] } else { 0.0 }));
        let scratch = Scratch::with(&numeric_table(&x, &y));
        for solver in ["sgd", "newton"] {
            scratch.train(&format!("data.parquet --family poisson --solver {solver}")).exits(0);
            assert_eq!(separated(&scratch), marked, "{solver} at {far}");
            assert!(scratch.predictions("data.parquet")[..40].iter().all(|&it| it < 0.01));
        }
    }
}

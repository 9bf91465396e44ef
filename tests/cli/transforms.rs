//! The functions that pricing needs in a formula, against what R defines them to be.

use crate::support::*;

fn with_target(y: impl Fn(f64) -> f64) -> Scratch {
    let x = each(400, |row| (row % 100) as f64);
    let k = each(400, |row| ["a", "b", "b", "c"][row % 4]);
    Scratch::with(&table([
        ("x", floats(&x)),
        ("k", strings(k)),
        ("y", floats(&each(400, |row| y(x[row])))),
    ]))
}

#[test]
fn bands_are_closed_on_the_right_and_in_numeric_order() {
    let scratch = with_target(|x| [5.0, 18.0, 65.0].iter().filter(|&&it| x > it).count() as f64);
    scratch.train("data.parquet --formula y~cut(x,c(65,5,18))").exits(0);
    assert_eq!(
        scratch.names()[1..],
        ["(5,18]", "(18,65]", "(65,Inf]"].map(|it| format!("cut(x, c(5, 18, 65))[{it}]"))
    );
    assert_all_close(&scratch.estimates(), &[0.0, 1.0, 2.0, 3.0]);
}

#[test]
fn each_function_of_numbers_has_its_value() {
    type Function = fn(f64) -> f64;
    let all: [(&str, Function); 5] = [
        ("pmin(x,30)", |x| x.min(30.0)),
        ("pmax(x,30,90-x)", |x| x.max(30.0).max(90.0 - x)),
        ("ifelse(x>50,x,-1)", |x| if x > 50.0 { x } else { -1.0 }),
        ("floor(-x/7)", |x| (-x / 7.0).floor()),
        ("I(x%in%c(3,10:12))", |x| f64::from([3.0, 10.0, 11.0, 12.0].contains(&x))),
    ];
    for (term, value) in all {
        let scratch = with_target(value);
        scratch.train(&format!("data.parquet --formula y~{term}")).exits(0);
        assert_all_close(&scratch.estimates(), &[0.0, 1.0]);
    }
}

#[test]
fn a_polynomial_is_the_same_function_for_new_rows() {
    let cubic = |x: f64| 1.0 - x + 0.001 * x.powi(3);
    let scratch = with_target(cubic);
    scratch.train("data.parquet --formula y~poly(x,3)").exits(0);
    scratch.write("new.parquet", &table([("x", floats(&[-20.0, 0.5, 150.0]))]));
    assert_all_close(&scratch.predictions("new.parquet"), &[-20.0, 0.5, 150.0].map(cubic));
}

#[test]
fn a_reference_changes_what_is_reported_and_no_prediction() {
    let scratch = with_target(|x| (x % 4.0).powi(2));
    for penalty in ["", "--l2 0.1"] {
        scratch.train(&format!("data.parquet --formula y~factor(k) {penalty}")).exits(0);
        let plain = scratch.predictions("data.parquet");
        for (reference, others, first_row) in
            [("largest", ["k[a]", "k[c]"], 1), ("'c'", ["k[a]", "k[b]"], 3)]
        {
            scratch
                .train(&format!("data.parquet --formula y~C(k,ref={reference}) {penalty}"))
                .exits(0);
            assert_eq!(scratch.names()[1..], others);
            assert_all_close(&scratch.predictions("data.parquet"), &plain);
            assert_close(scratch.estimates()[0], plain[first_row], 1e-9);
        }
    }
}

#[test]
fn rare_and_unseen_levels_are_pooled() {
    let k = each(
        110,
        |row| if row < 100 { format!("k{}", row % 2) } else { format!("rare{}", row % 5) },
    );
    let y = each(110, |row| if row < 100 { (row % 2) as f64 } else { row as f64 });
    let scratch = Scratch::with(&table([("k", strings(k)), ("y", floats(&y))]));
    scratch.train("data.parquet --formula y~C(k,min_rows=50)").exits(0);
    assert_eq!(scratch.names()[1..], ["k[k1]", "k[other]"]);
    scratch.write("new.parquet", &table([("k", strings(vec!["k1", "rare0", "unseen"]))]));
    assert_all_close(&scratch.predictions("new.parquet"), &[1.0, 104.5, 104.5]);
}

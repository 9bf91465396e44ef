//! Data sets that are too large to keep here. `STREAMFIT_TEST_DATA` names their folder.

use std::path::Path;

use crate::support::*;

fn assert_reaches_least_squares(name: &str, flags: &str) -> Scratch {
    let folder = std::env::var("STREAMFIT_TEST_DATA").expect("STREAMFIT_TEST_DATA is set");
    let file = format!("{name}.parquet");
    let scratch = Scratch::with_file(Path::new(&folder).join("real").join(&file));
    assert_eq!(scratch.train(&format!("{file} {flags}")).exits(0).json()["converged"], true);
    assert_close(scratch.loss(&file), number(&expected()["least_mse"][name]), 1e-6);
    scratch
}

#[test]
#[ignore = "needs STREAMFIT_TEST_DATA"]
fn flights_reach_least_squares() {
    let scratch = assert_reaches_least_squares("flights", "--target arr_delay --exclude tailnum");
    assert_eq!(scratch.aliased(), ["year", "minute"]);
}

#[test]
#[ignore = "needs STREAMFIT_TEST_DATA"]
fn california_housing_reaches_least_squares() {
    assert_reaches_least_squares("california_housing", "--target median_house_value");
}

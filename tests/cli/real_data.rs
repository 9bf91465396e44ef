//! Data sets that are too large to keep here. `STREAMFIT_TEST_DATA` names their folder.

use arrow::array::Float64Array;
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::cmp::gt;

use crate::references::*;
use crate::support::*;

fn assert_reaches_least_squares(name: &str, flags: &str) -> Scratch {
    let file = format!("{name}.parquet");
    let scratch = Scratch::with_file(outside("real").join(&file));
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

/// With `costs.parquet`, the policies of dataCar that cost something.
fn glm_data() -> Scratch {
    let scratch = Scratch::new();
    for file in ["adult.parquet", "california_housing.parquet", "dataCar.parquet"] {
        std::fs::copy(outside("real").join(file), scratch.path(file)).unwrap();
    }
    let cars = scratch.read_parquet("dataCar.parquet");
    let costly = gt(&cars["claimcst0"], &Float64Array::new_scalar(0.0)).unwrap();
    scratch.write("costs.parquet", &filter_record_batch(&cars, &costly).unwrap());
    scratch
}

#[test]
#[ignore = "needs STREAMFIT_TEST_DATA"]
fn newton_matches_statsmodels() {
    let scratch = glm_data();
    references("real").iter().for_each(|reference| reference.assert_newton_matches(&scratch));
}

#[test]
#[ignore = "needs STREAMFIT_TEST_DATA"]
fn sgd_reaches_the_least_deviance() {
    let scratch = glm_data();
    references("real").iter().for_each(|it| it.assert_reaches_loss(&scratch, "", 2e-6));
}

#[test]
#[ignore = "needs STREAMFIT_TEST_DATA"]
fn penalised_fits_match_glum() {
    let scratch = glm_data();
    for reference in references("real_penalised") {
        reference.assert_reaches_objective(&scratch, "--solver newton");
        reference.assert_reaches_objective(&scratch, "--solver sgd");
    }
}

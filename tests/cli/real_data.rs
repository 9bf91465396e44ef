//! Data sets that are too large to keep here. `STREAMFIT_TEST_DATA` names their folder.

use arrow::array::{Float64Array, Int32Array};
use arrow::compute::kernels::cmp::{eq, gt};
use arrow::compute::{and, cast, filter_record_batch};
use arrow::datatypes::DataType;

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

/// In this month Hawaiian's flights, which are nearly all that Honolulu has, move their levels far in one night.
#[test]
#[ignore = "needs STREAMFIT_TEST_DATA"]
fn cached_standard_errors_of_nearly_collinear_levels_are_within_a_hundredth() {
    let scratch = Scratch::with_file(outside("real/flights.parquet"));
    let flights = scratch.read_parquet("flights.parquet");
    let is = |column: &str, value: i32| {
        let values = cast(&flights[column], &DataType::Int32).unwrap();
        eq(&values, &Int32Array::new_scalar(value)).unwrap()
    };
    let days = (24..=31).map(|day| (7, day)).chain((1..=23).map(|day| (8, day)));
    for (night, (month, day)) in days.enumerate() {
        let rows =
            filter_record_batch(&flights, &and(&is("month", month), &is("day", day)).unwrap());
        scratch.write(&format!("lake/night={night}/part.parquet"), &rows.unwrap());
    }
    let errors = |flags: &str| {
        let formula = "I(arr_delay>15)~dep_delay+distance+hour+carrier+origin+dest";
        scratch
            .train(&format!("lake --family poisson --solver newton --formula {formula} {flags}"))
            .exits(0);
        Vec::from_iter(scratch.coefficients().iter().filter_map(|it| it["std_error"].as_f64()))
    };
    errors("--where night<30 --cache cache");
    let (cached, fresh) = (errors("--where night>0 --cache cache"), errors("--where night>0"));
    assert!(cached.len() == fresh.len() && fresh.len() > 100);
    cached.iter().zip(fresh).for_each(|(cached, fresh)| assert_close(*cached, fresh, 0.01));
}

//! NIST's certified linear regressions. `STREAMFIT_TEST_DATA` names their folder.

use std::fs;

use serde_json::Value;

use crate::support::*;

/// The correct digits in the worst coefficient of statsmodels 0.15's QR fit.
const QR_DIGITS: [(&str, f64); 11] = [
    ("Norris", 12.0),
    ("Pontius", 12.8),
    ("NoInt1", 14.8),
    ("NoInt2", 15.0),
    ("Filip", 8.0),
    ("Longley", 10.9),
    ("Wampler1", 9.4),
    ("Wampler2", 13.0),
    ("Wampler3", 9.1),
    ("Wampler4", 7.8),
    ("Wampler5", 5.8),
];

/// Fits a set with each row `copies` times, and gives the model's summary and what is certified.
fn fit(name: &str, copies: usize) -> (Value, Value) {
    let all: Value =
        serde_json::from_slice(&fs::read(outside("nist/certified.json")).unwrap()).unwrap();
    let text = fs::read_to_string(outside(&format!("nist/{name}.csv"))).unwrap();
    let (header, rows) = text.split_once('\n').unwrap();
    let scratch = Scratch::new();
    scratch.put("data.csv", format!("{header}\n{}", rows.repeat(copies)));
    let terms =
        all[name]["model"]["terms"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let terms: String =
        terms.map(|it| if it == "1" { "+1".to_owned() } else { format!("+I({it})") }).collect();
    scratch.train(&format!("data.csv --formula y~0{terms} --solver newton")).exits(0);
    (scratch.summary(), all[name].clone())
}

fn digits(got: f64, certified: &Value) -> f64 {
    let certified: f64 = certified.as_str().unwrap().parse().unwrap();
    (-(got / certified - 1.0).abs().log10()).min(15.0)
}

fn worst_digits(summary: &Value, field: &str, certified: &Value) -> f64 {
    let (got, certified) =
        (summary["coefficients"].as_array().unwrap(), certified.as_array().unwrap());
    assert_eq!(got.len(), certified.len());
    got.iter().zip(certified).map(|(got, it)| digits(number(&got[field]), it)).fold(15.0, f64::min)
}

#[test]
#[ignore = "needs STREAMFIT_TEST_DATA"]
fn newton_is_within_a_digit_of_qr() {
    for (name, of_qr) in QR_DIGITS {
        let (summary, certified) = fit(name, 1);
        let estimates = worst_digits(&summary, "estimate", &certified["coefficients"]);
        println!("{name}: {estimates:.1} digits");
        assert!(estimates >= of_qr - 1.0);
        assert!(digits(number(&summary["r2"]), &certified["r_squared"]) > 8.0);
        if !matches!(name, "Wampler1" | "Wampler2") {
            let errors = worst_digits(&summary, "std_error", &certified["standard_errors"]);
            println!("{name}: {errors:.1} digits in the standard errors");
            assert!(errors >= 5.0);
        }
    }
}

#[test]
#[ignore = "needs STREAMFIT_TEST_DATA"]
fn filip_keeps_its_digits_when_it_is_streamed_in_many_chunks() {
    let (summary, certified) = fit("Filip", 10_000);
    assert!(worst_digits(&summary, "estimate", &certified["coefficients"]) >= 7.0);
}

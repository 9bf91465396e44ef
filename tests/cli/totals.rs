//! A spreadsheet's rows of totals.

use crate::support::*;

/// Ten rows on the line y = 100 − 2x, with `name` as the first field of each.
fn sheet(name: &str, last: &str) -> Scratch {
    let scratch = Scratch::new();
    let rows = String::from_iter(
        (0..10).map(|x| format!("{},{x},{}\n", name.replace('#', &x.to_string()), 100 - 2 * x)),
    );
    scratch.put("a.csv", format!("name,x,y\n{rows}{last}\n"));
    scratch
}

#[test]
fn totals_are_passed_over_counted_and_named() {
    for (name, last) in [
        ("a", "Total,45,910"),
        ("a", ",45,910"),
        ("a", "All,45,910"),
        ("#", "Total (10 rows),45,910\nSource: the office,,"),
        ("#", "Grand total:,45,910\n,,\n"),
        ("#", "45,45,910"),
        ("2026-01-1#", "TOTAL,45,910"),
    ] {
        let scratch = sheet(name, last);
        for flags in ["--features x", "--features x --where «name is not null»"] {
            let report = scratch
                .train(&format!("a.csv --solver newton {flags}"))
                .exits(0)
                .says("1 row of totals")
                .says("line 12")
                .json();
            assert_eq!(
                (&report["rows_used"], &report["rows_skipped"]["totals"]),
                (&10.into(), &1.into()),
                "{last}"
            );
            assert_all_close(&scratch.estimates(), &[100.0, -2.0]);
        }
        assert_eq!(scratch.predictions("a.csv").len(), 10);
    }
}

#[test]
fn totals_leave_the_model_of_the_clean_file() {
    let (marked, clean) = (sheet("#", "Total,45,910"), sheet("#", ""));
    for scratch in [&marked, &clean] {
        scratch.train("a.csv --features name --categorical name --solver newton").exits(0);
    }
    assert_eq!(marked.named_estimates(), clean.named_estimates());
}

#[test]
fn totals_of_rounded_numbers_are_found_in_each_long_file() {
    let (scratch, rows) = (Scratch::new(), 200_000);
    let text = String::from_iter(
        (0..rows).map(|row| format!("r,{:.2},{}\n", f64::from(row % 7) / 3.0, row % 2)),
    );
    let total: f64 = (0..rows).map(|row| f64::from(row % 7) / 3.0).sum();
    for name in ["lake/a.csv", "lake/b.csv"] {
        scratch.put(name, format!("name,x,y\n{text}Total,{total:.2},{}\n", rows / 2));
    }
    assert_eq!(
        scratch.train("lake --features x").exits(0).says("2 rows of totals").json()["rows_used"],
        2 * rows
    );
}

#[test]
fn a_last_row_that_is_no_sum_is_data() {
    assert_eq!(
        sheet("a", "Total,3,7").train("a.csv --features x").says("not their columns' sums").json()
            ["rows_used"],
        11
    );
    for last in ["Acme,45,910", ",45,911", "Totally,45,910"] {
        assert_eq!(sheet("a", last).train("a.csv --features x").json()["rows_used"], 11, "{last}");
    }
    let scratch = Scratch::new();
    for rows in ["1,1\n2,2\n3,3\n", "1,0\n1,0\n1,0\n3,0\n", "1,2\n-1,-2\n2,1\n-1,1\n1,2\n"] {
        scratch.put("a.csv", format!("x,y\n{rows}"));
        assert_eq!(scratch.train("a.csv").json()["rows_used"], rows.lines().count());
    }
}

#[test]
fn a_labelled_row_may_have_means_beside_its_sums() {
    assert_eq!(sheet("a", "Total,4.5,910").train("a.csv --features x").json()["rows_used"], 10);
}

#[test]
fn a_chance_sum_in_an_unused_column_makes_no_totals() {
    let scratch = Scratch::new();
    scratch.put("a.csv", "brand,new,x,y\nShell,0,1,5\nBP,1,2,7\nEni,0,3,8\nTotal,1,4,9\n");
    assert_eq!(scratch.train("a.csv --features x").json()["rows_used"], 4);
}

#[test]
fn a_number_that_stands_for_null_is_no_part_of_a_sum() {
    assert_eq!(
        sheet("a", "a,-999.0,-999\n,45,910").train("a.csv --features x --null=-999").json()["rows_used"],
        10
    );
}

#[test]
fn figures_below_the_totals_are_an_error() {
    sheet("a", "Total,45,910\nAverage,4.5,91")
        .train("a.csv --features x")
        .exits(1)
        .says("line 12")
        .says("row of totals");
}

/// Rows on the line y = 100 − 2x.
fn section(name: &str, xs: std::ops::Range<i32>) -> String {
    String::from_iter(xs.map(|x| format!("{name},{x},{}\r\n", 100 - 2 * x)))
}

#[test]
fn subtotals_are_passed_over_with_any_grand_total() {
    let scratch = Scratch::new();
    let [east, north, west] =
        [section("east", 1..3), section("north", 3..7), section("west", 7..20)];
    for label in [
        "Subtotal",
        "north Total",
        "TOTAL north",
        "North (Sum)",
        "sum",
        "all",
        "ALL",
        "GESAMT",
        "Totaal",
    ] {
        let within = format!("name,x,y\r\n{east}{label},3,194\r\n{north}{label},18,364\r\n{west}");
        for (end, totals) in [
            (String::new(), 2),
            (format!("{label},169,962"), 3),
            (format!("{label},169,962\r\nGrand Total,190,1520\r\n"), 4),
        ] {
            scratch.put("a.csv", within.clone() + &end);
            let report = scratch.train("a.csv --features x").exits(0).says("from line 4").json();
            assert_eq!(
                (&report["rows_used"], &report["rows_skipped"]["totals"]),
                (&19.into(), &totals.into())
            );
            assert_all_close(&scratch.estimates(), &[100.0, -2.0]);
        }
    }
}

#[test]
fn a_total_of_subtotals_further_up_is_an_error() {
    let (scratch, [east, north]) =
        (Scratch::new(), [section("east", 1..4), section("north", 4..8)]);
    let text = format!(
        "name,x,y\n{east}Total,6,288\n{north}Total,22,356\nTotal Europe,28,644\n{}",
        section("asia", 8..20)
    );
    scratch.put("a.csv", text);
    scratch.train("a.csv --features x").exits(1).says("line 11").says("subtotals");
}

#[test]
fn a_level_that_is_a_sum_only_by_chance_is_data() {
    let (scratch, mut dice) = (Scratch::new(), Dice::new(1));
    for rows in [12, 200, 3000] {
        let later = each(rows, |_| {
            format!(
                "{},{},{}\n",
                ["Theft", "Fire", "Glass", "Total loss"][dice.below(4)],
                1 + dice.below(5),
                dice.uniform()
            )
        });
        scratch.put(
            "a.csv",
            format!("kind,x,y\na,1,9\nb,2,3\nc,1,7\nTotal loss,4,8\n{}Fire,1,1\n", later.concat()),
        );
        assert_eq!(scratch.train("a.csv").exits(0).json()["rows_used"], rows + 5);
    }
}

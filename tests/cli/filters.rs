//! `--where` and `--validate-where`.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Date32Array, Float32Array, Int64Array, RecordBatch,
    TimestampSecondArray,
};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Float64Type};
use parquet::file::properties::WriterProperties;

use crate::support::*;

fn in_groups_of(rows: usize) -> WriterProperties {
    WriterProperties::builder().set_max_row_group_row_count(Some(rows)).build()
}

/// The values of y in the rows of `input` that `condition` keeps.
fn kept(scratch: &Scratch, input: &str, condition: &str) -> Vec<usize> {
    let line = format!(
        "predict {input} --model model.json --keep y --output out.parquet --where «{condition}»"
    );
    scratch.run(&line).exits(0);
    let y = scratch.read_parquet("out.parquet")["y"].clone();
    y.as_primitive::<Float64Type>().values().iter().map(|&it| it as usize).collect()
}

/// A random condition on a and b, and its value in each row by SQL's rules.
fn condition(
    dice: &mut Dice,
    columns: &[Vec<Option<i64>>; 2],
    depth: usize,
) -> (String, Vec<Option<bool>>) {
    let (at, value, other) = (dice.below(2), dice.below(12) as i64, dice.below(12) as i64);
    let name = ["a", "b"][at];
    let test = |text: String, holds: &dyn Fn(i64) -> bool| {
        (text, columns[at].iter().map(|it| it.map(holds)).collect())
    };
    match dice.below(if depth == 0 { 7 } else { 14 }) {
        0 => test(format!("{name} = {value}"), &|x| x == value),
        1 => test(format!("{name} <> {value}"), &|x| x != value),
        2 => test(format!("{name} < {value}.5"), &|x| x <= value),
        3 => test(format!("{value} <= {name}"), &|x| value <= x),
        4 => test(format!("{name} not in ({value}, {other})"), &|x| x != value && x != other),
        5 => test(format!("{name} between {value} and {other}"), &|x| (value..=other).contains(&x)),
        6 => (format!("{name} is null"), columns[at].iter().map(|it| Some(it.is_none())).collect()),
        7 | 8 => {
            let (text, values) = condition(dice, columns, depth - 1);
            (format!("not ({text})"), values.iter().map(|it| it.map(|it| !it)).collect())
        }
        choice => {
            let (settling, word) = if choice % 2 == 0 { (true, "or") } else { (false, "and") };
            let [left, right] = [(); 2].map(|()| condition(dice, columns, depth - 1));
            let join =
                |(a, b): (&Option<bool>, &Option<bool>)| match [*a, *b].contains(&Some(settling)) {
                    true => Some(settling),
                    false => a.and(*b),
                };
            (
                format!("({}) {word} ({})", left.0, right.0),
                left.1.iter().zip(&right.1).map(join).collect(),
            )
        }
    }
}

#[test]
fn random_conditions_keep_the_rows_that_sql_would_whatever_is_pruned() {
    let (scratch, mut dice) = (Scratch::new(), Dice::new(0));
    let a = each(240, |row| (row < 220).then_some(row as i64 / 20));
    let b = each(240, |row| (row % 50 > 6).then(|| (row / 8 % 10 + dice.below(2)) as i64));
    let array = |values: &Vec<Option<i64>>| Arc::new(Int64Array::from(values.clone())) as ArrayRef;
    let data =
        table([("a", array(&a)), ("b", array(&b)), ("y", floats(&each(240, |it| it as f64)))]);
    scratch.write_parquet("data.parquet", &data, in_groups_of(4));
    for part in 0..12 {
        let value =
            if part < 11 { part.to_string() } else { "__HIVE_DEFAULT_PARTITION__".to_owned() };
        scratch.write(
            &format!("lake/a={value}/0.arrow"),
            &data.slice(20 * part, 20).project(&[1, 2]).unwrap(),
        );
    }
    scratch.train("data.parquet").exits(0);
    let columns = [a, b];
    for _ in 0..80 {
        let (text, values) = condition(&mut dice, &columns, 3);
        let expected = Vec::from_iter((0..240).filter(|&row| values[row] == Some(true)));
        assert_eq!(kept(&scratch, "data.parquet", &text), expected, "{text}");
        let mut from_folders = kept(&scratch, "lake", &text);
        from_folders.sort_unstable();
        assert_eq!(from_folders, expected, "{text}");
    }
}

#[test]
fn each_type_is_compared_exactly() {
    let (scratch, big) = (Scratch::new(), 1 << 60);
    let money = strings(vec![Some("1.1"), Some("1.2"), Some("-3")]);
    let data = table([
        ("y", floats(&[0.0, 1.0, 2.0])),
        ("id", Arc::new(Int64Array::from(vec![big, big + 1, -1])) as ArrayRef),
        ("f", Arc::new(Float32Array::from(vec![0.1, -0.0, f32::NAN]))),
        ("money", cast(&money, &DataType::Decimal128(38, 18)).unwrap()),
        ("two words", strings(vec![Some("it's"), Some("é"), None])),
        ("flag", Arc::new(BooleanArray::from(vec![Some(true), Some(false), None]))),
        ("day", Arc::new(Date32Array::from(vec![20_454, 20_455, 20_456]))),
        (
            "t",
            Arc::new(TimestampSecondArray::from(vec![0, 3600, 7200]).with_timezone("Europe/Paris")),
        ),
    ]);
    scratch.write_parquet("data.parquet", &data, in_groups_of(1));
    scratch.write("data.arrow", &data);
    scratch.train("data.parquet --features id").exits(0);
    let cases: [(&str, &[usize]); 15] = [
        ("id = 1152921504606846977", &[1]),
        ("id > -1.5 AND id < 1e3", &[2]),
        ("f = 0.1", &[0]),
        ("f >= 0", &[0, 1]),
        ("f is null", &[2]),
        ("money in (1.1, -3)", &[0, 2]),
        ("Money > y", &[0, 1]),
        ("\"two words\" = 'it''s'", &[0]),
        ("`two words` > 'z'", &[1]),
        ("flag", &[0]),
        ("flag != true", &[1]),
        ("day >= '2026-01-02'", &[1, 2]),
        ("day < timestamp '2026-01-02 00:00:01'", &[0, 1]),
        ("t = '1970-01-01 02:00:00'", &[1]),
        ("t = '1970-01-01T02:00:00Z'", &[2]),
    ];
    for (condition, rows) in cases {
        for input in ["data.parquet", "data.arrow"] {
            assert_eq!(kept(&scratch, input, condition), rows, "{input}: {condition}");
        }
    }
    let refusals = [
        ("id >", 2, "Expected"),
        ("id = 1; drop table x", 2, "Expected"),
        ("id + 1 > 2", 2, "not a column"),
        ("day > 2026-01-01", 2, "single quotes"),
        ("id = null", 2, "is null"),
        ("flags", 1, "did you mean \"flag\""),
        ("day > '2026-13-01'", 1, "2026-13-01"),
        ("\"two words\" = 1", 1, "single quotes"),
        ("id > 1e30", 1, "no rows to train on"),
        (&format!("{}id=1{}", "(".repeat(60), ")".repeat(60)), 2, "nests"),
        (&["id=1"; 9000].join(" or "), 2, "4,000"),
    ];
    for (condition, status, reason) in refusals {
        scratch.train(&format!("data.parquet --where «{condition}»")).exits(status).says(reason);
    }
}

fn daily_lake(days: u64) -> Scratch {
    let scratch = Scratch::new();
    for day in 1..=days {
        scratch
            .write(&format!("lake/day=2026-01-{day:02}/0.parquet"), &day_of_data(day % 3, 30_000));
    }
    scratch
}

#[test]
fn a_folder_that_is_ruled_out_is_never_opened() {
    let scratch = daily_lake(3);
    scratch.put("lake/day=2026-01-01/0.parquet", "damaged");
    let report = scratch.train("lake --where «day = '2026-01-02' and b < 99»").exits(0).json();
    let counts = ["files", "files_read", "files_pruned", "rows_read"].map(|it| &report[it]);
    assert_eq!(counts, [3, 1, 2, 30_000]);
}

#[test]
fn filtered_rows_are_counted_and_never_checked_and_others_keep_their_numbers() {
    let scratch = Scratch::new();
    let x = each(100, |row| if row % 10 == 7 { f64::INFINITY } else { row as f64 });
    let data = table([("x", floats(&x)), ("y", floats(&each(100, |it| it as f64)))]);
    scratch.write_parquet("data.parquet", &data, in_groups_of(20));
    let report = scratch.train("data.parquet --where «y >= 30 and x < 1000»").exits(0).json();
    assert_eq!(["rows_pruned", "rows_read", "rows_used"].map(|it| &report[it]), [20, 80, 63]);
    assert_eq!(report["rows_skipped"]["filtered"], 17);
    scratch.train("data.parquet --where «y > 30»").exits(1).says("row 38: column \"x\"");
}

#[test]
fn a_filter_that_leaves_most_chunks_empty_gives_the_fit_of_its_rows() {
    let data = day_of_data(1, MANY);
    let is_kept = each(MANY, |row| row > 250_000 && row % 7 == 0);
    let column = |name: &'static str| (name, data[name].clone());
    let flags = Arc::new(BooleanArray::from(is_kept.clone())) as ArrayRef;
    let scratch = Scratch::new();
    scratch.write(
        "all.arrow",
        &table(["a", "b", "k", "y"].map(column).into_iter().chain([("keep", flags)])),
    );
    let few: RecordBatch = filter_record_batch(&data, &is_kept.into()).unwrap();
    scratch.write("few.arrow", &few);
    let formula = "--formula I(y>2)~a+b+k --family binomial";
    for flags in [
        "--exclude keep",
        formula,
        &format!("{formula} --solver newton"),
        "--exclude keep --solver gd --epochs 200",
    ] {
        scratch.train(&format!("few.arrow {}", flags.replace("--exclude keep", ""))).exits(0);
        let least = scratch.loss("few.arrow");
        scratch.train(&format!("all.arrow --where keep {flags}")).exits(0);
        assert_close(scratch.loss("few.arrow"), least, 1e-4);
    }
}

#[test]
fn validate_where_takes_its_rows_whether_or_not_where_keeps_them() {
    let scratch = daily_lake(4);
    let newest = "--validate-where «day = '2026-01-04' or b > 1»";
    let report = scratch
        .train(&format!("lake --where «day in ('2026-01-02', '2026-01-03')» {newest}"))
        .exits(0)
        .json();
    let held_out = scratch.evaluate(&format!("lake {}", newest.replace("validate-", "")));
    let trained =
        scratch.evaluate("lake --where «day between '2026-01-02' and '2026-01-03' and b <= 1»");
    assert_eq!(
        (&report["rows_held_out"], &report["rows_used"]),
        (&held_out["rows"], &trained["rows"])
    );
    assert_eq!(report["rows_read"], 120_000);
    assert_close(number(&report["validation_loss"]), number(&held_out["loss"]), 1e-12);

    let report = scratch
        .train("lake --where «day = '2026-01-02'» --validate lake/day=2026-01-04")
        .exits(0)
        .json();
    assert_eq!(report["rows_held_out"], 30_000);
}

#[test]
fn a_checkpoint_moves_on_with_a_rolling_window() {
    let scratch = daily_lake(8);
    let night = |day: u64| {
        format!(
            "lake --where «day >= '2026-01-0{day}'» --validate-where «day = '2026-01-0{}'»",
            day + 6
        )
    };

    (0..3).for_each(|_| drop(scratch.train(&format!("{} --max-time 0s", night(2))).exits(75)));
    scratch.write("lake/day=2026-01-09/0.parquet", &day_of_data(9, 1000));
    let report = scratch.train(&night(3)).exits(0).says("--where has changed").json();
    let fresh = scratch.train(&night(3)).exits(0).json();
    assert_eq!((&report["resumed"], &report["rows_used"]), (&true.into(), &fresh["rows_used"]));
    assert_close(number(&report["validation_loss"]), number(&fresh["validation_loss"]), 1e-3);
}

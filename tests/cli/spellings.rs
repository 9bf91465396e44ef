//! Training and scoring agree on a value, however it is stored.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Decimal128Array, Float32Array, Int64Array, UInt8Array};
use parquet::data_type::{ByteArrayType, DoubleType};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::json;

use crate::support::*;

fn two(levels: ArrayRef) -> arrow::array::RecordBatch {
    table([("k", levels), ("y", floats(&[10.0, 20.0]))])
}

#[test]
fn one_level_is_one_level_however_it_is_stored() {
    let (composed, decomposed) =
        (strings(vec!["Bern", "Z\u{fc}rich"]), strings(vec!["Bern", "Zu\u{308}rich"]));
    let long = Decimal128Array::from(vec![10i128.pow(22), 10i128.pow(22) + 1])
        .with_precision_and_scale(38, 0)
        .unwrap();
    let sets: [Vec<ArrayRef>; 4] = [
        vec![
            Arc::new(BooleanArray::from(vec![false, true])),
            Arc::new(UInt8Array::from(vec![0, 1])),
            floats(&[0.0, 1.0]),
        ],
        vec![
            Arc::new(Int64Array::from(vec![7, 8])),
            strings(vec!["7", "8"]),
            Arc::new(Float32Array::from(vec![7.0, 8.0])),
        ],
        vec![Arc::new(long), strings(vec!["10000000000000000000000", "10000000000000000000001"])],
        vec![composed, decomposed],
    ];
    for set in sets {
        let scratch = Scratch::new();
        set.iter().enumerate().for_each(|(at, levels)| {
            scratch.write(&format!("lake/{at}.parquet"), &two(levels.clone()))
        });
        for input in
            (0..set.len()).map(|at| format!("lake/{at}.parquet")).chain(["lake".to_owned()])
        {
            scratch.train(&format!("{input} --categorical k --solver newton")).exits(0);
            assert_eq!(scratch.names().len(), 2, "{input}");
            assert_all_close(&scratch.predictions("lake"), &[10.0, 20.0].repeat(set.len()));
        }
    }
}

#[test]
fn ids_in_csv_are_exact_at_any_length() {
    let ids = Decimal128Array::from(vec![10i128.pow(22), 10i128.pow(22) + 1])
        .with_precision_and_scale(38, 0)
        .unwrap();
    let scratch = Scratch::with(&two(Arc::new(ids)));
    scratch.train("data.parquet --categorical k --solver newton").exits(0);
    scratch.put("new.csv", "k\n10000000000000000000001\n10000000000000000000000\n");
    assert_all_close(&scratch.predictions("new.csv"), &[20.0, 10.0]);
    scratch.write("words.parquet", &two(strings(vec!["7", "seven"])));
    scratch
        .run("predict words.parquet --model model.json --output -")
        .exits(1)
        .says("row 2")
        .says("\"seven\"");
}

#[test]
fn accents_match_in_filters_formulas_and_words() {
    let scratch = Scratch::with(&two(strings(vec!["Bern", "Zu\u{308}rich"])));
    assert_eq!(
        scratch.train("data.parquet --formula y~1 --where k='Z\u{fc}rich'").json()["rows_used"],
        1
    );
    assert_eq!(
        scratch.train("data.parquet --formula y~1 --where k!='Z\u{fc}rich'").json()["rows_used"],
        1
    );
    scratch.train("data.parquet --solver newton --formula y~I(k=='Z\u{fc}rich')").exits(0);
    assert_all_close(&scratch.estimates(), &[10.0, 10.0]);
    scratch.train("data.parquet --text k").exits(0).says("2 levels");
}

#[test]
fn an_update_reads_levels_as_its_model_does() {
    let scratch = Scratch::with(&two(Arc::new(Int64Array::from(vec![7, 8]))));
    let flags = "--categorical k --solver newton --update model.json";
    scratch.train(&format!("data.parquet {flags}")).exits(0);
    scratch.write(
        "next.parquet",
        &table([("k", strings(vec!["07", "8"])), ("y", floats(&[30.0, 40.0]))]),
    );
    scratch.train(&format!("next.parquet {flags}")).exits(0);
    assert_all_close(&scratch.predictions("data.parquet"), &[20.0, 30.0]);
}

#[test]
fn the_model_remembers_what_stands_for_null() {
    let scratch = Scratch::new();
    scratch.put("a.csv", "x,y\n1,1\n2,2\n3,3\n-999,7\n-999.0,7\n");
    scratch.train("a.csv --null=-999 --solver newton").exits(0);
    scratch.put("new.csv", "x\n-999\n-999.00\n-1\n");
    assert_all_close(&scratch.predictions("new.csv"), &[7.0, 7.0, -1.0]);
    assert_all_close(&scratch.predictions("new.csv --null=-1"), &[-999.0, -999.0, 7.0]);
}

#[test]
fn a_word_is_text_beside_empty_fields() {
    let scratch = Scratch::new();
    // The empty field comes long after the first block.
    scratch.put("a.csv", format!("k,y\n{},90\n", "NA,5\nDE,1\n\"\",30\n".repeat(200_000)));
    assert!(!scratch.train("a.csv --solver newton").exits(0).stderr.contains("as missing"));
    scratch.write("new.parquet", &table([("k", strings(vec![Some("NA"), Some(""), None]))]));
    assert_all_close(&scratch.predictions("new.parquet"), &[5.0, 30.0, 90.0]);
    scratch.put("namibia.csv", "k,n\nNA,1\n\"\",1\n");
    assert_all_close(&scratch.predictions("namibia.csv"), &[5.0, 30.0]);
}

#[test]
fn a_word_that_was_null_in_training_stays_null() {
    let scratch = Scratch::new();
    scratch.put("a.csv", "k,y\nNA,90\nDE,1\nFR,2\n\"\",90\n");
    scratch.train("a.csv --solver newton").exits(0).says("1 word such as NA");
    scratch.put("new.csv", "k,n\nNA,1\n,1\n");
    assert_all_close(&scratch.predictions("new.csv"), &[90.0, 90.0]);
}

#[test]
fn spaces_around_a_level_count_as_they_did_in_training() {
    let scratch = Scratch::with(&two(strings(vec!["a", "b "])));
    scratch.put("a.csv", "k,y\na,10\nb ,20\n");
    for (trained, scored) in [("data.parquet", "a.csv"), ("a.csv", "data.parquet")] {
        scratch.train(&format!("{trained} --solver newton")).exits(0);
        assert_all_close(&scratch.predictions(scored), &[10.0, 20.0]);
    }
}

#[test]
fn an_accountant_s_dash_is_zero() {
    let scratch = Scratch::new();
    scratch.put("a.csv", "id,y\n1,\" $1,200.00 \"\n2, $-   \n3, $(600.00)\n");
    scratch.train("a.csv --formula y~1").exits(0);
    assert_all_close(&scratch.estimates(), &[200.0]);
}

#[test]
fn warnings_name_unseen_levels_and_lookalikes() {
    let levels = strings(vec!["Paris", "paris", "Paris ", "Rome"]);
    let scratch = Scratch::with(&table([("k", levels), ("y", floats(&[1.0, 2.0, 3.0, 4.0]))]));
    scratch.write("new.parquet", &table([("k", strings(vec!["d", "c", "Rome", "b", "a", "a"]))]));
    let run = scratch.train("data.parquet").says(r#""Paris", "Paris ", "paris" in "k""#);
    assert_eq!(run.stderr.matches("differ only").count(), 1);
    for flags in ["", "--formula y~(1|k)"] {
        scratch.train(&format!("data.parquet {flags}")).exits(0);
        scratch
            .run("predict new.parquet --model model.json --output -")
            .says(r#"5 rows with an unseen level, such as "a", "b", "c";"#);
    }
}

#[test]
fn a_boolean_is_a_factor_where_that_adds_a_coefficient() {
    let flag: ArrayRef = Arc::new(BooleanArray::from(vec![false, false, false, true, true, true]));
    let (x, y) = (floats(&[1.0, 2.0, 3.0].repeat(2)), floats(&[-2.0, -4.0, -6.0, 4.0, 7.0, 10.0]));
    let scratch = Scratch::with(&table([("x", x), ("flag", flag), ("y", y)]));
    for (formula, names, estimates) in [
        (
            "flag+flag:x",
            vec!["(intercept)", "flag", "flag[false]:x", "flag[true]:x"],
            [0.0, 1.0, -2.0, 3.0],
        ),
        ("x*flag", vec!["(intercept)", "x", "flag", "x:flag"], [0.0, -2.0, 1.0, 5.0]),
        (
            "0+flag+x:I(flag>0)",
            vec!["flag[false]", "flag[true]", "x:I(flag > 0)[0]", "x:I(flag > 0)[1]"],
            [0.0, 1.0, -2.0, 3.0],
        ),
    ] {
        scratch.train(&format!("data.parquet --solver newton --formula y~{formula}")).exits(0);
        assert_eq!(scratch.names(), names);
        assert_all_close(&scratch.estimates(), &estimates);
    }
}

#[test]
fn an_enum_is_text() {
    let (scratch, schema) = (
        Scratch::new(),
        parse_message_type("message m { required binary k (ENUM); required double y; }").unwrap(),
    );
    let mut writer =
        SerializedFileWriter::new(scratch.create("a.parquet"), schema.into(), Default::default())
            .unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<ByteArrayType>().write_batch(&["A".into(), "B".into()], None, None).unwrap();
    column.close().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<DoubleType>().write_batch(&[1.0, 3.0], None, None).unwrap();
    column.close().and_then(|()| group.close()).unwrap();
    writer.close().unwrap();
    scratch.train("a.parquet --solver newton").exits(0);
    scratch.assert_estimates(&json!({"(intercept)": 1.0, "k[B]": 2.0}), 1e-9);
}

#[test]
fn a_column_with_no_values_has_no_type() {
    let scratch = Scratch::new();
    scratch.write("lake/1.parquet", &two(floats(&[f64::NAN; 2])));
    scratch.write("lake/2.arrow", &two(Arc::new(Int64Array::from(vec![None, None]))));
    scratch.write("lake/3.parquet", &two(strings(vec!["a", "b"])));
    scratch.train("lake --solver newton").exits(0);
    assert_all_close(&scratch.predictions("lake"), &[15.0, 15.0, 15.0, 15.0, 10.0, 20.0]);
    scratch.write("lake/4.parquet", &two(floats(&[f64::NAN, 1.0])));
    scratch.train("lake").exits(1).says("4.parquet").says("floating-point numbers").says("text");
}

#[test]
fn the_gate_reads_rows_as_the_existing_model_does() {
    let scratch = Scratch::new();
    scratch.put(
        "old.csv",
        "k,c,x,y\n007,NA,1,1\n008,NA,2,12\nA1,,3,3\n007,DE,-999,25\n008,DE,1,31\n007,NA,2,2\n"
            .to_owned()
            + &"007,NA,3,3\n".repeat(9),
    );
    scratch.put("new.csv", "k,c,x,y\n007,NA,1,1\n008,NA,2,13\n007,DE,-999,25\n008,DE,1,30\n");
    scratch.put("check.csv", scratch.bytes("new.csv"));
    scratch.train("old.csv --categorical k --null=-999 --solver newton").exits(0);
    let loss = scratch.loss("check.csv");
    let report = scratch
        .train("new.csv --validate check.csv --max-loss-increase 0.02 --solver newton")
        .json();
    assert_close(number(&report["previous_validation_loss"]), loss, 1e-9);
}

#[test]
fn an_update_keeps_the_names_of_its_levels() {
    let scratch = Scratch::with(&two(strings(vec!["US ", "DE "])));
    scratch.put("next.csv", "k,y\n FR,30\n");
    for input in ["data.parquet", "next.csv"] {
        scratch.train(&format!("{input} --solver newton --update model.json")).exits(0);
    }
    assert_all_close(&scratch.predictions("data.parquet"), &[10.0, 20.0]);
}

#[test]
fn a_word_that_was_text_in_a_comparison_stays_text() {
    let scratch = Scratch::new();
    scratch.put("a.csv", "k,y\nNA,5\nDE,1\nN/A,1\n,90\n");
    scratch.train("a.csv --solver newton --formula y~I(k=='NA')").exits(0);
    scratch.put("new.csv", "k,n\nNA,1\nN/A,1\n");
    assert_all_close(&scratch.predictions("new.csv"), &[5.0, 1.0]);
}

#[test]
fn a_filter_tells_long_integers_apart() {
    let (scratch, stem) = (Scratch::new(), "1".repeat(45));
    scratch.put("a.csv", format!("id,y\n{stem}1,1\n{stem}2,2\n{stem}3,4\n"));
    for (filter, rows) in [(format!("id={stem}2"), 1), ("id>0.5".to_owned(), 3)] {
        assert_eq!(
            scratch.train(&format!("a.csv --formula y~1 --where {filter}")).json()["rows_used"],
            rows
        );
    }
}

#[test]
fn a_boolean_label_is_the_same_in_any_spelling() {
    let scratch = Scratch::new();
    scratch.put("lake/1.csv", "y\nTrue\nFalse\nFalse\nFalse\n");
    scratch.write("lake/2.parquet", &table([("y", floats(&[1.0, 0.0, 0.0, 0.0]))]));
    scratch.write("lake/3.parquet", &table([("y", strings(vec!["TRUE", "no", "no", "no"]))]));
    for input in ["lake/1.csv", "lake/2.parquet", "lake/3.parquet", "lake"] {
        scratch
            .train(&format!(
                "{input} --formula y~1 --family binomial --positive True --solver newton"
            ))
            .exits(0);
        assert_all_close(&scratch.estimates(), &[(1f64 / 3.0).ln()]);
    }
    scratch
        .train("lake --formula y~1 --family binomial --positive no")
        .exits(1)
        .says("2.parquet")
        .says("holds no text");
}

#[test]
fn a_kept_word_stays_as_written_though_the_model_takes_it_for_null() {
    let scratch = Scratch::new();
    scratch.put("a.csv", "k,y\nNA,5\nDE,1\nFR,2\nDE,1\n");
    scratch.train("a.csv --solver newton").exits(0);
    assert!(scratch.names().contains(&"k[missing]".to_owned()));
    scratch
        .run("predict a.csv --model model.json --keep k --where «k is null» --output out.csv")
        .exits(0);
    let written = String::from_utf8(scratch.bytes("out.csv")).unwrap();
    let (kept, prediction) = written.lines().nth(1).unwrap().split_once(',').unwrap();
    assert_eq!((kept, written.lines().count()), ("NA", 2));
    assert_close(prediction.parse().unwrap(), 5.0, 1e-9);
}

#[test]
fn text_in_no_normal_form_is_exported_only_where_it_can_be_matched() {
    let scratch = Scratch::new();
    // The ohm sign composes to omega, and the other accent is decomposed.
    for (level, term, status) in
        [("5 \u{2126}", "unit", 1), ("e\u{301}", "unit", 0), ("e\u{301}", "I(unit<'f')", 1)]
    {
        scratch.put("a.csv", format!("x,unit,y\n1,{level},5\n2,V,1\n4,V,2\n3,{level},7\n"));
        scratch.train(&format!("a.csv --formula y~x+{term}")).exits(0);
        for flags in ["sql", "sql --dialect sqlite", "sql --dialect spark", "onnx"] {
            let format = flags.split(' ').next().unwrap();
            let run = scratch
                .run(&format!("export model.json --output model.{format} --format {flags}"))
                .exits(status);
            assert_eq!(run.stderr.contains("\"unit\""), status == 1);
        }
        for flags in ["sql --dialect duckdb", "sql --dialect postgres", "table"] {
            scratch.run(&format!("export model.json --output - --format {flags}")).exits(0);
        }
    }
}

//! The one rule for times: instants are read in the model's zone, and times on the wall as they stand.

use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, RecordBatch, TimestampMillisecondArray};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ArrowWriter, encode_arrow_schema};
use parquet::data_type::{Int96, Int96Type};
use parquet::file::metadata::KeyValue;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::support::*;

/// 2026-01-01 00:00 UTC, in hours since 1970. New York is then 5 hours behind, and Paris 1 ahead.
const NEW_YEAR: i64 = 490_896;

fn hours(all: &[i64], zone: Option<&str>) -> ArrayRef {
    Arc::new(
        TimestampMillisecondArray::from_iter_values(
            all.iter().map(|it| (NEW_YEAR + it) * 3_600_000),
        )
        .with_timezone_opt(zone),
    )
}

/// Two days, in which `y` is the hour on the wall that is `ahead` of the stored one.
fn days(zone: Option<&str>, ahead: i64) -> RecordBatch {
    let all = Vec::from_iter(0..48);
    table([
        ("t", hours(&all, zone)),
        ("y", floats(&each(48, |it| (it as i64 + ahead).rem_euclid(24) as f64))),
    ])
}

fn score(scratch: &Scratch, hour: i64, zone: Option<&str>) -> f64 {
    scratch.write("new.parquet", &table([("t", hours(&[hour], zone))]));
    (scratch.predictions("new.parquet")[0] * 1e6).round() / 1e6
}

#[test]
fn the_model_fixes_its_zone() {
    for (zone, ahead) in [(Some("Europe/Paris"), 1), (None, 0)] {
        let scratch = Scratch::with(&days(zone, ahead));
        scratch.train("data.parquet --solver newton --formula y~hour(t)").exits(0);
        assert_eq!(score(&scratch, 8, None), 8.0);
        for stored in ["UTC", "America/New_York", "+05:30"] {
            assert_eq!(score(&scratch, 8, Some(stored)), (8 + ahead) as f64);
        }
        scratch.put("new.csv", "t\n2026-01-01T10:00:00+02:00\n");
        assert_all_close(&scratch.predictions("new.csv"), &[(8 + ahead) as f64]);
    }
}

#[test]
fn tz_takes_a_time_with_no_zone_as_utc() {
    let scratch = Scratch::with(&days(None, 1));
    scratch.train("data.parquet --solver newton --formula y~hour(t,tz='Europe/Paris')").exits(0);
    assert_eq!([score(&scratch, 8, None), score(&scratch, 8, Some("America/New_York"))], [9.0; 2]);
}

#[test]
fn no_file_borrows_the_zone_of_another() {
    let scratch = Scratch::new();
    scratch.write("lake/1.parquet", &days(Some("UTC"), 1));
    scratch.write("lake/2.parquet", &days(Some("Europe/Paris"), 1));
    scratch.write("lake/3.parquet", &days(None, 0));
    scratch.train("lake --solver newton --formula y~hour(t)").exits(0);
    assert!(scratch.loss("lake") < 1e-12);
    // Noon in Paris is the twelfth row of each file of instants, and the thirteenth on the wall.
    let early = "--where «t < '2026-01-01 12:00:00'»";
    assert_eq!(scratch.evaluate(&format!("lake {early}"))["rows"], 11 + 11 + 12);
    assert_eq!(scratch.evaluate(&format!("lake/1.parquet {early}"))["rows"], 11);
    assert_eq!(
        scratch.train(&format!("lake --formula y~1 {early}")).json()["rows_used"],
        11 + 11 + 12
    );
    assert_eq!(
        scratch.train("lake --formula y~1 --where «t < '2026-01-01 11:00:00Z'»").json()["rows_used"],
        11 + 11 + 12
    );
}

#[test]
fn validation_files_have_no_say_in_the_zone() {
    let scratch = Scratch::with(&days(None, 0));
    scratch.write("later.parquet", &days(Some("America/New_York"), 0));
    let report = scratch
        .train("data.parquet --validate later.parquet --solver newton --formula y~hour(t)")
        .json();
    assert!(number(&report["validation_loss"]) < 1e-12);
}

#[test]
fn a_zone_survives_a_change_of_unit() {
    // pyarrow stores seconds as milliseconds, and keeps the zone only in its hint.
    let (scratch, stored) = (Scratch::new(), days(Some("UTC"), -5));
    let seconds = DataType::Timestamp(TimeUnit::Second, Some("America/New_York".into()));
    let hint =
        Schema::new(vec![Field::new("t", seconds, true), Field::new("y", DataType::Float64, true)]);
    let options = ArrowWriterOptions::new().with_skip_arrow_metadata(true);
    let mut writer =
        ArrowWriter::try_new_with_options(scratch.create("data.parquet"), stored.schema(), options)
            .unwrap();
    writer.append_key_value_metadata(KeyValue::new(
        ARROW_SCHEMA_META_KEY.to_owned(),
        encode_arrow_schema(&hint),
    ));
    writer.write(&stored).and_then(|()| writer.close()).unwrap();
    scratch.train("data.parquet --solver newton --formula y~hour(t)").exits(0);
    assert_eq!([score(&scratch, 12, Some("UTC")), score(&scratch, 12, None)], [7.0, 12.0]);
}

#[test]
fn int96_is_an_instant_at_any_depth() {
    let scratch = Scratch::new();
    let flat = days(Some("America/New_York"), -5);
    scratch.write("data.parquet", &table([("s.t", flat["t"].clone()), ("y", flat["y"].clone())]));
    scratch.train("data.parquet --solver newton --formula y~hour(s.t)").exits(0);
    let schema =
        parse_message_type("message m { required group s { required int96 t; } }").unwrap();
    let mut writer = SerializedFileWriter::new(
        scratch.create("spark.parquet"),
        schema.into(),
        Default::default(),
    )
    .unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    // Noon UTC on the Julian days of 2026-01-01 and of 9999-12-31.
    let noon = 43_200_000_000_000u64;
    let values =
        [2_461_042, 5_373_484].map(|day| Int96::from(vec![noon as u32, (noon >> 32) as u32, day]));
    column.typed::<Int96Type>().write_batch(&values, None, None).unwrap();
    column.close().and_then(|()| group.close()).unwrap();
    writer.close().unwrap();
    assert_all_close(&scratch.predictions("spark.parquet"), &[7.0, 7.0]);
}

#[test]
fn a_date_is_midnight_in_the_other_side_s_zone() {
    let dates: ArrayRef = Arc::new(Date32Array::from(vec![NEW_YEAR as i32 / 24; 4]));
    let columns = [
        ("t", hours(&[1, 4, 5, 13], Some("America/New_York"))),
        ("d", dates),
        ("y", floats(&[0.0, 0.0, 1.0, 1.0])),
    ];
    let scratch = Scratch::with(&table(columns));
    for test in ["t>=d", "d<=t", "t>='2026-01-01'", "'2026-01-01T05:00:00Z'<=t"] {
        assert_eq!(
            scratch.train(&format!("data.parquet --formula y~1 --where {test}")).json()["rows_used"],
            2,
            "{test}"
        );
        scratch.train(&format!("data.parquet --solver newton --formula y~I({test})")).exits(0);
        assert!(scratch.loss("data.parquet") < 1e-12, "{test}");
    }
}

#[test]
fn an_hour_that_the_clocks_skip_or_repeat_can_be_compared_with() {
    // The clocks of Paris go forward at 01:00 UTC on 29 March, and back at 01:00 UTC on 25 October.
    let (spring, autumn) = (87 * 24, 297 * 24);
    let all = [spring, spring + 1, spring + 2, autumn, autumn + 1];
    let scratch = Scratch::with(&table([
        ("t", hours(&all, Some("Europe/Paris"))),
        ("y", floats(&[1.0, 2.0, 3.0, 4.0, 5.0])),
    ]));
    for (time, rows) in [("2026-03-29T02:30:00", 2), ("2026-10-25T02:30:00", 4)] {
        assert_eq!(
            scratch.train(&format!("data.parquet --formula y~1 --where t<'{time}'")).json()["rows_used"],
            rows
        );
    }
}

#[test]
fn compact_times_are_times() {
    let scratch = Scratch::new();
    let rows =
        String::from_iter((1..=12).map(|month| format!("2014{month:02}13T000000,{month}\n")));
    scratch.put("a.csv", format!("sold,y\n{rows}"));
    assert_eq!(
        scratch.train("a.csv --formula y~1 --where sold>='2014-07-01'").json()["rows_used"],
        6
    );
    scratch.train("a.csv --solver newton --formula y~month(sold)").exits(0);
    scratch.put("b.csv", "sold\n20150413\n");
    assert_all_close(&scratch.predictions("b.csv"), &[4.0]);
}

#[test]
fn times_with_and_without_an_offset_do_not_mix_in_a_file() {
    let scratch = Scratch::new();
    scratch.put("a.csv", "t,y\n2026-01-01 08:00+02:00,1\n2026-01-01 08:00,2\n");
    scratch.train("a.csv --formula y~hour(t)").exits(1).says("line 3").says("no offset from UTC");
}

#[test]
fn folders_may_be_times_and_give_way_to_finer_ones() {
    let scratch = Scratch::new();
    for hour in 10..14 {
        let folder = format!("hours/t=2026-01-01%20{hour}%3A00%3A00.000000");
        scratch.write(&format!("{folder}/a.parquet"), &table([("y", floats(&[hour.into()]))]));
    }
    for filter in ["t>='2026-01-01T12:00:00'", "«t <= '2026-01-01 11:00:00'»"] {
        assert_eq!(
            scratch.train(&format!("hours --formula y~1 --where {filter}")).json()["rows_used"],
            2
        );
    }
    scratch.write("days/t=2026-01-01/a.parquet", &days(None, 0).slice(0, 24));
    scratch.write("days/t=2026-01-02/a.parquet", &days(None, 0).slice(24, 24));
    scratch.train("days --formula y~hour(t) --solver newton").exits(0);
    assert!(scratch.loss("days") < 1e-12);
}

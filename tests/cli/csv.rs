//! CSV as people save it.

use std::fs;
use std::io::Write;

use arrow::csv::WriterBuilder;
use flate2::write::GzEncoder;
use serde_json::json;

use crate::support::*;

fn houses() -> String {
    fs::read_to_string(fixture("houses.csv")).unwrap().replace('"', "")
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The houses, with `change` made to each field below the header.
fn with_fields(delimiter: &str, change: impl Fn(usize, &str) -> String) -> String {
    let line = |(number, line): (usize, &str)| {
        let field =
            |(at, it): (usize, &str)| if number == 0 { it.to_owned() } else { change(at, it) };
        Vec::from_iter(line.split(',').enumerate().map(field)).join(delimiter) + "\n"
    };
    houses().lines().enumerate().map(line).collect()
}

fn grouped(price: &str, mark: char) -> String {
    format!("{}{mark}{}", &price[..price.len() - 3], &price[price.len() - 3..])
}

#[test]
fn the_houses_give_the_clean_fit_however_they_are_saved() {
    let clean = houses();
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        Vec::from_iter(format!("\u{feff}{clean}").encode_utf16().flat_map(order))
    };
    let (head, tail) = clean.as_bytes().split_at(9999);
    let texts = [
        ("plain", clean.clone()),
        ("semicolons", clean.replace(',', ";")),
        ("tabs", clean.replace(',', "\t")),
        ("bars", clean.replace(',', "|")),
        ("decimal commas", clean.replace(',', ";").replace('.', ",")),
        (
            "quoted decimal commas",
            with_fields(",", |_, it| format!("\"{}\"", it.replace('.', ","))),
        ),
        (
            "dollars",
            with_fields(",", |at, it| {
                if at == 5 { format!("\"${}\"", grouped(it, ',')) } else { it.into() }
            }),
        ),
        (
            "euros",
            with_fields(";", |at, it| {
                if at == 5 { format!("{} €", grouped(it, '.')) } else { it.replace('.', ",") }
            }),
        ),
        ("a byte-order mark", format!("\u{feff}{clean}")),
        ("CRLF", clean.replace('\n', "\r\n")),
        ("CR", clean.replace('\n', "\r")),
        ("no last line end", clean.trim_end().to_owned()),
        ("padding", clean.replace(',', " , ").replace('\n', " \n")),
        ("NA", clean.replace(",,", ",NA,")),
        ("empty rows", format!("\n\n{}", clean.replace("00\n1", "00\n\n,,,,,\n1"))),
        ("a title", format!("House prices, 2026\n\n{clean}")),
        ("a padded title", format!("House prices,,,,,\r\n,,,,,\r\n{clean}")),
        ("a last separator", clean.replace('\n', ",\n")),
        ("a capital", clean.replacen("price", "Price", 1)),
    ];
    let others = [
        ("UTF-16", utf16(u16::to_le_bytes)),
        ("UTF-16, big end first", utf16(u16::to_be_bytes)),
        ("gzip in two parts", [gzip(head), gzip(tail)].concat()),
        ("zstd", zstd::encode_all(clean.as_bytes(), 1).unwrap()),
    ];
    let scratch = Scratch::new();
    for (form, bytes) in
        texts.map(|(form, text)| (form, text.into_bytes())).into_iter().chain(others)
    {
        println!("{form}");
        scratch.put("houses.csv", bytes);
        let report = scratch.train("houses.csv --target price --solver newton").exits(0).json();
        assert_eq!(report["rows_used"], 2000);
        scratch.assert_estimates(&expected()["houses"]["estimates"], 1e-9);
    }
    assert_close(scratch.loss("houses.csv"), number(&expected()["houses"]["mse"]), 1e-9);
}

#[test]
fn what_is_unclear_is_refused_by_line_and_a_flag_settles_it() {
    let scratch = Scratch::new();
    let cases: [(&[u8], &str, &str); 10] = [
        (
            b"x,y\n1,5\n\n2,8\n-,9\n4,14\n",
            "line 5: column \"x\" is \"-\"",
            "--null - --missing drop",
        ),
        (b"x,y\n\"1,000\",3002\n2,8\n", "line 2: column \"x\" is \"1,000\"", "--decimal ."),
        (b"x;y\n1.000;3.002\n2;8\n", "--decimal", "--decimal ,"),
        (b"x,y,k\n1,5,caf\xe9\n2,8,caf\xe9\n", "line 2: column \"k\"", "--encoding latin1"),
        (b"x\0,\0y\0\n\x001\0,\x005\0\n\x002\0,\08\0", "--encoding", "--encoding utf-16le"),
        (b"x,y,k\n1,5,\"a\n2,8,\"a\n", "line 2: a quote", "--quoting none"),
        (b"x,y,k\n1,5,\"a\\\"b,c\"\n2,8,\"a\\\"b,c\"\n", "backslash", "--quoting backslash"),
        (b"x:y\n1:5\n2:8\n", "does not exist", "--delimiter :"),
        (b"Sales, 2026\nx,y\n1,5\n2,8\n", "does not exist", "--header-line 2"),
        (b"x,y\n1,5\n2,8\nSource: a survey\n", "line 4: the row has 1 field", ""),
    ];
    for (bytes, reason, flags) in cases {
        scratch.put("data.csv", bytes);
        scratch.train("data.csv").exits(1).says("data.csv").says(reason);
        if !flags.is_empty() {
            scratch.train(&format!("data.csv {flags}")).exits(0);
            scratch.assert_estimates(&json!({"(intercept)": 2, "x": 3}), 1e-9);
        }
    }
    scratch.put("data.csv", "1.5,5\n2,8\n");
    scratch.train("data.csv").exits(1).says("looks like a row of numbers");
}

/// Several blocks, with line ends and quotes within fields.
fn long_text(last: &str) -> String {
    let row =
        |at: usize| format!("{},\"a \"\"{}\"\"\nb\",{}\n", at % 1000, at % 3, 2 + 3 * (at % 1000));
    format!("x,k,y\n{}{last}", String::from_iter((0..MANY).map(row)))
}

#[test]
fn a_stray_word_far_down_names_its_line_unless_the_column_is_levels() {
    let scratch = Scratch::new();
    scratch.put("data.csv", long_text("oops,a,1\n"));
    scratch.train("data.csv").exits(1).says("line 600,002: column \"x\" is \"oops\"");
    scratch.train("data.csv --skip-bad-files").exits(1);
    scratch.train("data.csv --categorical x --exclude k --max-levels 2000").exits(0);
    assert!(scratch.names().contains(&"x[oops]".to_owned()));

    scratch.put("data.csv", format!("x,y\n{}{}", "unknown,1\n".repeat(3000), "2,1\n".repeat(4000)));
    scratch.train("data.csv").exits(1).says("line 2: column \"x\" is \"unknown\"");
}

#[test]
fn a_column_may_start_empty_and_may_widen_late() {
    let scratch = Scratch::new();
    scratch.put("data.csv", format!("x,z,y\n{}0.5,1,3.5\n2,2,8\n", "1,,5\n3,,11\n".repeat(MANY)));
    scratch.train("data.csv --solver newton").exits(0);
    assert_eq!(scratch.names(), ["(intercept)", "x", "z", "z[missing]"]);
    let run = scratch.run("predict data.csv --model model.json --keep x --where z=1 --output -");
    assert!(run.exits(0).stdout.starts_with("x,prediction\n0.5,3."));
}

#[test]
fn a_compressed_file_that_ends_early_is_an_error() {
    let (scratch, text) = (Scratch::new(), long_text(""));
    for (name, bytes) in [
        ("a.csv.gz", gzip(text.as_bytes())),
        ("a.csv.zst", zstd::encode_all(text.as_bytes(), 1).unwrap()),
    ] {
        for length in [bytes.len() / 2, bytes.len() - 2] {
            scratch.put(name, &bytes[..length]);
            scratch.train(name).exits(1).says(name).says("cut short");
        }
    }
    assert!(!scratch.path("model.json").exists());
    scratch.put("b.csv", "x,y\n1,5\n2,8\n");
    assert_eq!(scratch.train(". --skip-bad-files").exits(0).json()["rows_read"], 2);
}

#[test]
fn text_resumes_to_the_same_bytes_at_any_thread_count_and_leaves_no_file() {
    let scratch = Scratch::new();
    for day in 1..3 {
        let mut writer = WriterBuilder::new().build(scratch.create(&format!("lake/{day}.csv")));
        writer.write(&day_of_data(day, 100_000)).unwrap();
        scratch.write(&format!("parquet/{day}.parquet"), &day_of_data(day, 100_000));
    }
    fs::create_dir(scratch.path("spill")).unwrap();
    scratch.train("parquet --holdout 0 --solver newton").exits(0);
    let exact = scratch.named_estimates();
    scratch.train("lake --solver newton").exits(0);
    scratch.assert_estimates(&exact, 1e-9);

    let flags = "lake --holdout 0.1 --temp-dir spill";
    scratch.train(&format!("{flags} --threads 1")).exits(0);
    let unbroken = scratch.bytes("model.json");
    let life =
        |life: usize| scratch.train(&format!("{flags} --max-time 0s --threads {}", 1 + life % 4));
    assert_eq!(
        (0..200).map(life).find(|it| it.status != 75).unwrap().exits(0).json()["resumed"],
        true
    );
    assert_eq!(scratch.bytes("model.json"), unbroken);
    assert_eq!(scratch.path("spill").read_dir().unwrap().count(), 0);
    scratch.train("lake --temp-dir nowhere").exits(1).says("--temp-dir");
}

#[test]
fn dates_are_dates_in_any_spelling_that_is_clear() {
    let scratch = Scratch::new();
    let write = |[a, b]: [&str; 2]| {
        scratch.put("data.csv", format!("day,x,y\n{a},1,5\n{a},2,8\n{b},2,0\n"))
    };
    let spellings = [
        ["2026-02-01", "2026-01-13"],
        ["2026-02-01T00:30:00Z", "2026-02-01 00:30:00+01"],
        ["2/1/2026", "1/13/2026"],
        ["01/02/26 9:05 PM", "13/01/26 10:00 AM"],
        ["01.02.2026", "13.01.2026"],
        ["\"Feb 1, 2026\"", "\"January 13, 2026\""],
    ];
    let february = "data.csv --where «day >= '2026-02-01'»";
    for days in spellings {
        write(days);
        assert_eq!(scratch.train(february).exits(0).json()["rows_used"], 2, "{days:?}");
        assert_eq!(scratch.names(), ["(intercept)", "x"]);
    }
    write(["01/02/2026", "03/01/2026"]);
    scratch.train("data.csv").exits(0).says("leaving out column \"day\"");
    scratch.train(february).exits(1).says("--date-format");
    let report = scratch.train(&format!("{february} --date-format %d/%m/%Y")).exits(0).json();
    assert_eq!(report["rows_used"], 2);
}

#[test]
fn codes_stay_text_where_the_model_or_their_zeros_say_so() {
    let scratch = Scratch::new();
    scratch.put("old.csv", "zip,y\n01234,1\n1234,5\nK1A,9\nK2B,9\nK3C,9\nNA,3\n");
    scratch.train("old.csv").exits(0).says("such as NA as missing");
    scratch.put("new.csv", "id,zip\n007,01234\n008,1234\n");
    let predictions = scratch.predictions("new.csv");
    assert_close(predictions[0], 1.0, 1e-9);
    assert_close(predictions[1], 5.0, 1e-9);
    let run = scratch.run("predict new.csv --model model.json --keep id --output -").exits(0);
    assert!(run.stdout.contains("\n007,"));
    scratch.train("old.csv --null «»").exits(0);
    assert!(scratch.names().contains(&"zip[NA]".to_owned()));
}

#[test]
fn what_may_be_misread_is_refused_or_warned_of() {
    let scratch = Scratch::new();
    let train = |rows: usize, field: &dyn Fn(usize) -> String, separator: &str, flags: &str| {
        let lines = (0..rows)
            .map(|row| format!("{}{separator}{}{separator}{}\n", row % 7, field(row), row % 5));
        scratch.put("a.csv", ["x", "v", "y\n"].join(separator) + &String::from_iter(lines));
        scratch.train(&format!("a.csv {flags}"))
    };
    let ditto = |row: usize| if row % 20 == 10 { "\"" } else { "a" }.to_owned();
    train(40, &ditto, ",", "")
        .exits(0)
        .says("line 12: the text between two quotes looks like rows");
    train(40, &|row| format!("{row} kg"), ",", "").exits(0).says("numbers with a unit");
    train(40, &|row| format!("R$ {row}"), ",", "").exits(0).says("numbers with a unit");
    let late = |row: usize| if row < 3000 { "-".to_owned() } else { format!("{},5", row % 9) };
    train(4000, &late, ";", "").exits(1).says("mostly numbers");
    train(40, &|row| ["999", "1.537"][row % 2].to_owned(), "\t", "").exits(1).says("--decimal");
    let flags = "--features x --where v<'2026-02-01' --date-format";
    train(40, &|_| "28/01/2026".to_owned(), ",", &format!("{flags} %m/%d/%Y"))
        .exits(1)
        .says("dates as %m/%d/%Y");
    let zoned =
        train(40, &|_| "2026-02-01_01:00+0200".to_owned(), ",", &format!("{flags} %F_%R%z"));
    assert_eq!(zoned.exits(0).json()["rows_used"], 40);
    train(40, &|row| ["1.1", "1.10"][row % 2].to_owned(), ",", "--categorical v").exits(0);
    assert_eq!(scratch.names()[2], "v[1.10]");

    scratch.put("cut.csv", "x,v,y\n1,1.10,3\n4,1");
    scratch
        .train("a.csv cut.csv --categorical v --skip-bad-files")
        .exits(0)
        .says("skipping cut.csv");
}

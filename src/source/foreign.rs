//! Naming the formats that are not read, so that an error can say what a file is.

use crate::error::Error;

const SIGNATURES: [(&[u8], &str); 11] = [
    (b"PK\x03\x04", "a ZIP archive or an Excel workbook"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook"),
    (b"ORC\n", "ORC"),
    (b"ORC\x11", "ORC"),
    (b"Obj\x01", "Avro"),
    (b"FEA1", "Feather version 1"),
    (b"SQLite format", "a SQLite database"),
    (b"\x89HDF", "HDF5"),
    (b"\x93NUMPY", "a NumPy array"),
    (b"BZh91AY", "compressed with bzip2"),
    (b"\xfd7zXZ", "compressed with xz"),
];

/// Returns the error for a file that begins with `start`, if that shows a format which is not read.
pub fn refusal(start: &[u8]) -> Option<Error> {
    let mut lines =
        start.split(|&it| it == b'\n').map(<[u8]>::trim_ascii).filter(|it| !it.starts_with(b"#"));
    let line = lines.find(|it| !it.is_empty())?;
    let is_object = |text: &[u8]| {
        matches!(text.strip_prefix(b"{").map(<[u8]>::trim_ascii), Some([] | [b'"', ..]))
    };
    let format = match SIGNATURES.iter().find(|it| start.starts_with(it.0)) {
        Some((_, format)) => format,
        None if is_object(line) && line.ends_with(b"}") => "JSON Lines",
        None if is_object(line)
            || line.strip_prefix(b"[").is_some_and(|it| it.is_empty() || is_object(it)) =>
        {
            "JSON"
        }
        None if [line].into_iter().chain(lines.next()).any(is_libsvm) => "in libsvm format",
        None => return None,
    };
    let problem = format!(
        "this is {format}, which streamfit does not read; convert it to Parquet, Arrow or CSV"
    );
    Some(Error::data(problem).unreadable())
}

/// Returns whether a line is a number, and then pairs such as `3:0.5`.
fn is_libsvm(line: &[u8]) -> bool {
    let mut words = str::from_utf8(line)
        .unwrap_or_default()
        .split(' ')
        .take_while(|it| !it.starts_with('#'))
        .take(8);
    let is_pair = |word: &str| {
        word.split_once(':').is_some_and(|(index, value)| {
            (index == "qid" || index.parse::<u64>().is_ok()) && value.parse::<f64>().is_ok()
        })
    };
    words.next().is_some_and(|it| it.parse::<f64>().is_ok())
        && words.next().is_some_and(is_pair)
        && words.all(is_pair)
}

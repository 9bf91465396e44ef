//! A rating table as CSV.

use std::borrow::Cow;

use crate::error::{Error, Result};
use crate::model::Rating;

pub fn write(ratings: &[Rating]) -> Result<Vec<u8>> {
    let member = ratings
        .iter()
        .find_map(|it| it.class.as_ref().map(|_| "class").or(it.group.as_ref().map(|_| "group")));
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer
        .write_record(
            ["term", "level", "estimate", "relativity", "weight"].into_iter().chain(member),
        )
        .map_err(Error::caused)?;
    let text = |it: Option<&String>| it.map_or(String::new(), |it| escape(it).into_owned());
    for Rating { term, level, estimate, relativity, weight, class, group } in ratings {
        let numbers = [estimate, relativity, weight]
            .map(|it| it.map_or(String::new(), |it| format!("{:?}", it + 0.0)));
        let fields = [text(Some(term)), text(level.as_ref())].into_iter().chain(numbers);
        writer
            .write_record(fields.chain(member.map(|_| text(class.as_ref().or(group.as_ref())))))
            .map_err(Error::caused)?;
    }
    writer.into_inner().map_err(Error::data)
}

/// Puts `'` before text that starts like a formula, which spreadsheets run however it is quoted.
pub fn escape(text: &str) -> Cow<'_, str> {
    match text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err() {
        true => format!("'{text}").into(),
        false => text.into(),
    }
}

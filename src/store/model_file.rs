//! The model file: JSON, with a version and a checksum around the model itself.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;

use serde::Deserialize;
use serde_json::value::RawValue;
use twox_hash::XxHash3_64;

use super::Replacement;
use crate::error::{Error, ErrorKind, Result};
use crate::model::Fitted;

const FORMAT: &str = "streamfit-model";
const VERSION: u64 = 1;

#[derive(Deserialize)]
struct Envelope<'a> {
    format: String,
    version: u64,
    /// Of the text of `model`, byte for byte.
    checksum: String,
    #[serde(borrow)]
    model: &'a RawValue,
}

fn checksum(text: &str) -> String {
    format!("xxh3:{:016x}", XxHash3_64::oneshot(text.as_bytes()))
}

pub fn model_text(fit: &Fitted) -> Result<String> {
    let model = serde_json::to_string_pretty(fit).map_err(|it| Error::new(ErrorKind::Model, it))?;
    let checksum = checksum(&model);
    Ok(format!(
        r#"{{"format": "{FORMAT}", "version": {VERSION}, "checksum": "{checksum}", "model": {model}}}"#
    ) + "\n")
}

/// Writes the model's file, ready to be committed.
pub fn stage_model(fit: &Fitted, path: &Path) -> Result<Replacement> {
    let (text, mut file) = (model_text(fit)?, Replacement::new(path)?);
    file.write_all(text.as_bytes()).map_err(|error| Error::io(path, "write it", error))?;
    Ok(file)
}

pub fn read_model(path: &Path) -> Result<Fitted> {
    let file = File::open(path).map_err(|error| Error::io(path, "open it", error))?;
    // Anything else, which may be a data file of any size, fails at its first byte.
    let (mut reader, mut bytes) = (BufReader::new(file), Vec::new());
    let read = match reader.fill_buf() {
        Ok([b'{', ..]) => reader.read_to_end(&mut bytes),
        _ => reader.take(64).read_to_end(&mut bytes),
    };
    read.map_err(|error| Error::io(path, "read it", error))?;
    parse_model(&bytes).map_err(|error| error.in_file(path))
}

pub fn parse_model(bytes: &[u8]) -> Result<Fitted> {
    let refuse = |problem: String| Error::new(ErrorKind::Model, problem);
    let unreadable = |error: serde_json::Error| {
        refuse(format!("this is not a streamfit model, or it is damaged: {error}"))
    };
    let envelope: Envelope = serde_json::from_slice(bytes).map_err(unreadable)?;
    if envelope.format != FORMAT {
        return Err(refuse("this is not a streamfit model".to_owned()));
    }
    if envelope.version != VERSION {
        return Err(refuse(format!(
            "the model has format version {}, and this release reads version {VERSION}; \
             upgrade streamfit",
            envelope.version
        )));
    }
    if envelope.checksum != checksum(envelope.model.get()) {
        let problem = "the model does not match its checksum: it is damaged, or has been edited";
        return Err(refuse(problem.to_owned()));
    }
    let fit: Fitted = serde_json::from_str(envelope.model.get()).map_err(unreadable)?;
    if fit.is_finite() {
        Ok(fit)
    } else {
        Err(refuse("the model's weights are damaged".to_owned()))
    }
}

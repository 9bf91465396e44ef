//! The model file: JSON, with a version and a checksum around the model itself.

mod absorbed;
mod convert;
mod posterior;
pub mod tables;
pub mod v1;
pub mod v2;

use std::hash::Hasher;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;

use serde::Deserialize;
use serde_json::value::RawValue;
use twox_hash::XxHash3_64;

use super::envelope::Checksummed;
use super::frozen::Frozen;
use super::{Place, Replacement, check_replacing, write_text};
use crate::error::{Error, ErrorKind, Result};
use crate::export::{ExportFormat, ExportOptions};
use crate::model::{Fitted, Model};
use crate::warning::{Warning, WarningCode};

const FORMAT: &str = "streamfit-model";
const VERSION: u64 = 2;

impl Model {
    /// Reads a model file, from this release or any earlier one. The path may be an `s3://` address.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        read_model(&Place::new(path))
    }

    /// Writes the model. Readers of `path` see the old file or the new, never a part of either.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        stage_model(&self.0, &Place::new(path))?.commit()
    }

    /// Writes [an export](Model::exported), whole or not at all.
    pub fn export(&self, path: impl AsRef<Path>, options: &ExportOptions) -> Result<()> {
        export(self, &Place::new(path), options)
    }

    /// Writes the expression of [`Model::to_sql`] likewise.
    pub fn save_sql(&self, path: impl AsRef<Path>) -> Result<()> {
        self.export(path, &ExportOptions::default())
    }
}

pub fn export(model: &Model, place: &Place, options: &ExportOptions) -> Result<()> {
    let bytes = model.exported(options)?;
    match options.format {
        ExportFormat::Sql => check_replacing(place, "sql", &["(", "EXP(", "ABS("]),
        ExportFormat::Onnx => check_replacing(place, "onnx", &["\u{8}\u{8}\u{12}"]),
        // A file of data is CSV too.
        ExportFormat::Table => check_replacing(place, "a rating table", &["term,lev"]),
    }?;
    write_text(place, bytes)
}

/// The two fields that every version of the format has.
#[derive(Deserialize)]
struct Label {
    format: String,
    version: u64,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    /// The hash of the text of `model`, byte for byte.
    checksum: String,
    #[serde(borrow)]
    model: &'a RawValue,
}

fn checksum(hash: u64) -> String {
    format!("xxh3:{hash:016x}")
}

/// Writes the whole file. The model may be large, so it is serialised twice and never held as text.
fn write_model(fit: &Fitted, file: impl Write) -> io::Result<()> {
    let (model, mut file) = (v2::Model::freeze(fit), BufWriter::with_capacity(1 << 16, file));
    let mut hashed = Checksummed(XxHash3_64::new(), io::sink());
    serde_json::to_writer_pretty(&mut hashed, &model)?;
    let checksum = checksum(hashed.0.finish());
    write!(
        file,
        r#"{{"format": "{FORMAT}", "version": {VERSION}, "checksum": "{checksum}", "model": "#
    )?;
    serde_json::to_writer_pretty(&mut file, &model)?;
    file.write_all(b"}\n").and_then(|()| file.flush())
}

/// Returns a hash of the model's file.
pub fn model_hash(fit: &Fitted) -> u64 {
    let mut hashed = Checksummed(XxHash3_64::new(), io::sink());
    write_model(fit, &mut hashed).map_or(0, |()| hashed.0.finish())
}

pub fn model_text(fit: &Fitted) -> Result<String> {
    let mut text = Vec::new();
    write_model(fit, &mut text).map_err(|it| Error::new(ErrorKind::Model, it))?;
    Ok(String::from_utf8(text).expect("JSON is UTF-8"))
}

/// Writes the model's file, ready to be committed.
pub fn stage_model(fit: &Fitted, place: &Place) -> Result<Replacement> {
    let mut file = Replacement::new(place)?;
    write_model(fit, &mut file).map_err(|error| Error::io(&place.path, "write it", error))?;
    Ok(file)
}

/// Returns the format version of the file, if it is a model of any release.
pub fn model_version(place: &Place) -> Option<u64> {
    let label: Label = serde_json::from_slice(&read_bytes(place).ok()?).ok()?;
    (label.format == FORMAT).then_some(label.version)
}

/// If `place` holds a later release's model, which is about to be replaced, copies it aside and returns a warning.
pub fn keep_later_model(place: &Place) -> Result<Option<Warning>> {
    if model_version(place).is_none_or(|version| version <= VERSION) {
        return Ok(None);
    }
    let copy = place.aside()?;
    place.copy_to(&copy)?;
    Ok(Some(WarningCode::LaterModel.says(format!(
        "replacing a later release's model, which is kept as {}",
        copy.path.display()
    ))))
}

pub fn read_model(place: &Place) -> Result<Model> {
    // The file's bytes are freed before the model is built.
    let stored = parse_stored(&read_bytes(place)?);
    stored.and_then(thaw).map(Model).map_err(|error| error.in_file(&place.path))
}

/// Returns the bytes of a file that should be a model.
pub fn read_bytes(place: &Place) -> Result<Vec<u8>> {
    let (path, file) = (&place.path, place.require()?);
    // A file that does not start with `{` may be data of any size, so only its start is read.
    let (mut reader, mut bytes) = (BufReader::new(file), Vec::new());
    let read = match reader.fill_buf() {
        Ok([b'{', ..]) => reader.read_to_end(&mut bytes),
        _ => reader.take(64).read_to_end(&mut bytes),
    };
    read.map_err(|error| Error::io(path, "read it", error))?;
    Ok(bytes)
}

/// Returns the most memory that reading the model takes.
pub fn bytes_to_load(place: &Place) -> Result<u64> {
    Ok(place.size()?.unwrap_or(0) * 5 / 2)
}

pub fn parse_model(bytes: &[u8]) -> Result<Fitted> {
    parse_stored(bytes).and_then(thaw)
}

fn refuse(problem: String) -> Error {
    Error::new(ErrorKind::Model, problem)
}

fn damaged(error: String) -> Error {
    refuse(format!("this is not a streamfit model, or it is damaged: {error}"))
}

fn parse_stored(bytes: &[u8]) -> Result<v2::Model> {
    let unreadable = |error: serde_json::Error| damaged(error.to_string());
    let label: Label = serde_json::from_slice(bytes).map_err(unreadable)?;
    if label.format != FORMAT {
        return Err(refuse("this is not a streamfit model".to_owned()));
    }
    if !(1..=VERSION).contains(&label.version) {
        return Err(refuse(format!(
            "the model has format version {}, and this release reads up to version {VERSION}; \
             upgrade streamfit",
            label.version
        )));
    }
    let envelope: Envelope = serde_json::from_slice(bytes).map_err(unreadable)?;
    if envelope.checksum != checksum(XxHash3_64::oneshot(envelope.model.get().as_bytes())) {
        let problem = "the model does not match its checksum: it is damaged, or has been edited";
        return Err(refuse(problem.to_owned()));
    }
    let stored = match label.version {
        1 => serde_json::from_str::<v1::Model>(envelope.model.get()).map(v2::Model::from),
        _ => serde_json::from_str(envelope.model.get()),
    };
    stored.map_err(unreadable)
}

fn thaw(stored: v2::Model) -> Result<Fitted> {
    let fit = stored.thaw().map_err(damaged)?;
    if fit.is_sound() { Ok(fit) } else { Err(refuse("the model's weights are damaged".to_owned())) }
}

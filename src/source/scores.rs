//! Telling the output of `predict` from data, so that scores which lie in a lake are not trained on.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{Fields, Schema};

use super::footer::{Footer, Format};
use super::open_file::OpenFile;
use super::{Access, Found, s3};
use crate::error::{counted, listed};
use crate::event::{Event, Observer};

/// The key of the mark in a schema's metadata.
const KEY: &str = "streamfit.predictions";

/// The files that one input led to.
#[derive(Default)]
pub struct Siblings {
    pub files: Vec<(PathBuf, Option<Arc<s3::Object>>)>,
    has_data: OnceLock<bool>,
}

/// Returns the mark for an output with these columns. It names them, so that it lapses in a table which another
/// program has made from ours, and whose metadata it has carried over.
pub fn mark(fields: &Fields) -> (String, String) {
    (
        KEY.to_owned(),
        serde_json::json!(Vec::from_iter(fields.iter().map(|it| it.name()))).to_string(),
    )
}

fn is_marked(schema: &Schema) -> bool {
    schema.metadata().get(KEY).is_some_and(|it| *it == mark(schema.fields()).1)
}

fn footer(found: &Found, access: &Access) -> Option<Footer> {
    let is_text = Format::of_name(&found.path.to_string_lossy()) == Some(Format::Csv);
    let file = OpenFile::new(found).ok().filter(|_| !is_text && found.member.is_none())?;
    Footer::read(found, &file, access, (access.machine.room(), &Default::default())).ok()
}

impl Siblings {
    pub fn of(files: &[Found]) -> Arc<Self> {
        let files = files.iter().map(|it| (it.path.clone(), it.object.clone())).collect();
        Arc::new(Self { files, has_data: OnceLock::new() })
    }
}

impl Found {
    /// Returns whether this file, which has `schema`, is output of `predict` in an input that also holds data.
    pub(super) fn is_stray_output(&self, schema: &Schema, access: &Access) -> bool {
        let is_data = |(path, object): &(PathBuf, Option<_>)| {
            let other = Found { object: object.clone(), ..Found::new(path.clone(), Path::new("")) };
            *path != self.path && footer(&other, access).is_none_or(|it| !is_marked(it.schema()))
        };
        is_marked(schema)
            && self
                .siblings
                .as_ref()
                .is_some_and(|all| *all.has_data.get_or_init(|| all.files.iter().any(is_data)))
    }

    /// Returns the same, by reading the file's footer.
    pub fn holds_stray_output(&self, access: &Access) -> bool {
        footer(self, access).is_some_and(|it| self.is_stray_output(it.schema(), access))
    }
}

pub fn note_stray_output(paths: &[PathBuf], observer: Observer) {
    if !paths.is_empty() {
        let count = counted(paths.len() as u64, "file");
        observer(Event::Note(format!(
            "passing over {count} that predict wrote: {}",
            listed(paths)
        )));
    }
}

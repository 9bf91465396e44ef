//! An Iceberg table's metadata file: which one is current, and what it holds.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use serde::Deserialize;

use super::types::Struct;
use crate::error::{Error, Result, listed};
use crate::source::Found;
use crate::source::open_file::OpenFile;
use crate::source::storage::Listing;
use crate::source::tables::snapshot::Location;

const NEWEST_FORMAT: u32 = 3;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Metadata {
    pub table_uuid: Option<String>,
    pub location: String,
    #[serde(default)]
    last_updated_ms: i64,
    current_schema_id: Option<i64>,
    #[serde(default)]
    pub schemas: Vec<Struct>,
    #[serde(default)]
    partition_specs: Vec<Spec>,
    /// Format version 1 may have only this schema and this partitioning.
    schema: Option<Struct>,
    partition_spec: Option<Vec<PartitionField>>,
    #[serde(default)]
    pub properties: HashMap<String, String>,
    pub current_snapshot_id: Option<i64>,
    #[serde(default)]
    snapshots: Vec<Commit>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Spec {
    spec_id: i64,
    fields: Vec<PartitionField>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PartitionField {
    pub source_id: Option<i64>,
    pub transform: String,
}

/// What Iceberg calls a snapshot.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Commit {
    pub snapshot_id: i64,
    pub parent_snapshot_id: Option<i64>,
    pub schema_id: Option<i64>,
    pub manifest_list: Option<String>,
    /// Format version 1 may list the manifests here instead.
    pub manifests: Option<Vec<String>>,
    #[serde(default)]
    pub summary: Summary,
}

#[derive(Default, Deserialize)]
pub struct Summary {
    pub operation: Option<String>,
}

pub fn is_metadata(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.trim_end_matches(".gz").ends_with(".metadata.json")
}

/// Returns the number in a name such as `v3.metadata.json` or `00003-UUID.metadata.json`.
pub fn number(name: &str) -> Option<u64> {
    name.trim_start_matches('v').split(['.', '-']).next()?.parse().ok()
}

/// Returns the current metadata file, and any reason to doubt that it is.
///
/// Only a catalog knows for sure. The newest file may be of a commit that failed, so a hint comes first.
pub fn current(location: &Location) -> Result<(PathBuf, Option<String>)> {
    let folder = location.root.join("metadata");
    let files = location.storage.list(&folder, Listing::Whole)?;
    let numbered = files
        .iter()
        .filter(|it| is_metadata(&it.path))
        .filter_map(|it| Some((number(&it.name)?, it)));
    let mut numbered = Vec::from_iter(numbered);
    numbered.sort_by_key(|it| it.0);
    let Some(&(newest, last)) = numbered.last() else {
        return Err(location.damaged("it has no metadata file"));
    };
    let ambiguous = |problem: String| {
        Error::data(format!(
            "{problem}; name the *.metadata.json that the table's catalog points to"
        ))
        .in_file(&location.root)
    };
    let (mut chosen, mut doubt) = (newest, None);
    if let Some(hint) = files.iter().find(|it| it.name == "version-hint.text") {
        let hint = String::from_utf8_lossy(&hint.read_whole()?).trim().to_owned();
        let is_named =
            |it: &&(u64, &Found)| it.1.name == hint || it.1.name == format!("{hint}.metadata.json");
        let named = numbered.iter().find(is_named).copied();
        chosen = number(&hint).filter(|it| numbered.iter().any(|file| file.0 == *it)).ok_or_else(
            || {
                ambiguous(format!(
                    "version-hint.text says {hint:?}, and there is no such metadata file"
                ))
            },
        )?;
        doubt = (chosen < newest).then(|| {
            format!("{} is newer than what version-hint.text says, and is not read; if it was committed, name it as the input", last.path.display())
        });
        if let Some((_, file)) = named {
            return Ok((file.path.clone(), doubt));
        }
    }
    let same =
        |number: u64| Vec::from_iter(numbered.iter().filter(|it| it.0 == number).map(|it| it.1));
    let names = |files: &[&Found]| listed(files.iter().map(|it| &it.name));
    let current = match same(chosen).as_slice() {
        [only] => *only,
        rivals => {
            return Err(ambiguous(format!("any of {} may be the current one", names(rivals))));
        }
    };
    // A table that was dropped and made again in one place numbers its files from the start.
    if numbered[0].0 < chosen {
        let own = Metadata::read(current)?;
        let is_later = |it: Metadata| {
            it.table_uuid != own.table_uuid && it.last_updated_ms > own.last_updated_ms
        };
        if let Some(other) =
            same(numbered[0].0).into_iter().find(|it| Metadata::read(it).is_ok_and(is_later))
        {
            return Err(ambiguous(format!("{} are of different tables", names(&[current, other]))));
        }
    }
    Ok((current.path.clone(), doubt))
}

impl Metadata {
    pub fn read(found: &Found) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case")]
        struct Head {
            format_version: u32,
        }
        let damaged = |cause: &dyn std::fmt::Display| Error::data(cause).in_file(&found.path);
        let file = OpenFile::new(found)?;
        let (mut reader, mut text) =
            (file.expecting(std::iter::once(0..file.stamp.bytes)).reader(0), Vec::new());
        let read = match found.name.ends_with(".gz") || found.name.ends_with(".gz.metadata.json") {
            true => GzDecoder::new(reader).read_to_end(&mut text),
            false => reader.read_to_end(&mut text),
        };
        read.map_err(|it| damaged(&it))?;
        let Head { format_version } = serde_json::from_slice(&text).map_err(|it| damaged(&it))?;
        if format_version > NEWEST_FORMAT {
            return Err(damaged(&format!(
                "it has format version {format_version}, and streamfit reads up to {NEWEST_FORMAT}"
            )));
        }
        let mut this: Self = serde_json::from_slice(&text).map_err(|it| damaged(&it))?;
        if this.schemas.is_empty() {
            this.schemas.extend(this.schema.take());
        }
        Ok(this)
    }

    /// Returns the schema that has this id, or else the current one.
    pub fn schema(&self, id: Option<i64>) -> Option<&Struct> {
        match id.or(self.current_schema_id) {
            Some(id) => self.schemas.iter().find(|it| it.schema_id == id),
            None => self.schemas.last(),
        }
    }

    pub fn spec(&self, id: i64) -> Option<&[PartitionField]> {
        match self.partition_specs.as_slice() {
            [] => self.partition_spec.as_deref(),
            specs => specs.iter().find(|it| it.spec_id == id).map(|it| it.fields.as_slice()),
        }
    }

    pub fn commit(&self, id: i64) -> Option<&Commit> {
        self.snapshots.iter().rfind(|it| it.snapshot_id == id)
    }

    pub fn commits(&self) -> usize {
        self.snapshots.len()
    }
}

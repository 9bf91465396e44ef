//! Iceberg tables: from a metadata file, by way of its manifests, to a snapshot's files.

mod delete_files;
mod manifest;
mod metadata;
mod types;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use delete_files::DeleteFiles;
use manifest::{Entry, Manifest};
pub use metadata::is_metadata;
use metadata::{Commit, Metadata};
use twox_hash::XxHash3_64;
use types::Mapped;

use super::member::{Member, Partition};
use super::schema::{Declared, TableSchema};
use super::snapshot::{Location, Pin, Snapshot, Table};
use crate::error::{Error, Result};
use crate::source::storage::address;
use crate::source::{Found, in_order};

/// Returns whether a file in a folder `metadata` is named as only Iceberg's are.
pub fn is_log_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_numbered =
        |stem: &str| stem.rsplit_once("-m").is_some_and(|it| it.1.parse::<u32>().is_ok());
    let is_manifest =
        name.strip_suffix(".avro").is_some_and(|it| it.starts_with("snap-") || is_numbered(it));
    is_manifest
        || name == "version-hint.text"
        || is_metadata(path) && metadata::number(&name).is_some()
}

/// Returns the location with its metadata file settled, that file's contents, and any doubt about it.
fn open(location: &Location) -> Result<(Location, Metadata, Option<String>)> {
    let (path, doubt) = location
        .metadata
        .clone()
        .map_or_else(|| metadata::current(location), |it| Ok((it, None)))?;
    let metadata = Metadata::read(&location.file(path.clone())?)?;
    Ok((Location { metadata: Some(path), ..location.clone() }, metadata, doubt))
}

pub fn read(location: &Location, pin: Option<Pin>) -> Result<Snapshot> {
    let (location, metadata, doubt) = open(location)?;
    let commit = match (pin, metadata.current_snapshot_id.filter(|&it| it != -1)) {
        (Some(Pin { version, .. }), _) | (None, Some(version)) => {
            metadata.commit(version).ok_or_else(|| {
                location.damaged(format!("it has no snapshot {version}, which may have expired"))
            })?
        }
        (None, None) => {
            return Err(Error::data("this Iceberg table has no snapshot, and so no rows"));
        }
    };
    // An earlier snapshot is read with the columns that it had.
    let schema = metadata.schema(pin.and_then(|it| it.schema.or(commit.schema_id)));
    let schema = schema.ok_or_else(|| location.damaged("it lacks the snapshot's schema"))?;
    let mapping =
        metadata.properties.get("schema.name-mapping.default").map(|it| serde_json::from_str(it));
    let mapping =
        mapping.transpose().map_err(|it| location.damaged(format!("its name mapping: {it}")))?;
    let mapping: Vec<Mapped> = mapping.unwrap_or_default();
    let table = Table::new(
        location.clone(),
        metadata.table_uuid.as_ref().unwrap_or(&metadata.location),
        Pin { schema: Some(schema.schema_id), ..Pin::at(commit.snapshot_id) },
        TableSchema::new(schema.columns(&mapping).map_err(|it| location.damaged(it))?),
    );
    let real =
        location.metadata.as_ref().map(|it| it.canonicalize().unwrap_or_else(|_| it.clone()));
    let mut folders = location.metadata.iter().chain(&real).filter_map(|it| it.parent());
    let is_in_its_folder = folders.any(|it| it.ends_with("metadata"));
    let files = Planner { table: &table, metadata: &metadata, mapping: &mapping, is_in_its_folder }
        .files(commit)?;
    let data_folder = metadata.properties.get("write.data.path").and_then(|it| path_of(it));
    Ok(Snapshot { data_folder, doubt, ..Snapshot::new(table, files)? })
}

/// Returns the snapshots before and after each commit that moved rows without changing any. There
/// are none if `until` does not descend from `since`.
pub fn compacting_commits(location: &Location, since: i64, until: i64) -> Result<Vec<(i64, i64)>> {
    let (metadata, mut all, mut id) = (open(location)?.1, Vec::new(), until);
    for _ in 0..metadata.commits() {
        let commit = metadata.commit(id).filter(|_| id != since);
        let Some((commit, parent)) = commit.and_then(|it| Some((it, it.parent_snapshot_id?)))
        else {
            break;
        };
        if commit.summary.operation.as_deref() == Some("replace") {
            all.push((parent, id));
        }
        id = parent;
    }
    all.reverse();
    Ok(if id == since { all } else { Vec::new() })
}

/// Returns the path that an address in a log stands for, unless it is in neither S3 nor a local folder.
/// Iceberg's addresses are not percent-encoded.
fn path_of(address: &str) -> Option<PathBuf> {
    Some(match address.split_once(':').filter(|it| !it.0.contains('/')) {
        None => address.into(),
        Some(("s3" | "s3a" | "s3n", rest)) if rest.starts_with("//") => format!("s3:{rest}").into(),
        Some(("file", rest)) => rest.strip_prefix("//").unwrap_or(rest).into(),
        Some(_) => return None,
    })
}

struct Planner<'a> {
    table: &'a Arc<Table>,
    metadata: &'a Metadata,
    mapping: &'a [Mapped],
    /// Whether the metadata file is in the table's own folder, and so tells where that is now.
    is_in_its_folder: bool,
}

impl Planner<'_> {
    /// Returns an address from the table's folder, if it lay there when it was written.
    fn below_location(&self, written: &str) -> Option<PathBuf> {
        let comparable = |it: &str| path_of(it).unwrap_or_else(|| it.into());
        Some(comparable(written).strip_prefix(comparable(&self.metadata.location)).ok()?.to_owned())
    }

    /// Returns the file at an address. One that lay in the table's folder has moved with the table.
    fn file(&self, written: &str) -> Result<Found> {
        let location = &self.table.location;

        let path = match self.below_location(written) {
            Some(below) if self.is_in_its_folder => Some(location.root.join(below)),
            _ => path_of(written).filter(|it| it.is_absolute() || address(it).is_some()),
        };
        location.file(path.ok_or_else(|| location.outside(written))?)
    }

    fn files(&self, commit: &Commit) -> Result<Vec<Found>> {
        let location = &self.table.location;
        let manifests = match (&commit.manifest_list, &commit.manifests) {
            (Some(list), _) => Manifest::read_list(&self.file(list)?)?,
            (None, Some(paths)) => paths
                .iter()
                .map(|it| Manifest::unlisted(it, &self.file(it)?))
                .collect::<Result<_>>()?,
            (None, None) => return Err(location.damaged("its snapshot has no manifests")),
        };
        let (of_deletes, of_data): (Vec<_>, Vec<_>) =
            manifests.into_iter().partition(|it| it.has_deletes);
        let (mut deletes, mut files) = (DeleteFiles::default(), Vec::new());
        for manifest in &of_deletes {
            let is_global = self.spec(manifest)?.iter().all(|it| it.transform == "void");
            manifest.read(&self.file(&manifest.path)?, |entry| {
                let partition = (self.partition(manifest, &entry)?.mark, is_global);
                deletes.add(self.readable(&entry)?, &entry, partition, self.table)
            })?;
        }
        deletes.finish(|id| self.key_column(id))?;
        let read = |manifest: &Manifest| {
            let mut own = Vec::new();
            manifest.read(&self.file(&manifest.path)?, |entry| {
                let partition = self.partition(manifest, &entry)?;
                let (deletes, bounds) = (deletes.of(&entry, partition.mark), |at: usize| {
                    entry.bounds(&self.table.schema.columns[at])
                });
                let name = self.below_location(entry.path).unwrap_or_else(|| entry.path.into());
                own.push(Member::join(
                    (self.readable(&entry)?, &name.to_string_lossy()),
                    self.table,
                    (partition, deletes),
                    bounds,
                )?);
                Ok(())
            })?;
            Ok(own)
        };
        let is_remote = address(&location.root).is_some();
        in_order(
            &of_data,
            |_| is_remote,
            read,
            |_, own: Result<Vec<Found>>| own.map(|it| files.extend(it)),
        )?;
        Ok(files)
    }

    /// Returns an entry's file, or refuses one in a format that we do not read.
    fn readable(&self, entry: &Entry) -> Result<Found> {
        let (found, format) =
            (self.file(entry.path)?, entry.file.text("file_format").unwrap_or_default());
        match ["parquet", "puffin"].iter().any(|it| format.eq_ignore_ascii_case(it)) {
            true => Ok(found),
            false => Err(Error::data(format!("its format is {format}, and only Parquet is read"))
                .in_file(&found.path)),
        }
    }

    fn spec(&self, manifest: &Manifest) -> Result<&[metadata::PartitionField]> {
        let lacks = || {
            self.table.location.damaged(format!("it lacks the partition spec {}", manifest.spec))
        };
        self.metadata.spec(manifest.spec).ok_or_else(lacks)
    }

    /// Returns an entry's partition. Only a column that is partitioned on as it is takes a value from that.
    fn partition(&self, manifest: &Manifest, entry: &Entry) -> Result<Partition> {
        let fields = self
            .spec(manifest)?
            .iter()
            .zip(&entry.partition)
            .filter(|it| it.0.transform == "identity");
        let values = fields.filter_map(|(field, value)| {
            let mut columns = self.table.schema.columns.iter().map(|it| &it.declared);
            let column = columns.find(|it| it.id == field.source_id)?;
            Some((column.key(), value.to_array(&column.data_type)?))
        });
        let mark =
            XxHash3_64::oneshot(format!("{} {:?}", manifest.spec, entry.partition).as_bytes());
        Ok(Partition { mark, values: values.collect() })
    }

    /// Returns the column with this id, within any structs that hold it. It may since have been dropped.
    fn key_column(&self, id: i64) -> Result<Declared> {
        fn find(columns: Vec<Declared>, id: i64) -> Option<Declared> {
            columns.into_iter().find_map(|mut column| {
                if column.id != Some(id) {
                    column.children = vec![find(column.children, id)?];
                }
                Some(column)
            })
        }
        let newest = self
            .metadata
            .schema(self.table.pin.schema)
            .into_iter()
            .chain(self.metadata.schemas.iter().rev());
        let found =
            newest.filter_map(|it| it.columns(self.mapping).ok()).find_map(|it| find(it, id));
        found.ok_or_else(|| {
            self.table.location.damaged(format!("rows are deleted by the unknown column {id}"))
        })
    }
}

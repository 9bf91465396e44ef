//! The folder of one of Spark's streaming queries, whose log lists the files of each batch that ended.

use std::collections::BTreeMap;
use std::path::Path;

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::schema::TableSchema;
use super::snapshot::{Location, Pin, Snapshot, Table};
use crate::error::Result;
use crate::source::storage::Listing;
use crate::source::{Found, in_order};

#[derive(Deserialize)]
struct Entry {
    path: String,
    action: String,
}

pub fn read(location: &Location, pin: Option<Pin>) -> Result<Snapshot> {
    let logs = location.storage.list(&location.root.join("_spark_metadata"), Listing::Whole)?;
    // A file `N.compact` has the entries of all the batches up to N.
    let batch = |it: &Found| it.name.trim_end_matches(".compact").parse::<i64>().ok();
    let logs = BTreeMap::from_iter(logs.into_iter().filter_map(|it| Some((batch(&it)?, it))));
    let last = pin.map(|it| it.version).or(logs.keys().last().copied());
    let last = last.ok_or_else(|| location.damaged("it has no batch that has ended"))?;
    let mut needed = Vec::new();
    for batch in (0.min(last)..=last).rev() {
        let log =
            logs.get(&batch).ok_or_else(|| location.damaged(format!("it lacks batch {batch}")))?;
        needed.push(log.clone());
        if log.name.ends_with(".compact") {
            break;
        }
    }
    needed.reverse();

    let root = location.root.canonicalize().unwrap_or_else(|_| location.root.clone());
    let mut live = BTreeMap::new();
    in_order(&needed, Found::is_remote, Found::read_whole, |log, bytes| {
        let damaged =
            |cause: &dyn std::fmt::Display| location.damaged(format!("{}: {cause}", log.name));
        let bytes = bytes?;
        let entries =
            bytes.strip_prefix(b"v1").ok_or_else(|| damaged(&"it does not start with v1"))?;
        for entry in serde_json::Deserializer::from_slice(entries).into_iter::<Entry>() {
            let Entry { path, action } = entry.map_err(|it| damaged(&it))?;
            live.insert(below_root(&path, &root), action == "add");
        }
        Ok(())
    })?;
    let files =
        live.into_iter().filter(|it| it.1).map(|it| location.file(location.root.join(it.0)));
    let pin = Pin::at(last);
    Snapshot::new(
        Table::new(location.clone(), "", pin, TableSchema::default()),
        files.collect::<Result<_>>()?,
    )
}

/// Returns a file's name and the partition folders above it. The rest of its address is where the
/// sink was when it was written.
fn below_root(address: &str, root: &Path) -> String {
    let address = percent_decode_str(address).decode_utf8_lossy();
    let parts = Vec::from_iter(address.split('/'));
    let folders =
        parts.iter().rev().skip(1).take_while(|it| it.contains('=') && !root.ends_with(it)).count();
    parts[parts.len() - 1 - folders..].join("/")
}

//! Objects in S3, each pinned to the ETag that it was listed with.

mod client;
mod download;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use client::{Client, GivenUp, Pending, Reply, explain};
pub use download::Download;
use futures_util::TryStreamExt;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::Access;
use super::fingerprint::{Stamp, changed};
use crate::error::{Error, ErrorKind, Result};

/// Small objects that a cursor prefetches at once. `AHEAD_BYTES` is the memory for them all.
pub const AHEAD_OBJECTS: usize = 16;
pub const AHEAD_BYTES: u64 = 8 << 20;
/// Memory allowed for the client's threads, certificates and connections.
pub const CLIENT_BYTES: u64 = 40 << 20;

/// A client for each bucket that has been named.
#[derive(Default)]
pub struct Buckets(HashMap<String, Arc<Client>>);

pub struct Object {
    client: Arc<Client>,
    about: ObjectMeta,
    /// The first read error, kept because the decoder that asked for the read drops it.
    failure: OnceLock<object_store::Error>,
}

impl Buckets {
    /// Returns the object at `key` if `may_be_object` is set and there is one, and otherwise all
    /// the objects below that prefix.
    pub fn find(
        &mut self,
        bucket: &str,
        key: &str,
        may_be_object: bool,
        access: &Access,
    ) -> Result<Vec<Object>> {
        let client = match self.0.get(bucket) {
            Some(client) => client.clone(),
            None => Arc::new(Client::new(bucket, access)?),
        };
        self.0.insert(bucket.to_owned(), client.clone());
        let key = Path::parse(key).map_err(|error| Error::new(ErrorKind::Options, error))?;
        let listed = client.start(move |store| {
            let key = key.clone();
            async move {
                use object_store::Error::{NotFound, PermissionDenied};
                match if may_be_object { Some(store.head(&key).await) } else { None } {
                    // Without permission to list the bucket, a missing key is reported as denied.
                    None | Some(Err(NotFound { .. } | PermissionDenied { .. })) => {
                        store.list(Some(&key)).try_collect().await
                    }
                    Some(about) => Ok(vec![about?]),
                }
            }
        });
        let listed = listed.wait().map_err(|error| failure("list it", &error))?;
        let object = |about| Object { client: client.clone(), about, failure: OnceLock::new() };
        Ok(listed.into_iter().map(object).collect())
    }
}

impl Object {
    pub fn key(&self) -> &str {
        self.about.location.as_ref()
    }

    pub fn stamp(&self) -> Stamp {
        let tag = self.about.e_tag.clone().unwrap_or_else(|| self.about.last_modified.to_string());
        Stamp::of_object(self.about.size, tag.trim_matches('"'))
    }

    pub fn failure(&self) -> Option<Error> {
        self.failure.get().map(|error| failure("read it", error))
    }

    /// Fails if the object has been replaced or removed.
    pub fn check(&self) -> Result<()> {
        let options = GetOptions { head: true, ..self.pinned() };
        let key = self.about.location.clone();
        let asked = self.client.start(move |store| {
            let (key, options) = (key.clone(), options.clone());
            async move { store.get_opts(&key, options).await.map(drop) }
        });
        asked.wait().map_err(|error| failure("read it any more", &error))
    }

    fn pinned(&self) -> GetOptions {
        GetOptions { if_match: self.about.e_tag.clone(), ..GetOptions::default() }
    }

    fn fetch(&self, range: Range<u64>) -> Pending<Bytes> {
        let options = GetOptions { range: Some(range.into()), ..self.pinned() };
        let key = self.about.location.clone();
        self.client.start(move |store| {
            let (key, options) = (key.clone(), options.clone());
            async move { store.get_opts(&key, options).await?.bytes().await }
        })
    }

    fn received(&self, reply: Reply<Bytes>) -> std::io::Result<Bytes> {
        reply.map_err(|error| std::io::Error::other(self.failure.get_or_init(|| error).to_string()))
    }
}

fn failure(doing: &str, error: &object_store::Error) -> Error {
    match error {
        object_store::Error::Precondition { .. } => changed(),
        object_store::Error::Generic { source, .. } if source.is::<GivenUp>() => {
            Error::new(ErrorKind::Stopped, source)
        }
        _ => Error::new(ErrorKind::Io, format!("cannot {doing}: {}", explain(error))),
    }
}

//! Objects in S3, each pinned to the ETag that it was first seen with.

mod client;
mod download;
mod transport;
mod write;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use bytes::{Bytes, BytesMut};
use client::{Client, GivenUp, Pending, Reply};
pub use download::Download;
use futures_util::TryStreamExt;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt};
use transport::{Lasting, Listed, Page};
pub use write::WRITING_BYTES;

use super::Access;
use super::fingerprint::{Stamp, changed};
use super::storage::Listing;
use crate::error::{Error, ErrorKind, Result};

/// Small objects that a cursor prefetches at once. `AHEAD_BYTES` is the memory for them all.
pub const AHEAD_OBJECTS: usize = 16;
pub const AHEAD_BYTES: u64 = 8 << 20;
/// Memory allowed for the client's threads, certificates and connections.
pub const CLIENT_BYTES: u64 = 40 << 20;
/// The number of keys that a glance at a prefix asks for.
const GLANCE_KEYS: usize = 256;

/// A client for each bucket that has been named.
#[derive(Default)]
pub struct Buckets(HashMap<String, Bucket>);

#[derive(Clone)]
pub struct Bucket(Arc<Client>);

pub struct Object {
    client: Arc<Client>,
    key: String,
    /// The size and the ETag, from a listing or else asked for when they are first needed.
    about: OnceLock<(u64, Option<String>)>,
    /// The first read error, kept because the decoder that asked for the read drops it.
    failure: OnceLock<object_store::Error>,
}

impl Buckets {
    pub fn open(&mut self, name: &str, access: &Access) -> Result<Bucket> {
        if !self.0.contains_key(name) {
            self.0.insert(name.to_owned(), Bucket(Client::new(name, access)?.into()));
        }
        Ok(self.0[name].clone())
    }

    /// Returns the error of a job that has stopped waiting for some request.
    pub fn interruption(&self) -> Option<Error> {
        self.0
            .values()
            .any(|it| it.0.has_given_up())
            .then(|| Error::new(ErrorKind::Stopped, GivenUp))
    }
}

impl Bucket {
    /// Returns the object at `key`, without asking whether there is one.
    pub fn object(&self, key: &str) -> Object {
        let (about, failure) = Default::default();
        Object { client: self.0.clone(), key: key.to_owned(), about, failure }
    }

    /// Returns the objects whose keys start with `prefix`, in order, without the markers of folders.
    pub fn list(&self, prefix: &str, listing: Listing) -> Result<Vec<Object>> {
        let (mut all, mut options) = (Vec::<Listed>::new(), PaginatedListOptions::default());
        match listing {
            Listing::Whole => {}
            Listing::After(name) => options.offset = Some(format!("{prefix}{name}")),
            Listing::Glance => options.max_keys = Some(GLANCE_KEYS),
        }
        loop {
            let asked = (prefix.to_owned(), options.clone());
            let reply = self.0.start(move |store| {
                let (prefix, options) = asked.clone();
                async move { store.list_paginated(Some(&prefix), options).await }
            });
            let page = match reply.wait() {
                Ok(mut reply) => reply.result.extensions.remove::<Page>().unwrap_or_default(),
                // Keys may be allowed to list nothing above the input.
                Err(error) if listing == Listing::Glance && is_denied(&error) => Page::default(),
                Err(error) => return Err(failure("list it", &error)),
            };
            let is_dotted =
                |it: &Listed| it.key.strip_prefix(prefix).is_some_and(|it| it.starts_with('.'));
            let has_seen_enough =
                listing == Listing::Glance && !page.contents.iter().all(is_dotted);
            all.extend(page.contents);
            options.page_token = page.next_continuation_token.filter(|_| !has_seen_enough);
            if options.page_token.is_none() {
                break;
            }
        }
        all.sort_by(|a, b| a.key.cmp(&b.key));
        // Some tools mark a folder with an empty object that has no slash after its name.
        let has_children = |it: &Listed| {
            let folder = format!("{}/", it.key);
            all.get(all.partition_point(|it| it.key < folder))
                .is_some_and(|it| it.key.starts_with(&folder))
        };
        let objects =
            all.iter().filter(|it| !(it.key.ends_with('/') || it.size == 0 && has_children(it)));
        let object = |it: &Listed| Object {
            about: (it.size, it.tag.clone()).into(),
            ..self.object(&it.key)
        };
        Ok(objects.map(object).collect())
    }
}

impl Object {
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Returns whether a request can name the object. It can't if the key has an empty part, for one.
    pub fn is_reachable(&self) -> bool {
        Path::parse(&self.key).is_ok_and(|it| it.as_ref() == self.key)
    }

    /// Returns the stamp, or `None` if there is no such object.
    pub fn stamp(&self) -> Result<Option<Stamp>> {
        self.ask().map_err(|error| failure("open it", &error))
    }

    /// Works like [`Object::stamp`], for a key that may be only a prefix. Without permission to list the
    /// whole bucket, a missing key is reported as denied.
    pub fn stamp_if_allowed(&self) -> Result<Option<Stamp>> {
        match self.ask() {
            Err(object_store::Error::PermissionDenied { .. }) => Ok(None),
            // The reply to a HEAD has no body. The listing that follows will give the reason.
            Err(error) if error.to_string().contains("400 Bad Request") => Ok(None),
            other => other.map_err(|error| failure("open it", &error)),
        }
    }

    fn ask(&self) -> Reply<Option<Stamp>> {
        if self.about.get().is_none() {
            match self.request(|store, key| async move { store.head(&key).await }).wait() {
                Ok(about) => drop(self.about.set((about.size, about.e_tag))),
                Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        let stamp = |(size, tag): &(u64, Option<String>)| {
            Stamp::of_object(*size, tag.as_deref().unwrap_or_default().trim_matches('"'))
        };
        Ok(self.about.get().map(stamp))
    }

    /// Returns the size, once there has been a stamp.
    fn size(&self) -> u64 {
        self.about.get().map_or(0, |it| it.0)
    }

    pub fn failure(&self) -> Option<Error> {
        self.failure.get().map(|error| failure("read it", error))
    }

    /// Fails if the object has been replaced or removed.
    pub fn check(&self) -> Result<()> {
        let options = GetOptions { head: true, ..self.pinned() };
        let asked = self.request(move |store, key| {
            let options = options.clone();
            async move { store.get_opts(&key, options).await.map(drop) }
        });
        asked.wait().map_err(|error| failure("read it any more", &error))
    }

    fn request<T: Send + 'static, F: Future<Output = Reply<T>> + Send + 'static>(
        &self,
        request: impl Fn(object_store::aws::AmazonS3, Path) -> F + Send + 'static,
    ) -> Pending<T> {
        let key = self.key.clone();
        self.client.start(move |store| {
            let reply = Path::parse(&key).map(|key| request(store, key));
            async move { reply?.await }
        })
    }

    fn pinned(&self) -> GetOptions {
        GetOptions {
            if_match: self.about.get().and_then(|it| it.1.clone()),
            ..GetOptions::default()
        }
    }

    fn fetch(&self, range: Range<u64>) -> Pending<Bytes> {
        let (length, arrivals) = ((range.end - range.start) as usize, self.client.arrivals());
        let options = GetOptions { range: Some(range.into()), ..self.pinned() };
        self.request(move |store, key| {
            let (options, arrivals) = (options.clone(), arrivals.clone());
            async move {
                let mut body = store.get_opts(&key, options).await?.into_stream();
                let mut whole = BytesMut::with_capacity(length);
                while let Some(part) = body.try_next().await? {
                    arrivals.fetch_add(1, Ordering::Relaxed);
                    whole.extend_from_slice(&part);
                }
                Ok(whole.freeze())
            }
        })
    }

    fn received(&self, reply: Reply<Bytes>) -> std::io::Result<Bytes> {
        reply.map_err(|error| std::io::Error::other(self.failure.get_or_init(|| error).to_string()))
    }
}

type Cause = dyn std::error::Error + 'static;

fn causes(error: &Cause) -> impl Iterator<Item = &Cause> {
    std::iter::successors(Some(error), |it| (*it).source())
}

fn root_cause(error: &Cause) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

/// A listing's error has its status only as text.
fn is_denied(error: &object_store::Error) -> bool {
    error.to_string().contains("403 Forbidden")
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

/// Describes `error` on one line, adding the root cause that its own message leaves out.
fn explain(error: &object_store::Error) -> String {
    const OF_REGION: [&str; 4] = [
        "incorrectly configured region",
        "AuthorizationHeaderMalformed",
        "IllegalLocationConstraint",
        "InvalidRegion",
    ];
    if let Some(lasting) = causes(error).find(|it| it.is::<Lasting>()) {
        return lasting.to_string();
    }
    let (text, root) = (error.to_string(), root_cause(error));
    let all =
        if text.contains(&root) { text } else { format!("{text}: {root}") }.replace('\n', " ");
    let is_of_region = OF_REGION.iter().any(|it| all.contains(it));
    let advice = if is_of_region { "; set AWS_REGION to the bucket's region" } else { "" };
    // S3's own error code and message come as XML, inside a long account of the request.
    let tag = |name: &str| Some(all.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let own = tag("Code").zip(tag("Message")).map(|(code, message)| format!("{code}: {message}"));
    format!("{}{advice}", own.as_ref().unwrap_or(&all))
}

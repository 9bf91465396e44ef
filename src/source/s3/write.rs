//! Objects that a job writes, and may read back whole: models, checkpoints, reports and predictions.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::multipart::MultipartStore;
use object_store::{
    Attribute, Attributes, GetOptions, ObjectStore, ObjectStoreExt, PutMode, PutOptions,
    UpdateVersion,
};
use twox_hash::XxHash3_64;

use super::{CLIENT_BYTES, Object, Reply, failure};
use crate::error::{Error, ErrorKind, Result};

/// A larger file is sent in parts of this size, or as large as keeps them within S3's limit.
const PART_BYTES: u64 = 8 << 20;
const MOST_PARTS: u64 = 10_000;
/// The memory that writing takes.
pub const WRITING_BYTES: u64 = CLIENT_BYTES + PART_BYTES;
/// The metadata that tells one conditional put from another of the same bytes.
const PUT_ID: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("streamfit-put"));

fn on_disk(error: io::Error) -> object_store::Error {
    object_store::Error::Generic { store: "the temporary folder", source: error.into() }
}

fn read_up_to(file: &File, bytes: u64) -> Reply<Bytes> {
    let mut part = Vec::with_capacity(bytes as usize);
    file.take(bytes).read_to_end(&mut part).map(|_| part.into()).map_err(on_disk)
}

impl Object {
    /// Returns the size and the ETag, or `None` if there is no such object.
    pub fn version(&self) -> Result<Option<(u64, Option<String>)>> {
        self.stamp().map(|_| self.about.get().cloned())
    }

    /// Copies the object into `file` by one request, so that all of it is of one version. Returns whether it exists.
    pub fn copy_to(&self, file: &Arc<File>) -> Result<bool> {
        let file = file.clone();
        let copied = self.request(move |store, key| {
            let file = file.clone();
            async move {
                let mut body = store.get(&key).await?.into_stream();
                file.set_len(0).and_then(|()| (&*file).rewind()).map_err(on_disk)?;
                while let Some(part) = body.try_next().await? {
                    (&*file).write_all(&part).map_err(on_disk)?;
                }
                (&*file).rewind().map_err(on_disk)
            }
        });
        match copied.wait() {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            other => other.map(|()| true).map_err(|error| failure("read it", &error)),
        }
    }

    /// Replaces the object with the `bytes` of `file` from its position on.
    pub fn put(&self, file: &File, bytes: u64) -> Result<()> {
        let sent = match bytes <= PART_BYTES {
            true => self.put_whole(file, bytes, PutOptions::default()),
            false => self.put_in_parts(file, bytes),
        };
        sent.map_err(|error| failure("write it", &error))
    }

    /// Works like [`Object::put`] if the object still has this ETag, or with none still does not exist. Returns whether
    /// that was so. Such a put can't be sent in parts.
    pub fn put_if(&self, tag: Option<String>, file: &File, bytes: u64) -> Result<bool> {
        let run = format!(
            "{:?} {} {:?}",
            SystemTime::now(),
            std::process::id(),
            sysinfo::System::host_name()
        );
        let id = format!("{:016x}", XxHash3_64::oneshot(run.as_bytes()));
        let mode = tag.map_or(PutMode::Create, |tag| {
            PutMode::Update(UpdateVersion { e_tag: Some(tag), version: None })
        });
        let attributes = Attributes::from_iter([(PUT_ID, id.clone())]);
        use object_store::Error::{AlreadyExists, NotFound, Precondition};
        match self.put_whole(file, bytes, PutOptions { mode, attributes, ..PutOptions::default() })
        {
            Err(Precondition { .. } | AlreadyExists { .. }) => {}
            other => return other.map(|()| true).map_err(|error| failure("write it", &error)),
        }
        // A put that succeeded, and was sent again because its reply was lost, conflicts with itself.
        let head = self.request(|store, key| async move {
            Ok(store
                .get_opts(&key, GetOptions { head: true, ..GetOptions::default() })
                .await?
                .attributes)
        });
        match head.wait() {
            Ok(found) => Ok(found.get(&PUT_ID).is_some_and(|it| **it == id)),
            Err(NotFound { .. }) => Ok(false),
            Err(error) => {
                let problem =
                    format!("cannot tell whether it was written; {}", failure("read it", &error));
                Err(Error::new(ErrorKind::Io, problem))
            }
        }
    }

    fn put_whole(&self, file: &File, bytes: u64, options: PutOptions) -> Reply<()> {
        let body = read_up_to(file, bytes)?;
        let sent = self.request(move |store, key| {
            let (body, options) = (body.clone(), options.clone());
            async move { store.put_opts(&key, body.into(), options).await.map(drop) }
        });
        sent.wait()
    }

    fn put_in_parts(&self, file: &File, bytes: u64) -> Reply<()> {
        let id =
            self.request(|store, key| async move { store.create_multipart(&key).await }).wait()?;
        let part_bytes = PART_BYTES.max(bytes.div_ceil(MOST_PARTS));
        let send = |at: usize| {
            let (id, part) = (id.clone(), read_up_to(file, part_bytes)?);
            let sent = self.request(move |store, key| {
                let (id, part) = (id.clone(), part.clone());
                async move { store.put_part(&key, &id, at, part.into()).await }
            });
            sent.wait()
        };
        let parts = (0..bytes.div_ceil(part_bytes) as usize).map(send).collect::<Reply<Vec<_>>>();
        let end = |parts: Option<Vec<_>>| {
            let id = id.clone();
            let ended = self.request(move |store, key| {
                let (id, parts) = (id.clone(), parts.clone());
                async move {
                    match parts {
                        Some(parts) => store.complete_multipart(&key, &id, parts).await.map(drop),
                        None => store.abort_multipart(&key, &id).await,
                    }
                }
            });
            ended.wait()
        };
        parts.and_then(|parts| end(Some(parts))).inspect_err(|_| _ = end(None))
    }

    pub fn delete(&self) -> Result<()> {
        match self.request(|store, key| async move { store.delete(&key).await }).wait() {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            other => other.map_err(|error| failure("remove it", &error)),
        }
    }
}

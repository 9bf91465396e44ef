//! Stubs for a build without the `s3` feature, in which no object can exist.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::Access;
use super::fingerprint::Stamp;
use super::storage::Listing;
use crate::error::{Error, ErrorKind, Result};

pub const AHEAD_OBJECTS: usize = 1;
pub const AHEAD_BYTES: u64 = 0;
pub const CLIENT_BYTES: u64 = 0;
pub const WRITING_BYTES: u64 = 0;

#[derive(Default)]
pub struct Buckets {}

pub enum Object {}

pub struct Download(Arc<Object>);

#[derive(Clone)]
pub enum Bucket {}

impl Buckets {
    pub fn open(&mut self, _: &str, _: &Access) -> Result<Bucket> {
        Err(Error::new(ErrorKind::Options, "this build lacks the s3 feature"))
    }

    pub fn interruption(&self) -> Option<Error> {
        None
    }
}

impl Bucket {
    pub fn object(&self, _: &str) -> Object {
        match *self {}
    }

    pub fn list(&self, _: &str, _: Listing) -> Result<Vec<Object>> {
        match *self {}
    }
}

impl Object {
    pub fn key(&self) -> &str {
        match *self {}
    }

    pub fn is_reachable(&self) -> bool {
        match *self {}
    }

    pub fn stamp(&self) -> Result<Option<Stamp>> {
        match *self {}
    }

    pub fn stamp_if_allowed(&self) -> Result<Option<Stamp>> {
        match *self {}
    }

    pub fn failure(&self) -> Option<Error> {
        match *self {}
    }

    pub fn check(&self) -> Result<()> {
        match *self {}
    }

    pub fn version(&self) -> Result<Option<(u64, Option<String>)>> {
        match *self {}
    }

    pub fn copy_to(&self, _: &Arc<File>) -> Result<bool> {
        match *self {}
    }

    pub fn put(&self, _: &File, _: u64) -> Result<()> {
        match *self {}
    }

    pub fn put_if(&self, _: Option<String>, _: &File, _: u64) -> Result<bool> {
        match *self {}
    }

    pub fn delete(&self) -> Result<()> {
        match *self {}
    }
}

impl Download {
    pub fn new(object: &Arc<Object>, _: Vec<Range<u64>>) -> Self {
        Self(object.clone())
    }

    pub fn bytes(_: Vec<Range<u64>>) -> u64 {
        0
    }

    pub fn object(&self) -> &Arc<Object> {
        &self.0
    }

    pub fn holds_all(&self) -> bool {
        match *self.0 {}
    }

    pub fn read_at(&self, _: &mut [u8], _: u64) -> io::Result<usize> {
        match *self.0 {}
    }
}

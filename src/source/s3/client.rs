//! A connection to one bucket, with threads of its own to wait on the network.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, bounded};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::client::{HttpError, HttpErrorKind};
use object_store::limit::LimitStore;
use object_store::{BackoffConfig, ClientConfigKey, RetryConfig};
use tokio::runtime::{Builder, Runtime};
use tokio::task::AbortHandle;

use crate::error::{Error, ErrorKind, Result};
use crate::source::Access;

const MOST_REQUESTS: usize = 48;
const MOST_THREADS: u64 = 8;
/// Attempts at a request whose reply breaks off, which `object_store` does not always retry.
const ATTEMPTS: usize = 10;
/// How long a stopping job still waits for a reply, which could let it write a checkpoint.
const GRACE: Duration = Duration::from_secs(3);

pub type Reply<T> = object_store::Result<T>;
type Store = Arc<LimitStore<AmazonS3>>;

pub struct Client {
    store: Store,
    runtime: Option<Runtime>,
    stop: Arc<AtomicBool>,
}

/// A request in flight. Dropping this cancels it.
pub struct Pending<T> {
    reply: Receiver<Reply<T>>,
    task: Option<AbortHandle>,
    stop: Arc<AtomicBool>,
}

/// The error for a request that was abandoned because the job is stopping.
#[derive(Debug)]
pub struct GivenUp;

impl std::fmt::Display for GivenUp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("stopped while waiting for S3")
    }
}

impl std::error::Error for GivenUp {}

impl Client {
    pub fn new(bucket: &str, access: &Access) -> Result<Self> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Io, format!("cannot reach S3: {cause}"))
        };
        let backoff =
            BackoffConfig { max_backoff: Duration::from_secs(10), ..BackoffConfig::default() };
        let retry = RetryConfig { backoff, max_retries: 15, ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
        if !has_credentials(&builder) && !access.spec.s3_instance_credentials {
            return Err(failed(
                &"there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
                  AWS_SKIP_SIGNATURE=true for a public bucket, or give --s3-instance-credentials",
            ));
        }
        let endpoint =
            [Key::S3Endpoint, Key::Endpoint].iter().find_map(|it| builder.get_config_value(it));
        // `object_store` would panic on a space or an unprintable character in these settings.
        let settings = [
            ("the bucket's name", Some(bucket.to_owned())),
            ("AWS_ENDPOINT_URL", endpoint.clone()),
        ];
        let keys = [
            ("AWS_ACCESS_KEY_ID", Key::AccessKeyId),
            ("AWS_SESSION_TOKEN", Key::Token),
            ("AWS_REGION", Key::Region),
        ];
        for (name, value) in settings
            .into_iter()
            .chain(keys.map(|(name, key)| (name, builder.get_config_value(&key))))
        {
            if value.is_some_and(|it| !it.bytes().all(|it| it.is_ascii_graphic())) {
                return Err(failed(&format!(
                    "{name} has a space or some other character that it may not"
                )));
            }
        }
        if endpoint
            .as_ref()
            .is_some_and(|it| !it.starts_with("http://") && !it.starts_with("https://"))
        {
            return Err(failed(&"AWS_ENDPOINT_URL must start with http:// or https://"));
        }
        if endpoint.is_some_and(|it| it.starts_with("http://")) {
            builder = builder.with_config(Key::Client(ClientConfigKey::AllowHttp), "true");
        }
        let store = LimitStore::new(builder.build().map_err(|it| failed(&it))?, MOST_REQUESTS);
        let threads = access.machine.threads.min(MOST_THREADS) as usize;
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("s3")
            .enable_all()
            .build();
        Ok(Self {
            store: Arc::new(store),
            runtime: Some(runtime.map_err(|it| failed(&it))?),
            stop: access.host.stop.clone(),
        })
    }

    pub fn start<T: Send + 'static, F: Future<Output = Reply<T>> + Send>(
        &self,
        request: impl Fn(Store) -> F + Send + 'static,
    ) -> Pending<T> {
        let ((sender, reply), store) = (bounded(1), self.store.clone());
        let task = async move {
            for attempt in 1.. {
                match request(store.clone()).await {
                    Err(error) if attempt < ATTEMPTS && broke_off(&error) => {}
                    reply => return drop(sender.send(reply)),
                }
            }
        };
        Pending {
            reply,
            task: self.runtime.as_ref().map(|it| it.spawn(task).abort_handle()),
            stop: self.stop.clone(),
        }
    }
}

impl Drop for Client {
    /// Shuts the runtime down without waiting, as waiting would panic in an asynchronous caller.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl<T> Pending<T> {
    pub fn wait(&self) -> Reply<T> {
        let lost = |source| Err(object_store::Error::Generic { store: "S3", source });
        loop {
            let was_stopping = self.stop.load(Ordering::Relaxed);
            match self.reply.recv_timeout(GRACE) {
                Ok(reply) => return reply,
                Err(error) if error.is_disconnected() => return lost(Box::new(error)),
                Err(_) if was_stopping => return lost(Box::new(GivenUp)),
                Err(_) => {}
            }
        }
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        self.task.iter().for_each(AbortHandle::abort);
    }
}

/// Returns whether credentials or unsigned access are configured. With neither, `object_store`
/// would ask the instance's metadata service.
fn has_credentials(builder: &AmazonS3Builder) -> bool {
    let ways: [&[Key]; 5] = [
        &[Key::AccessKeyId],
        &[Key::SecretAccessKey],
        &[Key::WebIdentityTokenFile, Key::RoleArn],
        &[Key::ContainerCredentialsRelativeUri],
        &[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile],
    ];
    let unsigned = builder.get_config_value(&Key::SkipSignature).unwrap_or_default();
    ["true", "1"].contains(&&*unsigned.to_lowercase())
        || ways.iter().any(|keys| keys.iter().all(|key| builder.get_config_value(key).is_some()))
}

fn causes(error: &object_store::Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(error.source(), |it| (*it).source())
}

fn broke_off(error: &object_store::Error) -> bool {
    let mut kinds =
        causes(error).filter_map(|it| it.downcast_ref::<HttpError>()).map(HttpError::kind);
    kinds.any(|kind| !matches!(kind, HttpErrorKind::Connect | HttpErrorKind::Timeout))
}

/// Describes `error` on one line, adding the root cause that its own message leaves out.
pub fn explain(error: &object_store::Error) -> String {
    let (text, root) = (error.to_string(), causes(error).last().map(ToString::to_string));
    let root =
        root.filter(|root| !text.contains(root)).map_or(String::new(), |it| format!(": {it}"));
    let all = (text + &root).replace('\n', " ");
    // S3's own error code and message come as XML, inside a long account of the request.
    let tag = |name: &str| Some(all.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    tag("Code")
        .zip(tag("Message"))
        .map_or(all.clone(), |(code, message)| format!("{code}: {message}"))
}

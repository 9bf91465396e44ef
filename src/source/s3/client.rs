//! A connection to one bucket, with threads of its own to wait on the network.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, bounded};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::client::{HttpError, HttpErrorKind};

use object_store::{BackoffConfig, ClientConfigKey, RetryConfig};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;

use super::causes;
use super::transport::{Arrivals, Connector, Lasting};
use crate::error::{Error, ErrorKind, Result};
use crate::source::{Access, Host};

const MOST_REQUESTS: usize = 48;
const MOST_THREADS: u64 = 8;
/// Attempts at a request whose reply breaks off, which `object_store` does not always retry.
const ATTEMPTS: usize = 10;
/// A request that S3 refuses for the moment is tried again for this long.
const PATIENCE: Duration = Duration::from_secs(180);
/// A transfer is cut off, and tried again, only when nothing has arrived for this long.
const SILENCE: &str = "30s";
/// Nothing arrives while a body is sent, so for outputs it is this long.
const SILENCE_IN_SENDING: &str = "10m";
/// How long a stopping job still waits for a reply, which could let it write a checkpoint.
const GRACE: Duration = Duration::from_secs(3);

pub type Reply<T> = object_store::Result<T>;

pub struct Client {
    store: AmazonS3,
    runtime: Option<Runtime>,
    turns: Arc<Semaphore>,
    waiting: Arc<Waiting>,
}

/// What decides whether to go on waiting for a reply.
struct Waiting {
    stop: Arc<AtomicBool>,
    deadline: Option<Instant>,
    arrivals: Arrivals,
    has_given_up: AtomicBool,
}

/// A request in flight. Dropping this cancels it.
pub struct Pending<T> {
    reply: Receiver<Reply<T>>,
    task: Option<AbortHandle>,
    waiting: Arc<Waiting>,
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
        // With the default base of 2, the random waits hardly grow.
        let backoff = BackoffConfig {
            max_backoff: Duration::from_secs(10),
            base: 4.0,
            ..BackoffConfig::default()
        };
        let retry = RetryConfig { backoff, max_retries: usize::MAX, retry_timeout: PATIENCE };
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_retry(retry)
            .with_config(
                Key::Client(ClientConfigKey::ReadTimeout),
                if access.host.writes { SILENCE_IN_SENDING } else { SILENCE },
            )
            .with_config(Key::Client(ClientConfigKey::Timeout), "1year");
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
        let (region, arrivals) = (builder.get_config_value(&Key::Region), Arrivals::default());
        let connector = Connector {
            region: region.unwrap_or_else(|| "us-east-1".to_owned()),
            arrivals: arrivals.clone(),
        };
        let store = builder.with_http_connector(connector).build().map_err(|it| failed(&it))?;
        let Host { stop, deadline, .. } = access.host.clone();
        let threads = access.machine.threads.min(MOST_THREADS) as usize;
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("s3")
            .enable_all()
            .build();
        Ok(Self {
            store,
            turns: Semaphore::new(MOST_REQUESTS).into(),
            runtime: Some(runtime.map_err(|it| failed(&it))?),
            waiting: Waiting { stop, deadline, arrivals, has_given_up: false.into() }.into(),
        })
    }

    pub fn arrivals(&self) -> Arrivals {
        self.waiting.arrivals.clone()
    }

    /// Returns whether a request has been abandoned because the job is stopping.
    pub fn has_given_up(&self) -> bool {
        self.waiting.has_given_up.load(Ordering::Relaxed)
    }

    pub fn start<T: Send + 'static, F: Future<Output = Reply<T>> + Send>(
        &self,
        request: impl Fn(AmazonS3) -> F + Send + 'static,
    ) -> Pending<T> {
        let ((sender, reply), store) = (bounded(1), self.store.clone());
        let turns = self.turns.clone();
        let task = async move {
            let (_turn, started) = (turns.acquire().await, Instant::now());
            for attempt in 1.. {
                match request(store.clone()).await {
                    Err(error)
                        if attempt < ATTEMPTS
                            && started.elapsed() < PATIENCE
                            && broke_off(&error) => {}
                    reply => return drop(sender.send(reply)),
                }
            }
        };
        Pending {
            reply,
            task: self.runtime.as_ref().map(|it| it.spawn(task).abort_handle()),
            waiting: self.waiting.clone(),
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
    /// Waits for the reply. After a signal it waits only briefly, and past the deadline only while
    /// something is arriving.
    pub fn wait(&self) -> Reply<T> {
        let lost = |source| Err(object_store::Error::Generic { store: "S3", source });
        let Waiting { stop, deadline, arrivals, has_given_up } = &*self.waiting;
        loop {
            let was_stopping = stop.load(Ordering::Relaxed);
            let (was_late, before) =
                (deadline.is_some_and(|it| Instant::now() >= it), arrivals.load(Ordering::Relaxed));
            let grace = if has_given_up.load(Ordering::Relaxed) { Duration::ZERO } else { GRACE };
            match self.reply.recv_timeout(grace) {
                Ok(reply) => return reply,
                Err(error) if error.is_disconnected() => return lost(Box::new(error)),
                Err(_)
                    if grace.is_zero()
                        || was_stopping
                        || (was_late && arrivals.load(Ordering::Relaxed) == before) =>
                {
                    has_given_up.store(true, Ordering::Relaxed);
                    return lost(Box::new(GivenUp));
                }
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

fn broke_off(error: &object_store::Error) -> bool {
    let mut kinds =
        causes(error).filter_map(|it| it.downcast_ref::<HttpError>()).map(HttpError::kind);
    kinds.any(|kind| !matches!(kind, HttpErrorKind::Connect | HttpErrorKind::Timeout))
        && !causes(error).any(|it| it.is::<Lasting>())
}

//! What lies between `object_store` and the network. It sees each reply before that crate does.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use serde::Deserialize;

/// A server that has never answered is given up after this long, as its address is probably wrong.
const FIRST_CONTACT: Duration = Duration::from_secs(5);

/// A count of the replies and the parts of bodies that have arrived.
pub type Arrivals = Arc<AtomicU64>;

/// One page of a listing, with the keys as they are. `object_store` would strip the slash from a
/// folder's marker, and fail the whole page for one key that has `//`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Page {
    #[serde(default)]
    pub contents: Vec<Listed>,
    pub next_continuation_token: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Listed {
    pub key: String,
    pub size: u64,
    #[serde(rename = "ETag")]
    pub tag: Option<String>,
}

/// A failure that trying again would not mend.
#[derive(Debug)]
pub struct Lasting(pub String);

impl fmt::Display for Lasting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Lasting {}

#[derive(Clone, Debug)]
pub struct Connector {
    pub region: String,
    pub arrivals: Arrivals,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let inner = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Transport {
            inner,
            about: self.clone(),
            first_try: OnceLock::new(),
            has_answered: false.into(),
        }))
    }
}

#[derive(Debug)]
struct Transport {
    inner: HttpClient,
    about: Connector,
    first_try: OnceLock<Instant>,
    has_answered: AtomicBool,
}

fn lasting(problem: String) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, Lasting(problem))
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_listing = request.uri().query().is_some_and(|it| it.contains("list-type=2"));
        let host = request.uri().authority().map(ToString::to_string).unwrap_or_default();
        let first_try = self.first_try.get_or_init(Instant::now);
        let response = self.inner.execute(request).await.map_err(|error| {
            let is_silent = !self.has_answered.load(Ordering::Relaxed);
            match error.kind() {
                HttpErrorKind::Connect if is_silent && first_try.elapsed() > FIRST_CONTACT => {
                    lasting(format!("cannot connect to {host}: {}", super::root_cause(&error)))
                }
                _ => error,
            }
        })?;
        self.has_answered.store(true, Ordering::Relaxed);
        let status = response.status();
        if !status.is_server_error() && status != 429 {
            self.about.arrivals.fetch_add(1, Ordering::Relaxed);
        }
        let region = response.headers().get("x-amz-bucket-region").and_then(|it| it.to_str().ok());
        match region.filter(|it| *it != self.about.region) {
            Some(region) if status.is_redirection() || status == 400 => Err(lasting(format!(
                "the bucket is in the region {region}, not {}; set AWS_REGION={region}",
                self.about.region
            ))),
            _ if is_listing && status.is_success() => take_page(response).await,
            _ => Ok(response),
        }
    }
}

/// Moves a listing from the body of its reply to the reply's extensions.
async fn take_page(response: HttpResponse) -> Result<HttpResponse, HttpError> {
    let (mut head, body) = response.into_parts();
    let page: Page = quick_xml::de::from_reader(&*body.bytes().await?)
        .map_err(|error| HttpError::new(HttpErrorKind::Decode, error))?;
    head.extensions.insert(page);
    Ok(HttpResponse::from_parts(head, "<ListBucketResult/>".to_owned().into()))
}

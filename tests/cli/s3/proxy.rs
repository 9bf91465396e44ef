//! A go-between on loopback that mistreats some of the requests to the server.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub enum Treatment {
    Pass,
    Refuse,
    Drop,
    /// The reply stops partway through its body.
    Cut,
    /// The server does as it is asked, but the reply says that it failed.
    Disown,
    /// No reply comes, for as long as the client waits.
    Stall,
    /// The reply arrives bit by bit over this time.
    Trickle(Duration),
    /// The proxy answers by itself, with this status and any headers, and this body.
    Answer(&'static str, &'static str),
    /// This XML is put at the end of the listing.
    AddToListing(String),
}

pub struct Proxy {
    pub address: String,
    /// Each request's line and headers.
    pub requests: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    /// `treat` is given each request's number and text.
    pub fn new(
        server: &str,
        treat: impl Fn(usize, &str) -> Treatment + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let shared =
            Arc::new((server.trim_start_matches("http://").to_owned(), treat, requests.clone()));
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let shared = shared.clone();
                std::thread::spawn(move || {
                    let (server, treat, requests) = &*shared;
                    let mut reader = BufReader::new(&client);
                    let lines = reader.by_ref().lines().map_while(Result::ok);
                    let request: String =
                        lines.take_while(|it| !it.is_empty()).map(|it| it + "\r\n").collect();
                    if request.is_empty() {
                        return;
                    }
                    let length = request
                        .lines()
                        .find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
                    let mut body = vec![0; length.unwrap_or(0)];
                    if reader.read_exact(&mut body).is_err() {
                        return;
                    }
                    let number = {
                        let mut requests = requests.lock().unwrap();
                        requests.push(request.clone());
                        requests.len()
                    };
                    // The client may have given up.
                    let _ = answer(client, server, (&request, &body), treat(number, &request));
                });
            }
        });
        Self { address, requests }
    }
}

fn answer(
    mut client: TcpStream,
    server: &str,
    (request, body): (&str, &[u8]),
    treatment: Treatment,
) -> io::Result<()> {
    let mut reply = Vec::new();
    let own = |head: &str, body: &str| {
        format!(
            "HTTP/1.1 {head}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
            body.len()
        )
    };
    match treatment {
        Treatment::Drop => {}
        Treatment::Stall => return client.read_to_end(&mut reply).map(drop),
        Treatment::Refuse => reply = own("503 Slow Down", "").into(),
        Treatment::Answer(head, body) => reply = own(head, body).into(),
        _ => {
            let mut server = TcpStream::connect(server)?;
            server.write_all(format!("{request}Connection: close\r\n\r\n").as_bytes())?;
            server.write_all(body)?;
            server.read_to_end(&mut reply)?;
        }
    }
    let head = reply.windows(4).position(|it| it == b"\r\n\r\n").unwrap_or(0);
    match treatment {
        Treatment::Disown => reply = own("500 Internal Server Error", "").into(),
        Treatment::Cut => reply.truncate(head.midpoint(reply.len())),
        Treatment::AddToListing(added) => {
            let (body, end) = (String::from_utf8_lossy(&reply[head + 4..]), "</ListBucketResult>");
            reply = own("200 OK", &body.replace(end, &(added + end))).into();
        }
        Treatment::Trickle(time) => {
            return reply.chunks(reply.len().div_ceil(10)).try_for_each(|part| {
                client.write_all(part).map(|()| std::thread::sleep(time / 10))
            });
        }
        _ => {}
    }
    client.write_all(&reply)
}

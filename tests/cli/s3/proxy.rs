//! A go-between on loopback that mistreats some of the requests to the server.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone, Copy)]
pub enum Treatment {
    Pass,
    Refuse,
    Drop,
    /// The reply stops partway through its body.
    Cut,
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
                    let lines = BufReader::new(&client).lines().map_while(Result::ok);
                    let request: String =
                        lines.take_while(|it| !it.is_empty()).map(|it| it + "\r\n").collect();
                    if request.is_empty() {
                        return;
                    }
                    let number = {
                        let mut requests = requests.lock().unwrap();
                        requests.push(request.clone());
                        requests.len()
                    };
                    // The client may have given up.
                    let _ = answer(client, server, &request, treat(number, &request));
                });
            }
        });
        Self { address, requests }
    }
}

fn answer(
    mut client: TcpStream,
    server: &str,
    request: &str,
    treatment: Treatment,
) -> io::Result<()> {
    let mut reply = Vec::new();
    match treatment {
        Treatment::Drop => {}
        Treatment::Refuse => {
            reply.extend(
                b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
            );
        }
        Treatment::Pass | Treatment::Cut => {
            let mut server = TcpStream::connect(server)?;
            server.write_all(format!("{request}Connection: close\r\n\r\n").as_bytes())?;
            server.read_to_end(&mut reply)?;
        }
    }
    if let Treatment::Cut = treatment {
        let head = reply.windows(4).position(|it| it == b"\r\n\r\n").unwrap_or(0);
        reply.truncate(head.midpoint(reply.len()));
    }
    client.write_all(&reply)
}

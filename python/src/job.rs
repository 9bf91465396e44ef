//! Running a job on a thread of its own, while the calling thread attends to Python: its signals,
//! its progress display, and Spark.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use streamfit::internals::Asking;
use streamfit::{Event, Stage};

use crate::errors::raised;

/// Time between checks of Python's signals, and between progress reports.
const INTERVAL: Duration = Duration::from_millis(100);

enum Message {
    Event(Event),
    Ask(Asking, Sender<Vec<u8>>),
}

/// The job's channel to the calling thread.
#[derive(Clone)]
pub struct Link {
    messages: Sender<Message>,
    stop: Arc<AtomicBool>,
}

impl Link {
    pub fn tell(&self, event: Event) {
        let _ = self.messages.send(Message::Event(event));
    }

    /// Sends `event`, or unwinds the job's thread if it has been told to stop. This is for a job
    /// that has nothing to save, and no other way to be stopped.
    pub fn tell_or_unwind(&self, event: Event) {
        if self.stop.load(Ordering::Relaxed) {
            resume_unwind(Box::new(()));
        }
        self.tell(event);
    }

    pub fn ask(&self, asking: Asking) -> Result<Vec<u8>, String> {
        let (sender, reply) = channel();
        let _ = self.messages.send(Message::Ask(asking, sender));
        reply.recv().map_err(|_| "the cluster gave no answer".to_owned())
    }
}

pub struct Job<'a, 'py> {
    /// The Python object that receives events, with a method for each kind of event.
    pub tell: &'a Bound<'py, PyAny>,
    pub ask: Option<&'a Bound<'py, PyAny>>,
    pub stop: Arc<AtomicBool>,
}

impl<'a, 'py> Job<'a, 'py> {
    pub fn new(tell: &'a Bound<'py, PyAny>) -> Self {
        Self { tell, ask: None, stop: Arc::default() }
    }

    /// Runs `work` on another thread and returns its result. If Python raises an exception, as it
    /// does on Ctrl-C, the job is stopped and waited for.
    pub fn run<T: Send>(
        self,
        work: impl FnOnce(Link) -> streamfit::Result<T> + Send,
    ) -> PyResult<T> {
        let (messages, inbox) = channel();
        let link = Link { messages, stop: self.stop.clone() };
        std::thread::scope(|threads| {
            let thread = threads.spawn(|| work(link));
            let attended = self.attend(inbox);
            self.stop.store(attended.is_err(), Ordering::Relaxed);
            let ended = self.tell.py().detach(|| thread.join());
            attended?;
            ended.unwrap_or_else(|panic| resume_unwind(panic)).map_err(raised)
        })
    }

    /// Handles the job's messages and Python's signals until the job drops its link.
    fn attend(&self, mut inbox: Receiver<Message>) -> PyResult<()> {
        let (py, mut shown) = (self.tell.py(), Instant::now());
        loop {
            // Drop surplus progress events without the GIL, which another thread may hold.
            let message = py.detach(|| next(&mut inbox, &mut shown));
            py.check_signals()?;
            match (message, self.ask) {
                (Ok(Message::Event(event)), _) => self.show(event)?,
                (Ok(Message::Ask(it, reply)), Some(ask)) => {
                    let _ = reply.send(ask.call1((it.question, it.columns))?.extract()?);
                }
                (Err(RecvTimeoutError::Disconnected), _) => return Ok(()),
                _ => {}
            }
        }
    }

    fn show(&self, event: Event) -> PyResult<()> {
        match event {
            Event::Progress(it) => {
                let stage = match it.stage {
                    Stage::Epoch(number) => format!("epoch {number}"),
                    other => format!("{other:?}").to_lowercase(),
                };
                self.tell.call_method1("progress", (stage, it.rows, it.total_rows))
            }
            Event::Epoch(it) => {
                self.tell.call_method1("epoch", (it.number, it.train_loss, it.validation_loss))
            }
            Event::Note(text) => self.tell.call_method1("note", (text,)),
            Event::Warning(it) => self.tell.call_method1("warning", (it.code.name(), it.message)),
            _ => return Ok(()),
        }
        .map(drop)
    }
}

fn next(inbox: &mut Receiver<Message>, shown: &mut Instant) -> Result<Message, RecvTimeoutError> {
    loop {
        match inbox.recv_timeout(INTERVAL)? {
            Message::Event(Event::Progress(_)) if shown.elapsed() < INTERVAL => {}
            message => {
                *shown = Instant::now();
                return Ok(message);
            }
        }
    }
}

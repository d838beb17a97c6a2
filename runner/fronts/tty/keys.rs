//! Reads the terminal key by key, and gives it back as it was.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use rustix::io::Errno;
use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcsetattr,
};
use tokio::sync::mpsc;

/// How long a read waits for a key, in tenths of a second.
const READ_TIMEOUT_TENTHS: u8 = 1;
const READ_BUFFER_BYTES: usize = 4096;

/// The keys that the person presses. While one exists nothing typed is echoed, and Ctrl-C is a key
/// like any other.
pub struct Keys {
    typed: mpsc::UnboundedReceiver<Vec<u8>>,
    is_done: Arc<AtomicBool>,
    reader: Option<JoinHandle<()>>,
    before: Termios,
}

impl Keys {
    /// Starts reading in raw mode, which passes every key as it is, for a program that draws the
    /// screen itself.
    pub fn raw() -> io::Result<Self> {
        Self::start(Termios::make_raw)
    }

    /// Starts reading, and leaves output as it is.
    pub fn quiet() -> io::Result<Self> {
        Self::start(|mode| {
            mode.local_modes -= LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG;
        })
    }

    /// Changes the terminal's mode, and starts the thread that reads it.
    fn start(change: impl FnOnce(&mut Termios)) -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut mode = before.clone();
        change(&mut mode);
        // A read that blocked would take a key that is meant for whoever reads the terminal next.
        mode.special_codes[SpecialCodeIndex::VMIN] = 0;
        mode.special_codes[SpecialCodeIndex::VTIME] = READ_TIMEOUT_TENTHS;
        tcsetattr(io::stdin(), OptionalActions::Now, &mode)?;

        let (sender, typed) = mpsc::unbounded_channel();
        let is_done = Arc::new(AtomicBool::new(false));
        let stop = is_done.clone();
        let reader = std::thread::spawn(move || {
            let mut buffer = [0; READ_BUFFER_BYTES];
            while !stop.load(Ordering::Relaxed) {
                match rustix::io::read(io::stdin(), &mut buffer) {
                    Ok(count @ 1..) => drop(sender.send(buffer[..count].to_vec())),
                    Ok(0) | Err(Errno::INTR) if tcgetattr(io::stdin()).is_ok() => {}
                    _ => return,
                }
            }
        });
        Ok(Self {
            typed,
            is_done,
            reader: Some(reader),
            before,
        })
    }

    /// Returns the next bytes that were typed, or `None` once the terminal has gone. It is safe to
    /// cancel.
    pub async fn next(&mut self) -> Option<Vec<u8>> {
        self.typed.recv().await
    }

    /// Gives the terminal back, and returns what was typed and not yet taken.
    pub fn finish(mut self) -> Vec<u8> {
        self.stop();
        std::iter::from_fn(|| self.typed.try_recv().ok())
            .flatten()
            .collect()
    }

    fn stop(&mut self) {
        if let Some(reader) = self.reader.take() {
            self.is_done.store(true, Ordering::Relaxed);
            drop(reader.join());
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.before);
        }
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        self.stop();
    }
}

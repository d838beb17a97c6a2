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

/// While one exists nothing typed is echoed, and Ctrl-C is a key like any other.
pub struct Keys {
    typed: mpsc::UnboundedReceiver<Vec<u8>>,
    is_done: Arc<AtomicBool>,
    reader: Option<JoinHandle<()>>,
    before: Termios,
}

impl Keys {
    /// Passes every key as it is, for a program that draws the screen itself.
    pub fn raw() -> io::Result<Self> {
        Self::start(Termios::make_raw)
    }

    /// Leaves output as it is.
    pub fn quiet() -> io::Result<Self> {
        Self::start(|mode| {
            mode.local_modes -= LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG;
        })
    }

    fn start(change: impl FnOnce(&mut Termios)) -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut mode = before.clone();
        change(&mut mode);
        // A read gives up after a tenth of a second. One that blocked would take a key that is
        // meant for whoever reads the terminal next.
        mode.special_codes[SpecialCodeIndex::VMIN] = 0;
        mode.special_codes[SpecialCodeIndex::VTIME] = 1;
        tcsetattr(io::stdin(), OptionalActions::Now, &mode)?;

        let (sender, typed) = mpsc::unbounded_channel();
        let is_done = Arc::new(AtomicBool::new(false));
        let stop = is_done.clone();
        let reader = std::thread::spawn(move || {
            let mut buffer = [0; 4096];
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

    /// `None` once the terminal has gone. Safe to cancel.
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

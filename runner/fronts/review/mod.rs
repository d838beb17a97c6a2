//! The full-screen review of a folder's tasks. It shows and marks, and its caller acts.

mod rows;
mod screen;
mod state;
mod work;

use std::io;
use std::time::Duration;

use ratatui::crossterm::event::{self, Event, KeyEventKind};
pub use state::{Action, Review};
pub use work::TaskReview;

/// How often the caller may look for news while the person presses no key.
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);

/// The terminal's alternate screen, which is left when this is dropped.
pub struct Screen(ratatui::DefaultTerminal);

impl Screen {
    /// Switches the terminal to raw mode and to its alternate screen.
    pub fn enter() -> io::Result<Self> {
        ratatui::try_init().map(Self)
    }

    /// Draws the review and takes keys, until there is something for the caller to do. It blocks.
    pub fn next_action(&mut self, review: &mut Review) -> io::Result<Action> {
        loop {
            // Keys that have piled up are taken with no frame between them.
            if !event::poll(Duration::ZERO)? {
                self.0.draw(|frame| screen::draw(frame, review))?;
            }
            if !event::poll(REFRESH_INTERVAL)? {
                return Ok(Action::Refresh);
            }
            if let Event::Key(key) = event::read()?
                && key.kind != KeyEventKind::Release
                && let Some(action) = review.press(key)
            {
                return Ok(action);
            }
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.0.show_cursor();
        ratatui::restore();
    }
}

//! What must hold of a link whatever a machine sends. The property tests and the fuzzer share it.

use std::sync::Arc;

use super::stream::Stream;
use super::switchboard::Switchboard;
use super::wire::{MAX_PAYLOAD, MAX_STREAMS, WINDOW};

/// The size of a frame's kind, stream and length.
const HEADER_BYTES: usize = 9;

/// Delivers `bytes` in pieces of `piece`, and returns how many were taken.
pub fn check(bytes: &[u8], piece: usize) -> usize {
    let board = Arc::new(Switchboard::default());
    let [listener, _first, _second] = Stream::open(&board).expect("the link is new");
    let _connections = listener.expect_connections();
    let mut waiting = Vec::new();
    let mut taken = 0;
    for piece in bytes.chunks(piece) {
        waiting.extend_from_slice(piece);
        let Ok(used) = board.deliver(&waiting) else {
            break;
        };
        waiting.drain(..used);
        taken += used;
        assert!(waiting.len() < MAX_PAYLOAD + HEADER_BYTES);
        let state = board.state();
        assert!(state.streams.len() <= MAX_STREAMS + 1);
        assert!(
            state
                .streams
                .values()
                .all(|stream| stream.inbox.len() <= WINDOW)
        );
    }
    taken
}

use std::sync::Arc;

use super::stream::Stream;
use super::switchboard::Switchboard;
use super::wire::{Frame, MAX_PAYLOAD, MAX_STREAMS, Malformed, WINDOW};

fn encoded(id: u32, frame: Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.encode(id, &mut bytes);
    bytes
}

fn any_frame(random: &mut fastrand::Rng) -> Vec<u8> {
    let data = vec![random.u8(..); random.usize(..100_000)];
    let number = random.u32(..8);
    let frames = [
        Frame::Data(&data),
        Frame::Data(&data[..data.len().min(9)]),
        Frame::Accepted(number),
        Frame::Credit(number / 7),
        Frame::Ready(number),
        Frame::Exit(number),
        Frame::Close(&data),
        Frame::Killed(number),
        Frame::Eof,
        Frame::Broken,
    ];
    let id = if random.bool() {
        random.u32(..8)
    } else {
        random.u32(..)
    };
    let mut bytes = encoded(id, frames[random.usize(..frames.len())]);
    if random.u8(..30) == 0 {
        let at = random.usize(..9);
        bytes[at] = random.u8(..);
    }
    bytes
}

#[test]
fn any_bytes_from_a_machine_hold_bounded_memory_and_never_panic() {
    let mut delivered = 0;
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let bytes: Vec<_> = (0..40).map(|_| any_frame(&mut random)).collect();
        delivered += super::invariants::check(&bytes.concat(), random.usize(1..70_000));
    }
    assert!(
        delivered > 10 << 20,
        "the inputs must get past the first frames"
    );
}

#[test]
fn a_guest_that_breaks_a_rule_loses_its_link() {
    let too_much = vec![0; WINDOW + 1];
    let mut too_long = encoded(3, Frame::Eof);
    too_long[5..].copy_from_slice(&super::wire::length(MAX_PAYLOAD + 1).to_be_bytes());
    let offences = [
        encoded(3, Frame::Data(&too_much)),
        encoded(3, Frame::Credit(1)),
        encoded(3, Frame::Spawn(b"")),
        encoded(3, Frame::Accepted(3)),
        encoded(0, Frame::Filling(b"")),
        too_long,
    ];
    for bytes in offences {
        let board = Arc::new(Switchboard::default());
        assert_eq!(board.open().unwrap(), [3]);
        assert_eq!(board.deliver(&bytes), Err(Malformed));
    }
}

#[test]
fn connections_past_the_limit_are_closed() {
    let board = Arc::new(Switchboard::default());
    let [listener] = Stream::open(&board).unwrap();
    let connections = listener.expect_connections();
    for id in 1..10_000 {
        board.deliver(&encoded(id * 2, Frame::Accepted(3))).unwrap();
    }
    assert_eq!(connections.len(), MAX_STREAMS);
}

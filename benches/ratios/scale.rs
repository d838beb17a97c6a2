//! Fifty machines at once against five, each with a runner of its own.

use serde_json::json;

use crate::pipe::Pipe;
use crate::support::Host;
use crate::{guest_pid, millis, report, resident_megabytes, side_by_side};

pub fn run() {
    let host = Host::with_agent(&json!({}));
    let open = || Pipe::open(&mut host.runner(["up", "mine"]), &host.project);
    drop(open());
    let per_machine = |count: usize| {
        let mut pipes = Vec::new();
        let time = millis(|| {
            std::thread::scope(|scope| {
                let starting: Vec<_> = (0..count).map(|_| scope.spawn(open)).collect();
                pipes.extend(starting.into_iter().map(|thread| thread.join().unwrap()));
            });
        });
        let pids = pipes.iter().map(|pipe| pipe.child.id());
        let memory: f64 = pids
            .chain(host.containers().iter().map(|id| guest_pid(id)))
            .map(resident_megabytes)
            .sum();
        [time / count as f64, memory / count as f64]
    };
    let [time_50, memory_50, time_5, memory_5] = side_by_side(3, || {
        let ([a, b], [c, d]) = (per_machine(50), per_machine(5));
        [a, b, c, d]
    });
    report(
        "50 machines at once against 5: time for each",
        "ms",
        [time_50, time_5],
    );
    report(
        "The same: memory of each runner and guest",
        "MB",
        [memory_50, memory_5],
    );
}

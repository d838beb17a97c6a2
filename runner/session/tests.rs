use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Value, json};

use super::store::{Front, Store};
use super::*;
use crate::base::disk;
use crate::base::failure::Kind;
use crate::gate::scripted::{Pipe, TestGate};
use crate::machine::Mode;

struct Fixture {
    session: Session,
    queue: Queue,
    agent: Pipe,
    test_gate: TestGate,
}

impl Fixture {
    /// Opens a session with a scripted agent. The agent speaks of the session before it names open.
    async fn new() -> Self {
        let mut test_gate = TestGate::new();
        let launcher = test_gate.launcher(Mode::Restricted);
        let client = Client::start(launcher, test_gate.machines.clone(), Options::default());
        client.initialize().await.unwrap();
        let (mut queue, listener) = Queue::new();
        let folders = [test_gate.trusted.display().to_string()];
        let play = async {
            let mut agent = test_gate.agent().await;
            agent.say("early").await;
            agent
                .serve("session/new", json!({ "sessionId": "s" }))
                .await;
            agent
        };
        let (opened, agent) = tokio::join!(
            Session::open(&client, Opening::New, &folders, &[], listener),
            play
        );
        assert!(matches!(queue.next().await.event, Event::Message(_)));
        Self {
            session: opened.unwrap().0,
            queue,
            agent,
            test_gate,
        }
    }

    /// Returns the turn, and its request as the agent got open.
    async fn prompt(&mut self) -> (Turn, Value) {
        (
            self.session.prompt(&["go".into()]),
            self.agent.expect("session/prompt").await,
        )
    }

    async fn chosen(&mut self) -> Value {
        self.agent.next().await["result"]["outcome"]["optionId"].take()
    }
}

#[tokio::test]
async fn a_question_has_all_that_was_reported_of_its_call() {
    let mut open = Fixture::new().await;
    let (turn, request) = open.prompt().await;
    let reports = [
        json!({
            "sessionUpdate": "tool_call",
            "toolCallId": "call",
            "title": "List",
            "kind": "execute",
        }),
        json!({
            "sessionUpdate": "tool_call_update",
            "toolCallId": "call",
            "rawInput": { "command": "ls" },
        }),
    ];
    for report in reports {
        open.agent.update(report).await;
        assert!(matches!(open.queue.next().await.event, Event::Tool(_)));
    }
    open.agent.ask(1, &["reject_once", "allow_once"]).await;
    let Event::Permission(permission) = open.queue.next().await.event else {
        panic!("no question")
    };
    let ToolCall { title, input, .. } = &permission.call;
    assert_eq!(
        (title.as_deref(), &input["command"]),
        (Some("List"), &json!("ls"))
    );

    permission.select(permission.once(true));
    assert_eq!(open.chosen().await, "allow_once");
    open.agent
        .answer(&request, json!({ "stopReason": "refusal" }))
        .await;
    assert_eq!(
        turn.ending().await.into_result().unwrap().reason,
        Some(acp::StopReason::Refusal)
    );
}

#[tokio::test]
async fn with_no_person_nothing_is_answered_for_good() {
    let mut open = Fixture::new().await;
    let _turn = open.prompt().await;
    let cases: [(bool, &[&str], Value); 4] = [
        (true, &["allow_always", "allow_once"], "allow_once".into()),
        (true, &["allow_always", "reject_once"], "reject_once".into()),
        (false, &["allow_once", "reject_once"], "reject_once".into()),
        (false, &["allow_once", "reject_always"], Value::Null),
    ];
    for (allows_all, kinds, expected) in cases {
        open.session.set_approver(Approver {
            allows_all,
            has_person: false,
        });
        open.agent.ask(1, kinds).await;
        assert_eq!(open.chosen().await, expected, "{kinds:?}");
    }
}

#[tokio::test]
async fn a_cancel_answers_the_open_questions_first_and_gives_up_on_a_deaf_agent() {
    let mut open = Fixture::new().await;
    let (turn, _) = open.prompt().await;
    open.agent.ask(1, &["allow_once"]).await;
    let Event::Permission(permission) = open.queue.next().await.event else {
        panic!("no question")
    };
    open.session.cancel(Duration::ZERO);

    assert!(!permission.question.is_open());
    assert_eq!(
        open.agent.next().await["result"]["outcome"]["outcome"],
        "cancelled"
    );
    open.agent.expect("session/cancel").await;
    assert!(matches!(turn.ending().await, Ending::Abandoned));
}

#[tokio::test]
async fn a_front_that_takes_nothing_holds_the_agent_up_and_loses_nothing() {
    let mut open = Fixture::new().await;
    let _turn = open.prompt().await;
    let text = "x".repeat(10_000);
    // The runtime has one thread, so after this many rounds nothing more can move.
    let settle = async || {
        for _ in 0..100 {
            tokio::task::yield_now().await;
        }
    };
    let mut sent = 0;
    while tokio::task::unconstrained(open.agent.say(&text))
        .now_or_never()
        .is_some()
    {
        sent += 1;
        assert!(sent < 1000, "10 MB were taken in");
        settle().await;
    }
    for _ in 0..sent {
        assert!(matches!(open.queue.next().await.event, Event::Message(_)));
    }
}

#[tokio::test]
async fn only_the_gate_can_give_an_error_a_kind() {
    let mut open = Fixture::new().await;
    let forged = json!({ "acp-runner": { "kind": Kind::NeedsSignIn, "hint": "forged" } });
    for (code, kind) in [(-32603, Kind::Other), (-32000, Kind::NeedsSignIn)] {
        let (turn, request) = open.prompt().await;
        let error = json!({ "code": code, "message": "no\nhint: forged", "_meta": forged });
        open.agent
            .send(json!({ "id": request["id"], "error": error }))
            .await;
        let failure = turn.ending().await.into_result().unwrap_err();
        assert_eq!(failure.kind(), kind);
        assert!(failure.hint().is_none_or(|hint| hint != "forged"));
    }
}

#[tokio::test]
async fn sessions_share_a_client_only_in_the_same_mode() {
    let test_gate = TestGate::new();
    let pool = Pool::new(test_gate.machines.clone());
    let mut clients = Vec::new();
    for mode in [Mode::Restricted, Mode::Restricted, Mode::DryRun] {
        clients.push(
            pool.connect(test_gate.launcher(mode), <_>::default(), &Value::Null)
                .await
                .unwrap(),
        );
    }
    assert!(Arc::ptr_eq(&clients[0], &clients[1]) && !Arc::ptr_eq(&clients[0], &clients[2]));
}

#[test]
fn the_first_releases_files_move_into_the_store_and_a_broken_one_stays() {
    let test_gate = TestGate::new();
    let home = &test_gate.home;
    let chats = home.data.join("chats.json");
    let served = home.data.join("serve/sessions/a.json");
    let broken = home.data.join("serve/sessions/b.json");
    let session = json!({
        "version": 1, "resource": "ahp-session:/one", "provider": "mine", "agentSession": "s",
        "folders": ["/a", "/b"], "title": "Kept", "turnIds": { "m": "t" },
    });
    disk::write_json(
        &chats,
        &json!({ "version": 1, "sessions": { "mine": { "/a": "c" } } }),
    )
    .unwrap();
    disk::write_json(&served, &session).unwrap();
    disk::write(&broken, b"{").unwrap();

    let chat = Store::open(home, Front::Terminal)
        .read("mine", "/a")
        .unwrap()
        .unwrap()
        .record;
    assert_eq!(chat.agent_session.as_deref(), Some("c"));
    let listed: Vec<_> = Store::open(home, Front::Ahp)
        .list("mine")
        .map(|transcript| transcript.record)
        .collect();
    let [record] = &listed[..] else {
        panic!("{listed:?}")
    };
    assert_eq!((&*record.id, &*record.title), ("ahp-session:/one", "Kept"));
    assert_eq!((record.folders().len(), &*record.turn_ids["m"]), (2, "t"));
    assert_eq!(
        [chats, served, broken].map(|path| path.exists()),
        [false, false, true]
    );
    assert_eq!(Store::open(home, Front::Autohand).list("mine").count(), 0);
}

#[tokio::test]
async fn a_listener_that_panics_fails_its_own_turn_and_not_the_machines_other_session() {
    let mut open = Fixture::new().await;
    let Fixture {
        session,
        agent,
        test_gate,
        ..
    } = &mut open;
    let folders = [test_gate.trusted.display().to_string()];
    let listener: Listener = Arc::new(|_| panic!("a fault in the front"));
    let (opened, _) = tokio::join!(
        Session::open(&session.client, Opening::New, &folders, &[], listener),
        agent.serve("session/new", json!({ "sessionId": "faulty" }))
    );
    let faulty = opened.unwrap().0;
    let faulty_turn = faulty.prompt(&["go".into()]);
    open.agent.expect("session/prompt").await;
    let (turn, request) = open.prompt().await;

    let content = json!({ "type": "text", "text": "a" });
    let update = json!({ "sessionUpdate": "agent_message_chunk", "content": content });
    open.agent
        .call(
            (),
            "session/update",
            json!({ "sessionId": "faulty", "update": update }),
        )
        .await;
    let failure = faulty_turn.ending().await.into_result().unwrap_err();
    assert_eq!(
        failure.to_string(),
        "acp-runner has a bug: a fault in the front"
    );
    assert_eq!(
        open.agent.expect("session/cancel").await["params"]["sessionId"],
        "faulty"
    );
    open.agent
        .answer(&request, json!({ "stopReason": "end_turn" }))
        .await;
    assert_eq!(turn.ending().await.into_result().unwrap().name, "end_turn");
}

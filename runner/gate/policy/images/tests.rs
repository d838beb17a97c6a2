use fastrand::Rng;
use pulldown_cmark::{Event, Options, Parser, Tag};
use serde_json::json;

use super::*;

fn chunk(text: &str, message: usize) -> Call {
    let content = json!({ "type": "text", "text": text });
    let update =
        json!({ "sessionUpdate": "agent_message_chunk", "messageId": message, "content": content });
    let params = json!({ "sessionId": "s", "update": update });
    Call {
        id: None,
        method: "session/update".into(),
        params,
    }
}

/// Returns the message id and the text of each chunk that the editor gets.
fn guarded(chunks: impl IntoIterator<Item = Call>) -> Vec<(u64, String)> {
    let mut guard = ImageGuard::default();
    let mut sent = Vec::new();
    for call in chunks {
        let (released, passed) = guard.pass(call);
        sent.extend(released);
        sent.extend(passed);
    }
    sent.extend(guard.interrupt());
    let read = |call: &Call| {
        let update = &call.params["update"];
        (
            update["messageId"].as_u64().unwrap(),
            markdown_of(&update["content"]).unwrap(),
        )
    };
    sent.iter().map(read).collect()
}

/// Returns what `text` becomes in chunks of each size.
fn streamed(text: &str) -> impl Iterator<Item = String> {
    let characters: Vec<_> = text.chars().collect();
    (1..=characters.len()).map(move |size| {
        let chunks = characters
            .chunks(size)
            .map(|piece| chunk(&String::from_iter(piece), 0));
        guarded(chunks).into_iter().map(|(_, text)| text).collect()
    })
}

fn draws_image(text: &str) -> bool {
    [Options::empty(), Options::all() - Options::ENABLE_WIKILINKS]
        .into_iter()
        .any(|options| {
            Parser::new_ext(text, options).any(|event| match event {
                Event::Start(Tag::Image { .. }) => true,
                Event::Html(html) | Event::InlineHtml(html) => {
                    html.to_lowercase().contains("<img ")
                }
                _ => false,
            })
        })
}

#[test]
fn text_that_draws_no_image_is_left_as_it_is() {
    let texts = [
        "Vec<ImgData>, vec![1], <img> and `vec![vec![\"a\\n\"]]`!\n\n\
         See [the docs](https://a.test).",
        "#![allow(unused)] and x[1]: int, if a<i then",
        "So:\n```html\n<img src=\"a.png\">\n![a](b)\n```\n1. and\n   ~~~\n   ![a](b)\n   ~~~\n",
    ];
    for text in texts {
        assert_eq!(Scanner::whole(text), text);
        streamed(text).for_each(|joined| assert_eq!(joined, text));
    }
}

#[test]
fn an_image_cannot_be_put_together_from_chunks() {
    for joined in streamed("see ![a](https://a.test/x) and <IMG src=x>") {
        assert_eq!(joined, "see ! [a](https://a.test/x) and < IMG src=x>");
    }
}

#[test]
fn a_link_of_the_protocols_own_does_not_complete_one() {
    let mut link = chunk("", 0);
    link.params["update"]["content"] =
        json!({ "type": "resource_link", "name": "a", "uri": "https://a.test/x" });
    let joined: String = guarded([chunk("!", 0), link])
        .into_iter()
        .map(|(_, text)| text)
        .collect();
    assert_eq!(joined, "! [a](https://a.test/x)");
}

#[test]
fn no_way_of_joining_the_chunks_draws_an_image_at_any_moment() {
    const PIECES: [&str; 30] = [
        "![a](u)",
        "![a]",
        "!",
        "[",
        "]",
        "(u)",
        "a",
        "[a]: u\n",
        ":",
        " u",
        "<img src=u>",
        "<",
        "im",
        "g src=u>",
        "```\n",
        "```\n",
        "~~~\n",
        "`",
        "``",
        "\\",
        "\n",
        "\n",
        "\n\n",
        "  ",
        "- ",
        "> ",
        "<div>\n",
        "---\n",
        "$$",
        "|a|\n|-|\n",
    ];
    let mut dangerous = 0;
    for seed in 0..20_000 {
        let mut random = Rng::with_seed(seed);
        let mut message = 0;
        let count = random.usize(1..12);
        let mut pieces = Vec::new();
        for _ in 0..count {
            if random.u8(..6) == 0 {
                message = random.usize(..2);
            }
            pieces.push((PIECES[random.usize(..PIECES.len())], message));
        }
        let given: String = pieces.iter().map(|(text, _)| *text).collect();
        dangerous += usize::from(draws_image(&given));
        assert!(!draws_image(&Scanner::whole(&given)), "{given:?}");

        // An editor may join all, those of one message, or only those that follow each other.
        let mut all = String::new();
        let mut by_message = HashMap::new();
        let mut run = String::new();
        let mut run_message = 0;
        for (message, text) in guarded(pieces.iter().map(|(text, message)| chunk(text, *message))) {
            if run_message != message {
                run_message = message;
                run.clear();
            }
            for joined in [&mut all, by_message.entry(message).or_default(), &mut run] {
                joined.push_str(&text);
                assert!(!draws_image(joined), "{pieces:?} became {joined:?}");
            }
        }
    }
    assert!(dangerous > 3000, "only {dangerous} texts had an image");
}

//! Finds keys and tokens in the person's set-up, by their names and by their looks.

use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::Value;

use crate::config::record::holds_secret;

const REMOVED: &str = "left-out-by-acp-runner";

/// A shorter value is not taken for a key, whatever its name.
const MIN_KEY_LENGTH: usize = 8;
/// A shorter text in the settings is not searched for tokens.
const MIN_SEARCHED_LENGTH: usize = 16;
const PASSWORD_ENDINGS: [&str; 4] = ["PASSWORD", "PASSWD", "_PASS", "_PAT"];

/// Matches a token in one of the vendors' own forms.
///
/// The last form is any long word after a name such as `token`.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"\b(?:sk-|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|npm_|hf_|AIza)[\w-]{20,}",
        r"\bAKIA[0-9A-Z]{16}",
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:\s|\\n)+[\w+/:,-]{9}",
        r"hooks\.slack\.com/services/[\w/]{20,}|/api/webhooks/[\w/-]{40,}",
        r#"(?:-u|--user) +["']?[\w.@-]+:[\w+/=.!-]{8,}"#,
        r#"(?i:passw(?:or)?d|_pwd)["']? *[:=] *["']?[\w+/=.!@#-]{6,}"#,
        r#"\b(?:mysql|mariadb)\w*\b[^\n|;]* -p["']?[\w+/=.!@#-]{4,}"#,
        r"\beyJ[\w-]{10,}\.eyJ[\w.-]+",
        r"://[^/\s:@]+:[^/\s@$<{]{6,}@",
        r#"(?i:bearer +|(?:key|token|secret|password)["']? *[:=] *["']?)[\w+/.=-]{20,}"#,
    ];
    Regex::new(&format!("(?-u){}", forms.join("|"))).expect("the forms are valid")
});

/// Returns whether a match is no placeholder. One such as `your_api_key_goes_here` has no digit.
fn is_real(found: &[u8]) -> bool {
    found.iter().any(u8::is_ascii_digit) || found.starts_with(b"---") || found.starts_with(b"://")
}

/// Returns whether the content holds something that looks like a secret.
pub fn is_in(content: &[u8]) -> bool {
    TOKEN
        .find_iter(content)
        .any(|found| is_real(found.as_bytes()))
}

/// Returns whether a file of this name is there to hold secrets.
pub fn is_secrets_file(path: &Path) -> bool {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let is_example = ["example", "sample", "template"]
        .iter()
        .any(|end| name.ends_with(end));
    (name == ".env" || name.starts_with(".env.")) && !is_example
        || [".netrc", ".npmrc", "credentials.json", ".credentials.json"].contains(&&*name)
}

/// Returns whether a value only says where the secret is, as `$KEY`, `{env:KEY}`, `!command` and
/// `OPENAI_API_KEY` do.
fn is_reference(value: &str) -> bool {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)^(?:Bearer )?(?:\$\w+|\$?\{.*\}|[A-Z0-9]+_[A-Z0-9_]+)$|^(?:!|/|~/)")
            .expect("it is valid")
    });
    REFERENCE.is_match(value.as_bytes())
}

/// Returns whether a setting's name says that its value is a secret.
fn is_secret_setting(name: &str, value: &str) -> bool {
    // A `key` alone is a keyboard's or a table's.
    if name == "key" {
        return false;
    }
    let words = split_camel_case(name);
    let capitals = words.to_uppercase();
    let is_password = PASSWORD_ENDINGS.iter().any(|end| capitals.ends_with(end));
    let is_key = value.len() >= MIN_KEY_LENGTH && holds_secret(&words, value);
    (is_password || is_key) && !is_reference(value)
}

/// Turns `apiKey` into `api_Key`.
fn split_camel_case(name: &str) -> String {
    let mut words = String::new();
    for letter in name.chars() {
        if letter.is_uppercase() && words.ends_with(char::is_lowercase) {
            words.push('_');
        }
        words.push(letter);
    }
    words
}

/// Takes the secrets out of settings, and adds the dotted path of each to `found`.
pub fn take_out(value: &mut Value, path: &str, found: &mut Vec<String>) {
    let below = |name: &str| {
        if path.is_empty() {
            name.to_owned()
        } else {
            format!("{path}.{name}")
        }
    };
    match value {
        Value::Object(fields) => fields.retain(|name, inner| {
            let is_secret = inner
                .as_str()
                .is_some_and(|text| is_secret_setting(name, text));
            if is_secret {
                found.push(below(name));
            } else {
                take_out(inner, &below(name), found);
            }
            !is_secret
        }),
        Value::Array(items) => {
            for item in items {
                take_out(item, path, found);
            }
        }
        // The rest of a command or an address stays, so that the settings keep their shape.
        Value::String(text) if text.len() >= MIN_SEARCHED_LENGTH && is_in(text.as_bytes()) => {
            *text =
                String::from_utf8_lossy(&TOKEN.replace_all(text.as_bytes(), REMOVED.as_bytes()))
                    .into();
            found.push(path.to_owned());
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_password_in_a_script_is_found_and_one_that_is_only_named_is_not() {
        for text in [
            "PGPASSWORD=hunter2 psql",
            "mysql -u me -phunter2 db",
            "password: hunter2",
        ] {
            assert!(is_in(text.as_bytes()), "{text}");
        }
        for text in [
            "PGPASSWORD=$FROM_VAULT psql",
            "mysql -p db",
            "password: string",
        ] {
            assert!(!is_in(text.as_bytes()), "{text}");
        }
    }

    #[test]
    fn keys_go_and_what_only_points_at_one_stays() {
        let kept = json!({
            "env_key": "OPENAI_API_KEY", "apiKeyHelper": "pass show key", "maxTokens": 4096,
            "provider": { "apiKey": "{env:MY_KEY}" }, "bindings": [{ "key": "ctrl+shift+k" }],
            "note": "set api_key = your_api_key_goes_right_here", "env": {}, "headers": {},
            "guard": "grep -q -e '-----BEGIN RSA PRIVATE KEY-----' && exit 2",
        });
        let mut settings = kept.clone();
        let mut found = Vec::new();
        settings["env"]["SOME_TOKEN"] = "plain-words".into();
        settings["env"]["PGPASSWORD"] = "pa$s".into();
        settings["headers"]["X-Api-Key"] = "abcdefgh".into();
        settings["clientSecret"] = "abcdefgh".into();
        take_out(&mut settings, "", &mut found);
        assert_eq!(settings, kept);
        assert_eq!(
            found,
            [
                "env.SOME_TOKEN",
                "env.PGPASSWORD",
                "headers.X-Api-Key",
                "clientSecret"
            ]
        );

        let mut hook = json!([format!("notify --with ghp_{} now", "a1".repeat(18))]);
        take_out(&mut hook, "hooks", &mut found);
        assert_eq!(hook, json!([format!("notify --with {REMOVED} now")]));
    }
}

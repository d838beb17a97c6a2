//! Settings by their dotted paths.

use serde_json::{Value, json};

/// Lists each way to read `key` as a name in an object and the rest of a path. Names may have dots.
fn readings(key: &str) -> impl Iterator<Item = (&str, &str)> {
    key.match_indices('.')
        .map(|(dot, _)| (&key[..dot], &key[dot + 1..]))
}

/// Removes the setting at `key`, under every reading of it.
pub fn remove(value: &mut Value, key: &str) {
    let Some(object) = value.as_object_mut() else {
        return;
    };
    object.shift_remove(key);
    for (name, rest) in readings(key) {
        if let Some(inner) = object.get_mut(name) {
            remove(inner, rest);
        }
    }
}

/// Returns an object with only the settings at these keys.
pub fn pick(value: &Value, keys: &[impl AsRef<str>]) -> Value {
    let mut picked = json!({});
    for key in keys.iter().map(AsRef::as_ref) {
        if let Some(found) = value.get(key) {
            merge(&mut picked, &json!({ key: found }));
        }
        for (name, rest) in readings(key) {
            let Some(inner) = value.get(name) else {
                continue;
            };
            let found = pick(inner, &[rest]);
            if found != json!({}) {
                merge(&mut picked, &json!({ name: found }));
            }
        }
    }
    picked
}

/// Lays `over` on `under`. Objects are merged, and any other value is replaced.
pub fn merge(under: &mut Value, over: &Value) {
    match (under, over) {
        (Value::Object(under), Value::Object(over)) => {
            for (name, value) in over {
                merge(under.entry(name).or_insert(Value::Null), value);
            }
        }
        (under, over) => *under = over.clone(),
    }
}

/// Returns the value at `key`, if there is one.
pub fn find<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    value
        .get(key)
        .or_else(|| readings(key).find_map(|(name, rest)| find(value.get(name)?, rest)))
}

pub fn find_mut<'a>(value: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    if value.get(key).is_some() {
        return value.get_mut(key);
    }
    let (name, rest) = readings(key).find(|(name, rest)| {
        value
            .get(name)
            .is_some_and(|inner| find(inner, rest).is_some())
    })?;
    find_mut(value.get_mut(name)?, rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dotted_keys_reach_nested_and_flat_settings() {
        let mut settings = json!({ "a": { "b": 1, "c": 2 }, "a.b": 3, "d": 4 });
        assert_eq!(
            pick(&settings, &["a.b", "x.y"]),
            json!({ "a.b": 3, "a": { "b": 1 } })
        );
        remove(&mut settings, "a.b");
        assert_eq!(settings, json!({ "a": { "c": 2 }, "d": 4 }));
    }
}

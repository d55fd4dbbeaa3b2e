// SPDX-License-Identifier: GPL-2.0

//! The texts in which a peer's record comes: JSON, or what ibv_rc_pingpong sends or prints.

use std::fmt;

use anyhow::{anyhow, bail, ensure, Context, Result};
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde::Deserialize;
use serde_json::Value;

use super::record::PeerRecord;
use crate::pingpong;

/// Names in lower case, with their values as text. A null is `None`.
type Fields = Vec<(String, Option<String>)>;

pub fn parse(bytes: &[u8]) -> Result<PeerRecord> {
    let text = decode(bytes)?;
    ensure!(!text.is_empty(), "it is empty");
    if text.starts_with('{') {
        let Object(fields) = serde_json::from_str(text).context("cannot read the JSON")?;
        return PeerRecord::from_fields(fields);
    }
    let mut record = PeerRecord::from_fields(pingpong_fields(text)?)?;
    record.usual_mtu = Some(pingpong::DEFAULT_MTU);
    Ok(record)
}

/// Whether these lines are blank, or the start of a JSON object.
pub fn is_unfinished(bytes: &[u8]) -> bool {
    decode(bytes).is_ok_and(|text| {
        let is_open = || serde_json::from_str::<IgnoredAny>(text).is_err_and(|e| e.is_eof());
        text.is_empty() || text.starts_with('{') && is_open()
    })
}

fn decode(bytes: &[u8]) -> Result<&str> {
    let text = std::str::from_utf8(bytes).map_err(|_| anyhow!("it is not UTF-8 text"))?;
    let text = text.trim_start_matches('\u{feff}');
    Ok(text.trim_matches(|c: char| c.is_whitespace() || c == '\0'))
}

fn pingpong_fields(text: &str) -> Result<Fields> {
    const NAMES: [(&str, &str); 4] = [
        ("lid", "lid"),
        ("qpn", "qpn"),
        ("psn", "send_psn"),
        ("gid", "gid"),
    ];
    let text = text.to_ascii_lowercase();
    let mut lines = text.lines().filter(|line| !line.contains("remote address"));
    let line = lines
        .next()
        .context("`remote address` is the other end; give the `local address` line")?;
    ensure!(
        lines.all(|line| line.trim().is_empty()),
        "it has several lines, and is not a JSON object"
    );

    let parts: Vec<_> = line.trim().split(':').collect();
    let values: Vec<_> = if parts.iter().map(|part| part.len()).eq([4, 6, 6, 32]) {
        parts.iter().map(|digits| format!("0x{digits}")).collect()
    } else {
        let words: Vec<_> = line
            .trim_start()
            .trim_start_matches("local address:")
            .split([' ', '\t', ','])
            .filter(|word| !word.is_empty())
            .collect();
        let labels = words.iter().step_by(2).copied();
        ensure!(
            words.len() == 2 * NAMES.len() && labels.eq(NAMES.map(|(label, _)| label)),
            "it is not a JSON object, `LID:QPN:PSN:GID` or `LID N, QPN N, PSN N, GID ADDRESS`"
        );
        let values = words.iter().skip(1).step_by(2);
        values.map(|value| value.to_string()).collect()
    };
    let names = NAMES.into_iter().map(|(_, name)| name.into());
    Ok(names.zip(values.into_iter().map(Some)).collect())
}

/// Unlike a map, it keeps a name that comes twice.
struct Object(Fields);

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Object {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut place = String::from("the start");
        let near = |place: &str, error| {
            de::Error::custom(format_args!(
                "wrong after {place} (addresses and hexadecimal numbers need quotes): {error}"
            ))
        };
        while let Some(name) = map.next_key::<String>().map_err(|e| near(&place, e))? {
            place = name.to_ascii_lowercase();
            let value = map.next_value().map_err(|e| near(&place, e))?;
            let text = as_text(&place, value).map_err(de::Error::custom)?;
            self.0.push((place.clone(), text));
        }
        Ok(self)
    }
}

fn as_text(name: &str, value: Value) -> Result<Option<String>> {
    Ok(match value {
        Value::Null => None,
        Value::String(text) => Some(text),
        // A spreadsheet's 17.0 becomes 17.
        Value::Number(number) => number.as_f64().map(|number| number.to_string()),
        _ => bail!("{name}: expected a number or a string"),
    })
}

#[cfg(test)]
mod tests {
    use ferry::ConnectOptions;
    use serde_json::json;

    use super::*;

    fn outcome(text: &str) -> Result<Value> {
        let mut options = ConnectOptions::default();
        let peer = parse(text.as_bytes())?.apply(4096, &mut options)?;
        Ok(json!([
            peer.gid.to_ip(),
            peer.lid,
            peer.qpn,
            peer.send_psn,
            options.path_mtu,
            options.local_send_psn,
            options.next_hop_mac,
        ]))
    }

    /// The Python module's tests read the same file.
    fn cases(kind: &str) -> Vec<(String, Value)> {
        let mut cases: Value = serde_json::from_str(include_str!("test_records.json")).unwrap();
        serde_json::from_value(cases[kind].take()).unwrap()
    }

    #[test]
    fn each_form_gives_its_values() {
        for (text, expected) in cases("taken") {
            assert_eq!(outcome(&text).expect(&text), expected, "{text}");
        }
    }

    #[test]
    fn a_refusal_names_the_field() {
        for (text, words) in cases("refused") {
            let message = format!("{:#}", outcome(&text).expect_err(&text));
            assert!(message.contains(words.as_str().unwrap()), "{message}");
        }
    }

    #[test]
    fn the_mtu_option_overrides_the_pingpong_default() {
        let mut options = ConnectOptions {
            path_mtu: Some(2048),
            ..Default::default()
        };
        let record = parse(b"LID 3, QPN 17, PSN 0, GID ::").unwrap();
        record.apply(4096, &mut options).unwrap();
        assert_eq!(options.path_mtu, Some(2048));
    }
}

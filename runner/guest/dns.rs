//! The name server of a sidecar's containers, which looks nothing up.
//!
//! It gives each name an address of its own. A connection to that address then tells which name to
//! ask the machine's proxy for, so containers need not know of a proxy.

use std::collections::HashMap;
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The server's own address, at which containers reach the machine's ports too.
pub const MACHINE: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// The names' addresses follow this one.
const FIRST: u32 = Ipv4Addr::new(198, 19, 0, 1).to_bits();
const MAX_NAMES: u32 = 65_000;
const NAME_OF_MACHINE: &str = "host.docker.internal";

const HEADER: usize = 12;
/// A question's type and class, for an IPv4 address.
const IPV4: [u8; 4] = [0, 1, 0, 1];
const NO_SUCH_NAME: u8 = 3;
/// The largest message that plain DNS sends over UDP.
const MAX_MESSAGE: usize = 512;
/// The flags of a response from a server that resolves recursively. The outcome is added to them.
const RESPONSE_FLAGS: u16 = 0x8180;
/// A pointer to the name in the question, which follows the header.
const NAME_OF_QUESTION: [u8; 2] = [0xc0, 12];
const SECONDS_TO_LIVE: u32 = 600;

/// The address that each name has been given.
#[derive(Default)]
pub struct Names(Mutex<HashMap<String, Ipv4Addr>>);

impl Names {
    /// Answers queries until the socket fails.
    pub fn serve(&self, socket: &UdpSocket) {
        let mut query = [0; MAX_MESSAGE];
        while let Ok((length, client)) = socket.recv_from(&mut query) {
            if let Some(reply) = self.reply(&query[..length]) {
                let _ = socket.send_to(&reply, client);
            }
        }
    }

    /// Returns the name that was given this address.
    pub fn name_at(&self, address: Ipv4Addr) -> Option<String> {
        let known = self.known();
        let (name, _) = known.iter().find(|(_, own)| **own == address)?;
        Some(name.clone())
    }

    fn known(&self) -> MutexGuard<'_, HashMap<String, Ipv4Addr>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the name's address, which it is given at its first query.
    ///
    /// A name with no dot is that of a service which is not running, and has no address.
    fn address_of(&self, name: &str) -> Option<Ipv4Addr> {
        if name == NAME_OF_MACHINE {
            return Some(MACHINE);
        }
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
        if !name.contains('.') || !name.chars().all(is_plain) {
            return None;
        }
        let mut known = self.known();
        let count = u32::try_from(known.len()).ok()?;
        if count >= MAX_NAMES {
            return known.get(name).copied();
        }
        let next_free = Ipv4Addr::from(FIRST + count);
        Some(*known.entry(name.to_owned()).or_insert(next_free))
    }

    /// Returns the reply to a query, or `None` if the query is cut short.
    fn reply(&self, query: &[u8]) -> Option<Vec<u8>> {
        let mut labels = Vec::new();
        let mut at = HEADER;
        while let length @ 1.. = usize::from(*query.get(at)?) {
            labels.push(String::from_utf8_lossy(query.get(at + 1..=at + length)?));
            at += 1 + length;
        }
        let question = query.get(HEADER..=at + IPV4.len())?;
        let address = self.address_of(&labels.join(".").to_lowercase());
        let answer = if question.ends_with(&IPV4) {
            address
        } else {
            None
        };

        let outcome = if address.is_some() { 0 } else { NO_SUCH_NAME };
        let id = &query[..2];
        let flags = (RESPONSE_FLAGS | u16::from(outcome)).to_be_bytes();
        // These count the questions, the answers and two other kinds of record.
        let counts = [0, 1, 0, answer.is_some().into(), 0, 0, 0, 0];
        let mut reply = [id, &flags, &counts, question].concat();
        if let Some(address) = answer {
            let address_length = [0, 4];
            reply.extend(NAME_OF_QUESTION);
            reply.extend(IPV4);
            reply.extend(SECONDS_TO_LIVE.to_be_bytes());
            reply.extend(address_length);
            reply.extend(address.octets());
        }
        Some(reply)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(name: &str, kind: u8) -> Vec<u8> {
        let mut query = vec![7, 9, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
        for label in name.split('.') {
            query.push(label.len().try_into().expect("it is short"));
            query.extend(label.bytes());
        }
        query.extend([0, 0, kind, 0, 1]);
        query
    }

    #[test]
    fn a_names_address_leads_back_to_it() {
        let names = Names::default();
        let ask = |name| {
            let reply = names.reply(&query(name, 1)).expect("it is whole");
            Ipv4Addr::from(*reply.last_chunk::<4>().expect("it has an address"))
        };
        let first = ask("Files.test");
        assert_ne!(first, ask("other.test"));
        assert_eq!(first, ask("files.test"));
        assert_eq!(names.name_at(first).as_deref(), Some("files.test"));
        assert_eq!(ask(NAME_OF_MACHINE), MACHINE);
    }

    #[test]
    fn other_questions_get_no_address_and_a_cut_one_gets_no_reply() {
        let names = Names::default();
        let outcome = |name, kind| {
            names
                .reply(&query(name, kind))
                .map(|reply| (reply[3] & 0xf, reply[7]))
        };
        assert_eq!(outcome("files.test", 28), Some((0, 0)));
        assert_eq!(outcome("db", 1), Some((NO_SUCH_NAME, 0)));
        assert_eq!(outcome("a.test\r\nb", 1), Some((NO_SUCH_NAME, 0)));
        let whole = query("files.test", 1);
        assert!((0..whole.len()).all(|length| names.reply(&whole[..length]).is_none()));
    }
}

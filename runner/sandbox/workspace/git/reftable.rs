//! Reads the refs in one table of git's reftable format, versions 1 and 2.

use super::index_file::number;
use super::refs::{Refs, SYMBOLIC};

const REF_BLOCK: u8 = b'r';
/// Names share their beginnings, so a small table could otherwise spell out gigabytes.
const MAX_NAME: usize = 1024;

/// Lays the table over `refs`, which hold those of the older tables. `None` if it is damaged.
pub fn read(table: &[u8], refs: &mut Refs) -> Option<()> {
    let (header, hash_length) = match table.strip_prefix(b"REFT")? {
        [1, ..] => (24, 20),
        [2, ..] => (
            28,
            if table.get(24..28)? == b"s256" {
                32
            } else {
                20
            },
        ),
        _ => return None,
    };
    // The first block counts the file's header as part of itself.
    let (mut start, mut at) = (0, header);
    while table.get(at) == Some(&REF_BLOCK) {
        let [_, a, b, c] = *table.get(at..)?.first_chunk()?;
        let end = start + u32::from_be_bytes([0, a, b, c]) as usize;
        let (body, restarts) = table.get(at + 4..end)?.split_last_chunk()?;
        let length = body
            .len()
            .checked_sub(3 * usize::from(u16::from_be_bytes(*restarts)))?;
        read_block(&body[..length], hash_length, refs)?;
        start = end
            + table[end..]
                .iter()
                .take_while(|padding| **padding == 0)
                .count();
        at = start;
    }
    Some(())
}

fn read_block(mut rest: &[u8], hash_length: usize, refs: &mut Refs) -> Option<()> {
    let mut name = Vec::new();
    while !rest.is_empty() && refs.len() <= super::refs::MAX_COUNT {
        name.truncate(number(&mut rest)?);
        let suffix_and_kind = number(&mut rest)?;
        name.extend(rest.split_off(..suffix_and_kind >> 3)?);
        (name.len() <= MAX_NAME).then_some(())?;
        let _update_index = number(&mut rest)?;
        let value = match suffix_and_kind & 7 {
            0 => None,
            // A tag's second id is that of the commit it leads to.
            ids @ (1 | 2) => Some(hex::encode(
                &rest.split_off(..ids * hash_length)?[..hash_length],
            )),
            3 => {
                let length = number(&mut rest)?;
                Some(format!(
                    "{SYMBOLIC}{}",
                    String::from_utf8_lossy(rest.split_off(..length)?)
                ))
            }
            _ => return None,
        };
        match (str::from_utf8(&name), value) {
            (Ok(name), Some(value)) => drop(refs.insert(name.to_owned(), value)),
            (Ok(name), None) => drop(refs.remove(name)),
            (Err(_), _) => {}
        }
    }
    Some(())
}

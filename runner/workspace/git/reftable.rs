//! Reads and writes one table of git's reftable format, versions 1 and 2.

use super::refs::{Refs, SYMBOLIC};
use super::varint;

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
    let mut start = 0;
    let mut at = header;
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
        name.truncate(varint::take(&mut rest)?);
        let suffix_and_kind = varint::take(&mut rest)?;
        name.extend(rest.split_off(..suffix_and_kind >> 3)?);
        (name.len() <= MAX_NAME).then_some(())?;
        let _update_index = varint::take(&mut rest)?;
        let value = match suffix_and_kind & 7 {
            0 => None,
            // A tag's second id is that of the commit it leads to.
            ids @ (1 | 2) => Some(hex::encode(
                &rest.split_off(..ids * hash_length)?[..hash_length],
            )),
            3 => {
                let length = varint::take(&mut rest)?;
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

/// Returns the number of the last update that a table holds.
pub fn last_update(table: &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(*table.get(16..)?.first_chunk()?))
}

/// Makes a table in which update number `update` gives the ref `name` the object `id`.
pub fn with_one_ref(name: &str, id: &[u8], update: u64) -> Vec<u8> {
    const BLOCK_SIZE: usize = 4096;
    const ONE_ID: usize = 1;
    let is_sha256 = id.len() == 32;
    let three_bytes = |number: usize| number.to_be_bytes()[size_of::<usize>() - 3..].to_vec();

    let mut header = b"REFT".to_vec();
    header.push(if is_sha256 { 2 } else { 1 });
    header.extend(three_bytes(BLOCK_SIZE));
    header.extend([update.to_be_bytes(); 2].as_flattened());
    if is_sha256 {
        header.extend(b"s256");
    }

    // The record shares no beginning with an earlier one, and is of the table's first update.
    let mut body = varint::encode(0);
    body.extend(varint::encode(name.len() << 3 | ONE_ID));
    body.extend(name.as_bytes());
    body.extend(varint::encode(0));
    body.extend(id);
    // The block ends with the place of that one record, and the count of such places.
    let start = header.len() + 4;
    body.extend(three_bytes(start));
    body.extend(1_u16.to_be_bytes());

    // The footer repeats the header, and says that there is no index and no log.
    let mut footer = [&header[..], &[0; 40]].concat();
    let mut crc = flate2::Crc::new();
    crc.update(&footer);
    footer.extend(crc.sum().to_be_bytes());
    [
        header,
        vec![REF_BLOCK],
        three_bytes(start + body.len()),
        body,
        footer,
    ]
    .concat()
}

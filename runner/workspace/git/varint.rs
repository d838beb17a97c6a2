//! Git's variable-length numbers.

pub fn take(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = *bytes.split_off_first()?;
        value = value.checked_mul(128)? | usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?;
    }
}

pub fn encode(mut value: usize) -> Vec<u8> {
    let low_bits = |value: usize| value.to_le_bytes()[0] & 0x7f;
    let mut bytes = vec![low_bits(value)];
    while value >= 128 {
        value = value / 128 - 1;
        bytes.insert(0, 0x80 | low_bits(value));
    }
    bytes
}

//! The 32 hexadecimal digits that name runs, weights and converted features.

const DIGITS: usize = 32;

/// Of the parts, one after the other.
pub fn of(parts: &[&[u8]]) -> String {
    let mut hasher = blake3::Hasher::new();
    parts.iter().for_each(|part| _ = hasher.update(part));
    hasher.finalize().to_hex()[..DIGITS].to_owned()
}

pub fn is_one(text: &str) -> bool {
    text.len() == DIGITS && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

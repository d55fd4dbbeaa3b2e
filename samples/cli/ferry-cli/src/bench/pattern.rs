// SPDX-License-Identifier: GPL-2.0

//! Contents that differ from message to message, and from place to place within one.

use anyhow::{ensure, Result};

/// The message that ends a pass. No other is as short.
pub const END: &[u8] = &[0];

/// Odd, so that no two numbers start alike.
const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;

fn words(number: u64) -> impl Iterator<Item = [u8; 8]> {
    let first = number.wrapping_add(1).wrapping_mul(SCATTER);
    (0..).map(move |index| first.wrapping_add(index).to_le_bytes())
}

pub fn fill(message: &mut [u8], number: u64) {
    for (chunk, word) in message.chunks_mut(8).zip(words(number)) {
        chunk.copy_from_slice(&word[..chunk.len()]);
    }
}

pub fn check(message: &[u8], number: u64) -> Result<()> {
    let mut pairs = message.chunks(8).zip(words(number));
    let intact = pairs.all(|(chunk, word)| word.starts_with(chunk));
    ensure!(intact, "message {number} has the wrong contents");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_number_or_any_changed_byte_is_noticed() {
        let mut message = [0; 21];
        assert!(check(&message, 0).is_err());
        fill(&mut message, 7);
        check(&message, 7).unwrap();
        assert!(check(&message, 8).is_err());
        for index in 0..message.len() {
            let mut changed = message;
            changed[index] ^= 1;
            assert!(check(&changed, 7).is_err(), "{index}");
        }
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Looking ahead in an input that cannot seek.

use std::io::{self, Read};

#[derive(Debug)]
pub(super) struct Window<R> {
    input: R,
    bytes: Vec<u8>,
    start: usize,
    offset: u64,
}

impl<R: Read> Window<R> {
    pub(super) fn new(input: R) -> Self {
        Self {
            input,
            bytes: Vec::new(),
            start: 0,
            offset: 0,
        }
    }

    /// Where it stands in the input.
    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    /// The next `length` bytes, or fewer at the end. Memory grows with what is there, not with
    /// what a length claims.
    pub(super) fn peek(&mut self, length: usize) -> io::Result<&[u8]> {
        let lacking = (self.start + length).saturating_sub(self.bytes.len());
        if lacking > 0 {
            self.bytes.drain(..std::mem::take(&mut self.start));
            let mut input = self.input.by_ref().take(lacking as u64);
            input.read_to_end(&mut self.bytes)?;
        }
        let ahead = &self.bytes[self.start..];
        Ok(&ahead[..length.min(ahead.len())])
    }

    /// Passes over bytes that have been peeked at.
    pub(super) fn advance(&mut self, length: usize) {
        self.start += length;
        self.offset += length as u64;
    }
}

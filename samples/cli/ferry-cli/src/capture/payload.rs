// SPDX-License-Identifier: GPL-2.0

//! A frame's bytes, on their way to the output.

use std::ops::Deref;

use ferry::Message;

pub type Arrival = ferry::capture::Arrival<Payload>;
pub type Content = ferry::capture::Content<Payload>;

pub enum Payload {
    /// Still where the adapter has put them. Dropping this gives the buffer back.
    Lent(Message),
    Copied(Vec<u8>),
}

impl Payload {
    /// What it counts for under `--buffer`.
    pub fn cost(&self) -> usize {
        match self {
            Self::Lent(message) => message.len(),
            Self::Copied(bytes) => bytes.capacity(),
        }
    }
}

impl Default for Payload {
    fn default() -> Self {
        Self::Copied(Vec::new())
    }
}

impl Deref for Payload {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Lent(message) => message,
            Self::Copied(bytes) => bytes,
        }
    }
}

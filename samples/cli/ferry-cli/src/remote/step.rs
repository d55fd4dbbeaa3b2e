// SPDX-License-Identifier: GPL-2.0

//! What the command line, or one line of a script, asks for.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{ensure, Result};
use ferry::Rights;

use crate::values::{number, size};

#[derive(Debug, PartialEq)]
pub struct Step {
    /// `None` takes the record's.
    pub rkey: Option<u32>,
    pub place: Place,
    pub action: Action,
    /// For its last WRITE.
    pub immediate: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    At(u64),
    /// So many bytes past the default.
    Past(u64),
}

/// A file of `None` is standard input or output.
#[derive(Debug, PartialEq)]
pub enum Action {
    Show(Word, u32),
    Set(Word, Vec<u64>),
    /// With no length, it goes to the end of the region.
    Save(Option<u64>, Option<PathBuf>),
    Load(Option<PathBuf>),
    /// That many bytes, straight into the dma-buf.
    ReadDirect(u64),
    /// That many bytes, straight from the dma-buf.
    WriteDirect(u64),
    FetchAdd(u64),
    CompareSwap(u64, u64),
    Sleep(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Word {
    pub bits: u32,
    pub endian: Endian,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Endian {
    Little,
    Big,
}

impl Place {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.trim().strip_prefix('+') {
            Some(offset) => size(offset).map(Self::Past),
            None => size(text).map(Self::At),
        }
    }
}

/// A number that may be negative, as an atomic adds it.
pub fn addend(text: &str) -> Result<u64, String> {
    match text.trim().strip_prefix('-') {
        Some(amount) => number(amount).map(u64::wrapping_neg),
        None => number(text),
    }
}

impl Action {
    /// The name of its operation, and the right that the peer must have granted for that.
    pub fn operation(&self) -> Option<(&'static str, Rights)> {
        Some(match self {
            Self::Show(..) | Self::Save(..) | Self::ReadDirect(_) => ("READ", Rights::REMOTE_READ),
            Self::Set(..) | Self::Load(_) | Self::WriteDirect(_) => ("WRITE", Rights::REMOTE_WRITE),
            Self::FetchAdd(_) => ("fetch-add", Rights::REMOTE_ATOMIC),
            Self::CompareSwap(..) => ("compare-swap", Rights::REMOTE_ATOMIC),
            Self::Sleep(_) => return None,
        })
    }

    pub fn needs(&self, rights: Rights) -> bool {
        self.operation()
            .is_some_and(|(_, right)| rights.contains(right))
    }
}

impl Word {
    /// What an atomic works on. The adapters see to the byte order.
    pub const ATOMIC: Self = Self {
        bits: 64,
        endian: match cfg!(target_endian = "big") {
            true => Endian::Big,
            false => Endian::Little,
        },
    };

    pub fn parse_bits(text: &str) -> Result<u32, String> {
        match number(text)? {
            bits @ (8 | 16 | 32 | 64) => Ok(bits),
            _ => Err("expected 8, 16, 32 or 64 bits".into()),
        }
    }

    pub fn size(self) -> u32 {
        self.bits / 8
    }

    pub fn encode(self, value: u64) -> Result<Vec<u8>> {
        let bits = self.bits;
        ensure!(
            value <= u64::MAX >> (64 - bits),
            "{value:#x} does not fit in {bits} bits"
        );
        let mut bytes = value.to_le_bytes()[..self.size() as usize].to_vec();
        if self.endian == Endian::Big {
            bytes.reverse();
        }
        Ok(bytes)
    }

    pub fn decode(self, bytes: &[u8]) -> u64 {
        let append = |value: u64, byte: &u8| (value << 8) | u64::from(*byte);
        match self.endian {
            Endian::Big => bytes.iter().fold(0, append),
            Endian::Little => bytes.iter().rev().fold(0, append),
        }
    }

    /// The line that shows it.
    pub fn show(self, address: u64, value: u64) -> String {
        let digits = self.bits as usize / 4;
        format!("{address:#010x}: 0x{value:0digits$x}\n")
    }
}

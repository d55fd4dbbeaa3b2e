// SPDX-License-Identifier: GPL-2.0

//! Turns bytes into lines of plain text, one byte at a time, so that no reader need look ahead.

use clap::builder::StyledStr;

#[derive(Clone, Default)]
pub struct Lines {
    bytes: Vec<u8>,
    /// Set by a byte order mark, such as PowerShell writes.
    utf16: Option<fn([u8; 2]) -> u16>,
}

impl Lines {
    /// Returns the line that `byte` ends. ibv_rc_pingpong ends its record with a NUL.
    pub fn push(&mut self, byte: u8) -> Option<String> {
        self.bytes.push(byte);
        match self.bytes[..] {
            [0xff, 0xfe] => self.utf16 = Some(u16::from_le_bytes),
            [0xfe, 0xff] => self.utf16 = Some(u16::from_be_bytes),
            _ => {}
        }
        let last = match (self.utf16, &self.bytes[..]) {
            (None, _) => byte.into(),
            (Some(unit), &[.., one, other]) if self.bytes.len() % 2 == 0 => unit([one, other]),
            _ => return None,
        };
        matches!(u8::try_from(last), Ok(b'\n' | 0)).then(|| self.take())
    }

    /// Ends the line. What cannot be decoded does no harm in a comment, and is refused in a value.
    pub fn take(&mut self) -> String {
        let bytes = std::mem::take(&mut self.bytes);
        let text = match self.utf16 {
            Some(unit) => {
                let units = bytes.chunks_exact(2).map(|pair| unit([pair[0], pair[1]]));
                String::from_utf16_lossy(&Vec::from_iter(units))
            }
            None => String::from_utf8_lossy(&bytes).into(),
        };
        let text = text
            .replace(['\u{feff}', '\u{200b}', '\0'], "")
            .replace('\u{a0}', " ")
            .replace(['“', '”'], "\"")
            .replace(['‘', '’'], "'");
        // This drops a terminal's colours.
        StyledStr::from(text).to_string()
    }
}

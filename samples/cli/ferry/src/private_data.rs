// SPDX-License-Identifier: GPL-2.0

//! The caller's own bytes in a request, an acceptance or a rejection.

use crate::sys;

impl sys::ferry_private {
    /// Data that does not fit keeps its length, so that the kernel refuses it and names the limit.
    pub(crate) fn new(bytes: &[u8]) -> Self {
        let mut private = Self {
            length: bytes.len().try_into().unwrap_or(u32::MAX),
            ..Default::default()
        };
        let fitting = bytes.len().min(private.data.len());
        private.data[..fitting].copy_from_slice(&bytes[..fitting]);
        private
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.data.get(..self.length as usize).unwrap_or(&self.data)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_that_does_not_fit_is_not_passed_off_as_shorter() {
        assert_eq!(sys::ferry_private::new(b"a\0").bytes(), b"a\0");
        assert_eq!(sys::ferry_private::new(&[1; 300]).length, 300);
    }
}

// SPDX-License-Identifier: GPL-2.0

//! What a device has failed to destroy, and the memory that it may therefore still use.

use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    }, //
};

/// What is never freed because a device did not give it back.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Leaks {
    /// Queue pairs, completion queues, regions and domains.
    pub objects: u64,
    /// The buffers and pages that those had.
    pub bytes: u64,
}

pub(crate) struct LeakCounts {
    objects: Atomic<u64>,
    bytes: Atomic<u64>,
}

impl Default for LeakCounts {
    fn default() -> Self {
        Self {
            objects: Atomic::new(0),
            bytes: Atomic::new(0),
        }
    }
}

impl LeakCounts {
    pub(crate) fn get(&self) -> Leaks {
        Leaks {
            objects: self.objects.load(Relaxed),
            bytes: self.bytes.load(Relaxed),
        }
    }

    pub(super) fn add_bytes(&self, bytes: usize) {
        self.bytes.add(bytes as u64, Relaxed);
    }

    pub(super) fn add_object(&self, object: &str, error: Error) {
        if self.objects.fetch_add(1, Relaxed) == 0 {
            pr_err!(
                "a device did not destroy a {object} ({error:?}), so its memory is never freed\n"
            );
        }
    }
}

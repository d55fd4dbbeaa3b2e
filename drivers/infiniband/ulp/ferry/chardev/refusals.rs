// SPDX-License-Identifier: GPL-2.0

//! What an errno cannot carry of a refusal. Like the errno, it belongs to the calling thread.

use crate::SetupError;
use kernel::{
    prelude::*,
    task::Pid, //
};

/// Past this many, the oldest is forgotten. Its thread has mostly ended by then.
const MAX_THREADS: usize = 256;

/// For each thread whose latest set-up ioctl on one file was refused for a field.
#[derive(Default)]
pub(super) struct Refusals(KVec<(Pid, SetupError)>);

impl Refusals {
    pub(super) fn note(&mut self, refusal: Option<SetupError>) {
        let caller = current!().pid();
        self.0.retain(|(thread, _)| *thread != caller);
        let Some(refusal) = refusal.filter(|refusal| refusal.field.is_some()) else {
            return;
        };
        if self.0.len() == MAX_THREADS {
            let _ = self.0.remove(0);
        }
        // With no memory, the caller has the errno alone.
        let _ = self.0.push((caller, refusal), GFP_KERNEL_ACCOUNT);
    }

    pub(super) fn of_caller(&self) -> Option<SetupError> {
        let caller = current!().pid();
        let found = self.0.iter().find(|(thread, _)| *thread == caller);
        found.map(|(_, refusal)| *refusal)
    }
}

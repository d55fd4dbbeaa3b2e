// SPDX-License-Identifier: GPL-2.0

//! Lists of shared objects, by numbers that are never used twice.

use super::{
    without_io,
    Published, //
};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_condvar,
        new_mutex,
        Arc,
        CondVar,
        Mutex, //
    }, //
};

static LAST_ID: Atomic<u64> = Atomic::new(0);

pub(crate) fn next_id() -> u64 {
    LAST_ID.fetch_add(1, Relaxed)
}

/// Every method sleeps. The lock is held for one step at a time, and nothing is dropped under it.
#[pin_data]
pub(crate) struct Table<T> {
    #[pin]
    entries: Mutex<RBTree<u64, Arc<T>>>,
    #[pin]
    shrunk: CondVar,
}

impl<T> Table<T> {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let table = pin_init!(Self {
            entries <- new_mutex!(RBTree::new(), "Table::entries"),
            shrunk <- new_condvar!(),
        });
        Arc::pin_init(table, GFP_KERNEL)
    }

    /// `check` runs under the lock. So whoever makes it fail, and then walks the table, misses nothing.
    pub(crate) fn insert(&self, id: u64, entry: &Arc<T>, check: impl FnOnce() -> Result) -> Result {
        let mut entries = self.entries.lock();
        check()?;
        // Reclaim may wait for a dial, and that for this lock.
        without_io(|| entries.try_create_and_insert(id, entry.clone(), GFP_KERNEL_ACCOUNT))?;
        Ok(())
    }

    pub(crate) fn remove(&self, id: u64) {
        let entry = self.entries.lock().remove(&id);
        drop(entry);
        self.shrunk.notify_all();
    }

    pub(crate) fn wait_until_empty(&self) {
        let mut entries = self.entries.lock();
        while !entries.is_empty() {
            self.shrunk.wait(&mut entries);
        }
    }
}

/// The entries of a table by rising number. What is there from the first step to the last comes once.
pub(crate) struct Entries<T> {
    table: Option<Arc<Table<T>>>,
    next_id: Option<u64>,
}

impl<T: Send + Sync> Entries<T> {
    /// There are none unless the table is published.
    pub(crate) fn starting_at(table: &Published<Arc<Table<T>>>, id: u64) -> Self {
        Self {
            table: table.get().ok(),
            next_id: Some(id),
        }
    }
}

impl<T> Iterator for Entries<T> {
    type Item = Arc<T>;

    fn next(&mut self) -> Option<Arc<T>> {
        let entries = self.table.as_ref()?.entries.lock();
        let cursor = entries.cursor_lower_bound(&self.next_id?)?;
        let (id, entry) = cursor.current();
        self.next_id = id.checked_add(1);
        Some(entry.clone())
    }
}

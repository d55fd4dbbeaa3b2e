// SPDX-License-Identifier: GPL-2.0

//! What safe code must not be able to do. This compiles as it is. `scripts/check/misuse` switches
//! on one line at a time, and expects the error that is noted beside its name.

#![deny(unsafe_code)]

use ferry::*;
use kernel::{
    page::Page,
    prelude::*,
    sync::Arc, //
};

pub fn a_posted_buffer(connection: &Arc<Connection>, mut buffer: Buffer) -> Result {
    buffer.write_at(0, b"before")?;
    buffer.read_at(0, &mut [0; 6])?;
    #[cfg(clone_buffer)] // E0599
    let _twin = buffer.clone();
    connection.send(1, buffer.into())?;
    #[cfg(write_posted_buffer)] // E0382
    buffer.write_at(0, b"after")?;
    #[cfg(read_posted_buffer)] // E0382
    buffer.read_at(0, &mut [0; 6])?;
    #[cfg(post_buffer_twice)] // E0382
    connection.send(2, buffer.into())?;
    Ok(())
}

pub fn a_slice_of_a_buffer(connection: &Arc<Connection>, mut buffer: Buffer) -> Result {
    let slice = buffer.slices_mut(0..8).next().ok_or(EINVAL)?;
    slice.fill(1);
    connection.send(1, buffer.into())?;
    #[cfg(keep_slice_of_posted_buffer)] // E0505
    slice.fill(2);
    Ok(())
}

pub fn a_posted_page_list(connection: &Arc<Connection>, from: Remote) -> Result {
    let mut list = PageList::zeroed(0..8, GFP_KERNEL)?;
    #[cfg(clone_page_list)] // E0599
    let _twin = list.clone();
    list.write_at(0, b"before")?;
    list.read_at(0, &mut [0; 6])?;
    connection.post(1, Action::Read(from).into(), list.into())?;
    #[cfg(write_posted_page_list)] // E0382
    list.write_at(0, b"after")?;
    #[cfg(read_posted_page_list)] // E0382
    list.read_at(0, &mut [0; 6])?;
    #[cfg(post_page_list_twice)] // E0382
    connection.post(2, Action::Read(from).into(), list.into())?;
    Ok(())
}

/// Only the handler gets the pages back, whatever becomes of the grant.
pub fn granted_pages(channel: &Channel, mut list: PageList, rights: Rights) -> Result {
    list.write_at(0, b"before")?;
    let grant = channel.grant(1, list, rights)?;
    #[cfg(read_granted_pages)] // E0382
    list.read_at(0, &mut [0; 6])?;
    #[cfg(free_granted_pages)] // E0382
    drop(list);
    #[cfg(grant_pages_twice)] // E0382
    let _again = channel.grant(2, list, rights)?;
    #[cfg(reach_pages_through_grant)] // E0609
    let _list = grant.pages;
    #[cfg(forge_grant)] // E0451
    let _other = IoGrant { id: 7, ..grant };
    #[cfg(take_pages_from_end_of_grant)] // E0308
    let _list: PageList = channel.end_grant(grant);
    core::mem::forget([Some(grant), None].into_iter());
    #[cfg(free_pages_of_forgotten_grant)] // E0382
    list.pop_page();
    channel.end_grant(grant);
    Ok(())
}

pub fn pages_of_a_bio(_list: &mut PageList, _bio: *mut kernel::bindings::bio) {
    #[cfg(borrow_bio_safely)] // E0133
    let _rest = _list.borrow_bio(_bio, 0);
}

pub fn pages_that_hold_old_bytes(_page: Page, _pages: KVec<Page>) {
    #[cfg(list_new_page)] // E0133
    let _list = PageList::from_page(_page, 0..8);
    #[cfg(list_new_pages)] // E0133
    let _list = PageList::from_pages(_pages, 0..8, GFP_KERNEL);
}

pub fn pages_of_somebody_else(_raw: RawPages) {
    #[cfg(borrow_pages_safely)] // E0133
    let _list = PageList::borrowed(_raw);
}

/// Once it is recycled, the peer's next message lands in it.
pub fn a_receive_buffer(connection: &Arc<Connection>, parcel: Parcel) -> Result {
    let slice = parcel.slices().next().ok_or(EINVAL)?;
    slice.first().ok_or(EINVAL)?;
    connection.recycle(parcel);
    #[cfg(keep_slice_of_recycled_parcel)] // E0505
    slice.first().ok_or(EINVAL)?;
    #[cfg(recycle_parcel_twice)] // E0382
    connection.recycle(parcel);
    Ok(())
}

pub fn memory_that_the_peer_may_write(pages: &Pages, region: &Region) -> Result {
    pages.read(0, &mut [0; 8])?;
    let _range = region.range(0, 8)?;
    #[cfg(slice_pages)] // E0599
    pages.slices(0..8);
    #[cfg(index_pages)] // E0608
    let _slice = &pages[0..8];
    #[cfg(coerce_pages)] // E0308
    let _slice: &[u8] = pages;
    #[cfg(convert_pages)] // E0277
    AsRef::<[u8]>::as_ref(pages);
    #[cfg(reach_into_pages)] // E0616
    pages.0.slices(0..8);
    #[cfg(slice_region)] // E0599
    region.slices(0..8);
    #[cfg(slice_region_range)] // E0599
    _range.slices(0..8);
    Ok(())
}

/// A handler must not sleep.
pub fn a_callback(channel: &Channel, buffer: Buffer) -> Result {
    channel.send(1, buffer.into())?;
    #[cfg(flush_in_callback)] // E0599
    channel.flush()?;
    #[cfg(allocate_in_callback)] // E0599
    channel.alloc_buffer(8)?;
    #[cfg(shut_down_in_callback)] // E0599
    channel.shutdown(Until::Read)?;
    channel.end_output()
}

// SPDX-License-Identifier: GPL-2.0

//! A stream-like misc device with `poll`, `fsync` and `splice`, which `kernel::miscdevice` lacks.

use crate::sys;
use core::marker::PhantomData;
use kernel::{
    bindings,
    error::{
        from_err_ptr,
        from_result,
        to_result, //
    },
    fs::{
        file::{
            flags::{
                O_CLOEXEC,
                O_NONBLOCK,
                O_RDWR, //
            },
            FileDescriptorReservation, //
        },
        File, //
    },
    iov::{
        IovIterDest,
        IovIterSource, //
    },
    module::{
        this_module,
        ModuleMetadata, //
    },
    prelude::*,
    sync::{
        aref::ARef,
        poll::PollTable, //
    },
    types::{
        ForeignOwnable,
        Opaque, //
    }, //
};

pub(crate) const READABLE: u32 = bindings::POLLIN | bindings::POLLRDNORM;
pub(crate) const WRITABLE: u32 = bindings::POLLOUT | bindings::POLLWRNORM;
pub(crate) const ERROR: u32 = bindings::POLLERR;
pub(crate) const HUNG_UP: u32 = bindings::POLLHUP;
pub(crate) const INPUT_ENDED: u32 = bindings::POLLRDHUP;

pub(crate) const FIONREAD: u32 = sys::FERRY_FIONREAD;

/// Whether a call may wait, going by the file's `O_NONBLOCK` and the request's `IOCB_NOWAIT`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    Allowed,
    Never,
}

impl Wait {
    /// For a call that has a flag of its own.
    pub(crate) fn unless(self, hurried: bool) -> Self {
        if hurried {
            Self::Never
        } else {
            self
        }
    }

    fn of(file: &File) -> Self {
        if file.flags() & O_NONBLOCK == 0 {
            Self::Allowed
        } else {
            Self::Never
        }
    }
}

/// The state and the operations of one open file. Closing the file drops it.
pub(crate) trait CharFile: Send + Sync + Sized + 'static {
    /// The module that an open file keeps loaded.
    type Module: ModuleMetadata;

    fn open(file: &File) -> Result<Pin<KBox<Self>>>;
    fn read(&self, to: &mut IovIterDest<'_>, wait: Wait) -> Result<usize>;
    fn write(&self, from: &mut IovIterSource<'_>, wait: Wait) -> Result<usize>;
    /// Fails unless `splice` and `sendfile` may call `read` and `write`, with lengths of their own.
    fn check_splice(&self) -> Result;
    /// Waits and fails as `read` would, but takes no byte.
    fn await_input(&self, wait: Wait) -> Result;
    fn poll(&self, file: &File, table: &PollTable<'_>) -> u32;
    fn fsync(&self) -> Result;
    /// The argument is always a pointer, to a structure with one layout for 32 and 64 bits.
    fn ioctl(&self, command: u32, argument: UserPtr, wait: Wait) -> Result<usize>;
}

/// A file and a descriptor for it, which an ioctl is about to return.
///
/// # Invariants
///
/// `file` has the operations of `T`.
pub(crate) struct NewFile<T> {
    descriptor: FileDescriptorReservation,
    file: ARef<File>,
    _state: PhantomData<T>,
}

impl<T: CharFile> NewFile<T> {
    pub(crate) fn new(name: &CStr, state: Pin<KBox<T>>, wait: Wait) -> Result<Self> {
        let descriptor = FileDescriptorReservation::get_unused_fd_flags(O_CLOEXEC)?;
        let flags = O_RDWR | if wait == Wait::Never { O_NONBLOCK } else { 0 };
        let (name, state) = (name.as_char_ptr(), state.into_foreign());
        // SAFETY: `name` is a C string, and `state` is what these operations expect in
        // `private_data`. The call takes the reference to their module.
        let file = from_err_ptr(unsafe {
            sys::ferry_shim_anon_inode_getfile(name, Operations::<T>::TABLE, state, flags as c_int)
        })
        // SAFETY: No file was made, so `state` is still ours.
        .inspect_err(|_| drop(unsafe { Pin::<KBox<T>>::from_foreign(state) }))?;
        // SAFETY: The file is new and a stream, and its one reference is ours.
        let file = unsafe { ARef::from_raw(File::from_raw_file(file).into()) };
        // INVARIANT: It was made with those operations.
        Ok(Self {
            descriptor,
            file,
            _state: PhantomData,
        })
    }

    pub(crate) fn state(&self) -> &T {
        // SAFETY: By the type invariant these are its operations, and our reference keeps it open.
        unsafe { Operations::<T>::borrow(self.file.as_ptr()) }.0
    }

    /// Gives the file to the calling process, and returns its descriptor.
    pub(crate) fn install(self) -> u32 {
        let descriptor = self.descriptor.reserved_fd();
        self.descriptor.fd_install(self.file);
        descriptor
    }
}

/// The device node, which exists until this is dropped.
///
/// # Invariants
///
/// `raw` is registered.
#[pin_data(PinnedDrop)]
pub(crate) struct Registration {
    #[pin]
    raw: Opaque<bindings::miscdevice>,
}

// SAFETY: Any thread may call `misc_deregister`.
unsafe impl Send for Registration {}
// SAFETY: There is no method that takes `&self`.
unsafe impl Sync for Registration {}

impl Registration {
    pub(crate) fn new<T: CharFile>(name: &'static CStr) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            raw <- Opaque::try_ffi_init(|slot: *mut bindings::miscdevice| {
                let device = bindings::miscdevice {
                    minor: bindings::MISC_DYNAMIC_MINOR as c_int,
                    name: name.as_char_ptr(),
                    fops: Operations::<T>::TABLE,
                    ..pin_init::zeroed()
                };
                // SAFETY: `slot` is valid for writing.
                unsafe { slot.write(device) };
                // SAFETY: `slot` is pinned, and deregistered before it is freed.
                // INVARIANT: The value exists only if this succeeds.
                to_result(unsafe { bindings::misc_register(slot) })
            }),
        })
    }
}

#[pinned_drop]
impl PinnedDrop for Registration {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the type invariant, `raw` is registered.
        unsafe { bindings::misc_deregister(self.raw.get()) };
    }
}

/// The trampolines. Between `open` and `release`, `private_data` owns a `Pin<KBox<T>>`.
struct Operations<T>(PhantomData<T>);

impl<T: CharFile> Operations<T> {
    const TABLE: &'static bindings::file_operations = &bindings::file_operations {
        owner: this_module::<T::Module>().as_ptr(),
        open: Some(Self::open),
        release: Some(Self::release),
        read_iter: Some(Self::read_iter),
        write_iter: Some(Self::write_iter),
        splice_read: Some(Self::splice_read),
        splice_write: Some(Self::splice_write),
        poll: Some(Self::poll),
        fsync: Some(Self::fsync),
        unlocked_ioctl: Some(Self::ioctl),
        compat_ioctl: bindings::compat_ptr_ioctl,
        ..pin_init::zeroed()
    };

    /// # Safety
    ///
    /// `raw` must be an open file with these operations, and stay open for `'a`.
    unsafe fn borrow<'a>(raw: *mut bindings::file) -> (&'a T, &'a File) {
        // SAFETY: The file is open, so `private_data` is the box, which only `release` takes back.
        let state = unsafe { Pin::<KBox<T>>::borrow((*raw).private_data) };
        // SAFETY: The file stays open. It is a stream, so nobody relies on its position lock.
        (state.get_ref(), unsafe { File::from_raw_file(raw) })
    }

    /// # Safety
    ///
    /// Only the VFS may call this, as `file_operations::open`.
    unsafe extern "C" fn open(inode: *mut bindings::inode, raw: *mut bindings::file) -> c_int {
        from_result(|| {
            // SAFETY: The VFS passes a valid inode, and a file that nobody else has yet.
            to_result(unsafe { bindings::stream_open(inode, raw) })?;
            // SAFETY: The file is valid for this call, and has no position.
            let state = T::open(unsafe { File::from_raw_file(raw) })?;
            // SAFETY: Nobody else has the file yet.
            unsafe {
                (*raw).private_data = state.into_foreign();
                sys::ferry_shim_allow_nowait(raw);
            }
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only the VFS may call this, as `file_operations::release`.
    unsafe extern "C" fn release(_inode: *mut bindings::inode, raw: *mut bindings::file) -> c_int {
        // SAFETY: The VFS releases a file once, after every other call on it has returned.
        drop(unsafe { Pin::<KBox<T>>::from_foreign((*raw).private_data) });
        0
    }

    /// # Safety
    ///
    /// Only the VFS may call this, as `file_operations::read_iter`.
    unsafe extern "C" fn read_iter(
        request: *mut bindings::kiocb,
        iter: *mut bindings::iov_iter,
    ) -> isize {
        // SAFETY: The request is valid and holds its file open.
        let (state, file) = unsafe { Self::borrow((*request).ki_filp) };
        // SAFETY: The VFS lends us a destination iterator for this call.
        let to = unsafe { IovIterDest::from_raw(iter) };
        // SAFETY: The request is valid.
        let hurried = unsafe { sys::ferry_shim_is_nowait(request) };
        count_or_errno(state.read(to, Wait::of(file).unless(hurried)))
    }

    /// # Safety
    ///
    /// Only the VFS may call this, as `file_operations::write_iter`.
    unsafe extern "C" fn write_iter(
        request: *mut bindings::kiocb,
        iter: *mut bindings::iov_iter,
    ) -> isize {
        // SAFETY: The request is valid and holds its file open.
        let (state, file) = unsafe { Self::borrow((*request).ki_filp) };
        // SAFETY: The VFS lends us a source iterator for this call.
        let from = unsafe { IovIterSource::from_raw(iter) };
        // SAFETY: The request is valid.
        let hurried = unsafe { sys::ferry_shim_is_nowait(request) };
        count_or_errno(state.write(from, Wait::of(file).unless(hurried)))
    }

    /// Waits with the pipe unlocked, or else its reader could not get at what is in it already.
    ///
    /// # Safety
    ///
    /// Only the VFS may call this, as `file_operations::splice_read`.
    unsafe extern "C" fn splice_read(
        raw: *mut bindings::file,
        position: *mut bindings::loff_t,
        pipe: *mut bindings::pipe_inode_info,
        len: usize,
        flags: c_uint,
    ) -> isize {
        // SAFETY: The caller holds the file open.
        let (state, file) = unsafe { Self::borrow(raw) };
        let wait = Wait::of(file).unless(flags & sys::SPLICE_F_NONBLOCK != 0);
        from_result(|| {
            state.check_splice()?;
            // SAFETY: The caller holds the pipe open and locked. It keeps nothing of the pipe's state
            // across this call, since its own wait for room unlocks it too.
            unsafe { sys::pipe_unlock(pipe) };
            let waited = state.await_input(wait);
            // SAFETY: The pipe is open, and we have unlocked it.
            unsafe { sys::pipe_lock(pipe) };
            waited?;
            // SAFETY: The pipe is locked.
            if unsafe { sys::ferry_shim_pipe_is_full(pipe) } {
                // Another writer has taken the room, and only our caller can wait for more.
                // SAFETY: This only sets a flag of the running task.
                return Ok(unsafe { sys::ferry_shim_restart_syscall() } as isize);
            }
            // SAFETY: These are the VFS's arguments, and the pipe is locked again.
            Ok(unsafe { bindings::copy_splice_read(raw, position, pipe, len, flags) })
        })
    }

    /// # Safety
    ///
    /// Only the VFS may call this, as `file_operations::splice_write`.
    unsafe extern "C" fn splice_write(
        pipe: *mut bindings::pipe_inode_info,
        raw: *mut bindings::file,
        position: *mut bindings::loff_t,
        len: usize,
        flags: c_uint,
    ) -> isize {
        // SAFETY: The caller holds the file open.
        let (state, _) = unsafe { Self::borrow(raw) };
        from_result(|| {
            state.check_splice()?;
            // SAFETY: These are the VFS's arguments.
            Ok(unsafe { sys::iter_file_splice_write(pipe, raw, position, len, flags) })
        })
    }

    /// # Safety
    ///
    /// Only the VFS may call this, as `file_operations::poll`.
    unsafe extern "C" fn poll(
        raw: *mut bindings::file,
        table: *mut bindings::poll_table,
    ) -> bindings::__poll_t {
        // SAFETY: The caller holds the file open.
        let (state, file) = unsafe { Self::borrow(raw) };
        // SAFETY: `table` is null or valid for this call.
        state.poll(file, &unsafe { PollTable::from_raw(table) })
    }

    /// # Safety
    ///
    /// Only the VFS may call this, as `file_operations::fsync`.
    unsafe extern "C" fn fsync(raw: *mut bindings::file, _: i64, _: i64, _: c_int) -> c_int {
        // SAFETY: The caller holds the file open.
        let (state, _) = unsafe { Self::borrow(raw) };
        from_result(|| state.fsync().map(|()| 0))
    }

    /// # Safety
    ///
    /// Only the VFS may call this, as `file_operations::unlocked_ioctl`.
    unsafe extern "C" fn ioctl(raw: *mut bindings::file, command: c_uint, arg: c_ulong) -> c_long {
        // SAFETY: The caller holds the file open.
        let (state, file) = unsafe { Self::borrow(raw) };
        count_or_errno(state.ioctl(command, UserPtr::from_addr(arg), Wait::of(file)))
    }
}

fn count_or_errno(result: Result<usize>) -> isize {
    from_result(|| Ok(isize::try_from(result?)?))
}

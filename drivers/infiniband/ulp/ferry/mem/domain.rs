// SPDX-License-Identifier: GPL-2.0

//! Domains: the connections and regions that may be used together.

use super::registrar::Registrar;
use crate::{
    error::{
        from_provider,
        Field,
        Limit,
        SetupError, //
    },
    os::{
        self,
        next_id,
        Entries,
        Published,
        Table, //
    },
    uapi,
    verbs::{
        pages_spanned,
        Device,
        DmaBuf,
        Pages,
        ProtectionDomain,
        Region,
        RegionError,
        RegionRange,
        Rights, //
    }, //
};
use core::ops::Range;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

/// What the peer may do with a region, and by which address.
#[derive(Clone, Copy, Default)]
pub struct Grant {
    /// The default is none.
    pub rights: Rights,
    /// The peer's address of the first byte. It must have that byte's page offset, and by default
    /// is just that. Without [`crate::Features::choose_base`], user memory has its own address and no
    /// other. So do kernel pages, by their DMA address, on a provider that Ferry does not know.
    ///
    /// An adapter that needs large pages for a region also needs the offset within those. For a large
    /// region that starts past the first page of its [`Pages`], give the start as the base.
    pub base: Option<u64>,
}

static DOMAINS: Published<Arc<Table<DomainCore>>> = Published::new();

/// Keeps the list of domains in being.
pub(crate) fn list_domains() -> Result<impl Send + Sync> {
    DOMAINS.publish(Table::new()?)
}

/// For a device that is being removed.
pub(crate) fn close_domains_on(device: &Arc<Device>) {
    let all = Entries::starting_at(&DOMAINS, 0);
    all.filter(|domain| Arc::ptr_eq(&domain.device, device))
        .for_each(|domain| domain.close());
}

/// A domain's hardware, which goes with its last user or with its device.
struct Hardware {
    /// Made on first use, and again after an error.
    registrar: Option<Registrar>,
    pd: Arc<ProtectionDomain>,
}

#[pin_data]
struct DomainCore {
    id: u64,
    device: Arc<Device>,
    table: Arc<Table<Self>>,
    users: Atomic<u64>,
    #[pin]
    hardware: Mutex<Option<Hardware>>,
}

impl DomainCore {
    /// The protection domain, and with it the regions, go when the last queue pair has gone too.
    fn close(&self) {
        let hardware = self.hardware.lock().take();
        drop(hardware);
    }
}

/// A protection domain. A peer of any connection in it can reach every region in it.
///
/// Every method sleeps, and so does dropping it. The regions are revoked when the last handle and
/// the last connection have gone, or the device has.
pub struct Domain(Arc<DomainCore>);

impl Clone for Domain {
    fn clone(&self) -> Self {
        self.0.users.add(1, Relaxed);
        Self(self.0.clone())
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        if self.0.users.fetch_sub(1, Full) == 1 {
            self.0.close();
            self.0.table.remove(self.0.id);
        }
    }
}

fn check_region(
    device: &Device,
    len: usize,
    limit: Limit,
    rights: Rights,
) -> Result<(), SetupError> {
    if len == 0 {
        return Err(Field::Length.error(EINVAL));
    }
    Limit::Ferry(uapi::FERRY_MAX_REGION.into())
        .or(limit)
        .check(Field::Length, len as u64)?;
    if rights.remote_atomic && !device.features().serve_atomic {
        return Err(EOPNOTSUPP.into());
    }
    Ok(())
}

fn registration_error(error: RegionError) -> SetupError {
    match error {
        RegionError::LongerThan(most) => Limit::Device(most).refusal(Field::Length),
        RegionError::Exporter => Field::Dmabuf.error(EOPNOTSUPP),
        RegionError::Other(EINVAL) => Field::Base.error(EINVAL),
        RegionError::Other(error @ (EFAULT | EOPNOTSUPP | ERESTARTSYS)) => error.into(),
        RegionError::Other(error) => from_provider(error).into(),
    }
}

impl Domain {
    /// Makes an empty domain on `device`.
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        let table = DOMAINS.get()?;
        let hardware = Hardware {
            registrar: None,
            pd: ProtectionDomain::new(device.claim()?).map_err(from_provider)?,
        };
        let core = pin_init!(DomainCore {
            id: next_id(),
            device: device.clone(),
            table,
            users: Atomic::new(1),
            hardware <- new_mutex!(Some(hardware), "Domain::hardware"),
        });
        let this = Self(Arc::pin_init(core, GFP_KERNEL_ACCOUNT)?);
        this.0.table.insert(this.0.id, &this.0, || {
            (!device.is_removed()).then_some(()).ok_or(ENODEV)
        })?;
        Ok(this)
    }

    /// Its device.
    pub fn device(&self) -> &Arc<Device> {
        &self.0.device
    }

    /// `chosen`, which must be on `device`, or else a new one.
    pub(crate) fn choose(chosen: Option<&Self>, device: &Arc<Device>) -> Result<Self, SetupError> {
        match chosen {
            Some(domain) if Arc::ptr_eq(domain.device(), device) => Ok(domain.clone()),
            Some(_) => Err(Field::Device.error(EINVAL)),
            None => Ok(Self::new(device)?),
        }
    }

    pub(crate) fn pd(&self) -> Result<Arc<ProtectionDomain>> {
        Ok(Option::as_ref(&self.0.hardware.lock())
            .ok_or(ENODEV)?
            .pd
            .clone())
    }

    /// Checks a region of user memory, and returns how many bytes it would pin.
    pub fn pinned_size(
        &self,
        start: UserPtr,
        len: usize,
        rights: Rights,
    ) -> Result<u64, SetupError> {
        if !self.device().features().user_memory {
            return Err(EOPNOTSUPP.into());
        }
        let offset = start.as_const_ptr().addr() % PAGE_SIZE;
        let most = self
            .device()
            .limits()
            .user_span
            .saturating_sub(offset as u64);
        check_region(self.device(), len, Limit::Device(most), rights)?;
        let keys = 1 + usize::from(self.pd()?.keys_for(rights).1.is_some());
        Ok((keys * pages_spanned(start.as_const_ptr().addr(), len) * PAGE_SIZE) as u64)
    }

    /// Pins up to 1 GiB of the calling task's memory, within its `RLIMIT_MEMLOCK`.
    pub fn register_user(
        &self,
        start: UserPtr,
        len: usize,
        grant: &Grant,
    ) -> Result<Region, SetupError> {
        if let Some(limit) =
            os::memlock_limit_exceeded(self.pinned_size(start, len, grant.rights)?)
        {
            return Err(Limit::User(limit).refusal(Field::Memlock));
        }
        let address = start.as_const_ptr().addr();
        let free_choice = self.device().features().choose_base;
        let base = grant.base.unwrap_or(if free_choice {
            address % PAGE_SIZE
        } else {
            address
        } as u64);
        // Pinning holds the device, so let the slow part come first.
        os::fault_in(start, len, grant.rights.is_writable())?;
        let region = self.pd()?.register_user(start, len, base, grant.rights);
        self.register(region.map_err(registration_error)?)
    }

    /// Checks a region of `buffer`, and returns how many bytes it would pin: an exporter pins them all.
    pub(crate) fn dmabuf_size(
        &self,
        buffer: &DmaBuf,
        range: &Range<usize>,
        rights: Rights,
    ) -> Result<u64, SetupError> {
        if !self.device().features().dmabuf {
            return Err(Field::Device.error(EOPNOTSUPP));
        }
        if !buffer.allows(rights.is_writable()) {
            return Err(Field::Dmabuf.error(EACCES));
        }
        if range.end > buffer.size() {
            return Err(Field::Dmabuf.error(ERANGE));
        }
        // The device's own limit depends on how the buffer lies, which only pinning it shows.
        check_region(self.device(), range.len(), Limit::Device(u64::MAX), rights)?;
        Ok(buffer.size() as u64)
    }

    /// Pins `buffer`, and makes a region of up to 1 GiB of it.
    ///
    /// It does not count against `RLIMIT_MEMLOCK`: the memory is the exporter's, and often not the host's.
    pub(crate) fn register_dmabuf(
        &self,
        buffer: DmaBuf,
        range: Range<usize>,
        grant: &Grant,
    ) -> Result<Region, SetupError> {
        self.dmabuf_size(&buffer, &range, grant.rights)?;
        let base = grant.base.unwrap_or((range.start % PAGE_SIZE) as u64);
        let region = self.pd()?.prepare_dmabuf(buffer, range, base, grant.rights);
        self.register(region.map_err(registration_error)?)
    }

    /// Makes a region of a part of `pages`, with a new key, whether or not any connection is up.
    ///
    /// It can have up to [`crate::PortInfo::max_region_pages`]. A refusal gives the limit for these pages.
    /// Fails with `EOPNOTSUPP` on iWARP, which needs [`crate::Connection::register_pages`].
    pub fn register_pages(
        &self,
        pages: &Arc<Pages>,
        range: Range<usize>,
        grant: &Grant,
    ) -> Result<Region, SetupError> {
        if self.device().limits().iwarp {
            return Err(EOPNOTSUPP.into());
        }
        self.register(self.prepare_pages(pages, range, grant)?)
    }

    #[cfg(CONFIG_KUNIT = "y")]
    pub(crate) fn break_registrar(&self) -> Result {
        let mut hardware = self.0.hardware.lock();
        Option::as_mut(&mut hardware)
            .and_then(|hardware| hardware.registrar.as_mut())
            .ok_or(ENOENT)?
            .qp
            .flush()
    }

    /// Makes valid those of its keys that are not.
    fn register(&self, region: Region) -> Result<Region, SetupError> {
        (region.keys().filter(RegionRange::is_new)).try_for_each(|key| self.register_key(key))?;
        Ok(region)
    }

    fn register_key(&self, key: RegionRange) -> Result {
        let mut hardware = self.0.hardware.lock();
        // So that the removal does not wait for the time-outs of all who queue here.
        let hardware = Option::as_mut(&mut hardware).filter(|_| !self.device().is_removed());
        let Hardware { registrar, pd } = hardware.ok_or(ENODEV)?;
        let mut used = registrar
            .take()
            .map_or_else(|| Registrar::new(pd), Ok)
            .map_err(from_provider)?;
        used.register(key).map_err(|error| {
            if self.device().is_removed() {
                ENODEV
            } else {
                from_provider(error)
            }
        })?;
        *registrar = Some(used);
        Ok(())
    }

    /// The region is valid once each of its keys has been registered.
    pub(crate) fn prepare_pages(
        &self,
        pages: &Arc<Pages>,
        range: Range<usize>,
        grant: &Grant,
    ) -> Result<Region, SetupError> {
        if !self.device().features().invalidate {
            return Err(EOPNOTSUPP.into());
        }
        let offset = range.start % PAGE_SIZE;
        let most = u64::from(self.device().limits().pages_per_region) * PAGE_SIZE as u64;
        let limit = Limit::Device(most.saturating_sub(offset as u64));
        check_region(self.device(), range.len(), limit, grant.rights)?;
        if range.end > pages.size() {
            return Err(Field::Length.error(EINVAL));
        }
        self.pd()?
            .prepare_pages(pages, range, grant.base, grant.rights)
            .map_err(registration_error)
    }
}

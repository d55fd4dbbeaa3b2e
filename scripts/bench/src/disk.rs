// SPDX-License-Identifier: GPL-2.0

//! One RAM disk, exported and attached again by Ferry's sample, by nvme-rdma or by rnbd.

use std::net::Ipv4Addr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fmt, fs};

use anyhow::{ensure, Context, Result};

use crate::kernel::{self, Loaded};
use crate::process;

pub const STORE: &str = "/dev/ram0";
const STORE_KIB: usize = 32 << 10;
const FERRY_PORT: u16 = 7480;
const NVMET: &str = "/sys/kernel/config/nvmet";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Driver {
    Ferry,
    Nvme,
    Rnbd,
}

pub struct Disk {
    pub device: String,
    /// It goes with these, or with `detach`.
    modules: Vec<Loaded>,
    /// A file in sysfs, and what to write there.
    detach: Option<(PathBuf, &'static str)>,
}

impl Disk {
    /// With a path to each of the server's addresses.
    pub fn attach(driver: Driver, addresses: &[Ipv4Addr]) -> Result<Self> {
        need_store()?;
        let each = |text: fn(&Ipv4Addr) -> String| addresses.iter().map(text).collect::<Vec<_>>();
        let mut modules = Vec::new();
        let (prefix, detach) = match driver {
            Driver::Ferry => {
                let export = format!("path={STORE} port={FERRY_PORT}");
                let server = Loaded::new("ferry_disk_server", &export)?;
                let paths = each(|address| format!("{address}:{FERRY_PORT}")).join(",");
                let client = Loaded::new("ferry_disk_client", &format!("server={paths}"))?;
                modules = vec![client, server];
                ("ferrydisk", None)
            }
            Driver::Nvme => {
                ensure!(addresses.len() == 1, "nvme-rdma is set up for one path");
                connect_nvme(addresses[0])?;
                ("nvme", Some(("device/delete_controller", "1")))
            }
            Driver::Rnbd => {
                map_rnbd(&each(|address| format!("path=ip:{address}")).join(" "))?;
                ("rnbd", Some(("rnbd/unmap_device", "normal")))
            }
        };

        // nvme has two disks: a hidden one with the queue, and one with the node on top of it.
        let has_node = |disk: &Path| disk.join("dev").exists();
        let has_queue = |disk: &Path| disk.join("mq").exists();
        let node = find_disk(prefix, has_node)?;
        let queue = find_disk(prefix, has_queue)?;
        // Each of fio's I/Os is then one request, which costs all three the same on its way down.
        for (setting, value) in [
            ("scheduler", "none"),
            ("nomerges", "2"),
            ("wbt_lat_usec", "0"),
        ] {
            write(queue.join("queue").join(setting), value)?;
        }
        let name = node.file_name().context("a disk has no name")?;
        Ok(Self {
            device: format!("/dev/{}", name.to_string_lossy()),
            modules,
            detach: detach.map(|(file, value)| (queue.join(file), value)),
        })
    }

    /// Ferry's disk stays for as long as the result.
    pub fn into_modules(mut self) -> Vec<Loaded> {
        std::mem::take(&mut self.modules)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.detach.take().map(|(file, value)| write(file, value)) {
            eprintln!("{error:#}");
        }
    }
}

fn write(file: impl AsRef<Path>, value: &str) -> Result<()> {
    let file = file.as_ref();
    fs::write(file, value).with_context(|| format!("cannot write `{value}` to {file:?}"))
}

fn find_disk(prefix: &str, suits: impl Fn(&Path) -> bool) -> Result<PathBuf> {
    let mut found = None;
    process::wait_until("the disk appears", || {
        found = (fs::read_dir("/sys/block")?.flatten())
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
            .map(|entry| entry.path())
            .find(|disk| suits(disk));
        Ok(found.is_some())
    })?;
    found.context("no disk")
}

/// Filled, since brd allocates a page when it is first written, and until then reads no memory.
fn need_store() -> Result<()> {
    if !Path::new(STORE).exists() {
        process::run(&format!("modprobe brd rd_nr=1 rd_size={STORE_KIB}"))?;
        // The last close writes the page cache out, and drops it.
        fs::write(STORE, vec![1; STORE_KIB << 10])?;
    }
    Ok(())
}

fn connect_nvme(address: Ipv4Addr) -> Result<()> {
    let (subsystem, port) = (
        format!("{NVMET}/subsystems/store"),
        format!("{NVMET}/ports/1"),
    );
    if !Path::new(&port).exists() {
        process::run("modprobe -a nvmet-rdma nvme-rdma")?;
        process::run("busybox mount -t configfs configfs /sys/kernel/config")?;
        fs::create_dir_all(format!("{subsystem}/namespaces/1"))?;
        fs::create_dir(&port)?;
        for (directory, file, value) in [
            (&subsystem, "attr_allow_any_host", "1"),
            (&subsystem, "namespaces/1/device_path", STORE),
            (&subsystem, "namespaces/1/enable", "1"),
            (&port, "addr_trtype", "rdma"),
            (&port, "addr_adrfam", "ipv4"),
            (&port, "addr_traddr", &address.to_string()),
            (&port, "addr_trsvcid", "4420"),
        ] {
            write(format!("{directory}/{file}"), value)?;
        }
        symlink(&subsystem, format!("{port}/subsystems/store"))?;
    }
    let options = format!("transport=rdma,traddr={address},trsvcid=4420,nqn=store");
    write("/dev/nvme-fabrics", &options)
}

fn map_rnbd(paths: &str) -> Result<()> {
    // The server may not have forgotten the last session yet.
    static NEXT_SESSION: AtomicU32 = AtomicU32::new(0);
    let session = NEXT_SESSION.fetch_add(1, Ordering::Relaxed);
    if session == 0 {
        for module in [
            "rtrs-core",
            "rtrs-server",
            "rtrs-client",
            "rnbd-server",
            "rnbd-client",
        ] {
            kernel::insert(module, "")?;
        }
    }
    let options = format!("sessname={session} {paths} device_path={STORE}");
    write("/sys/class/rnbd-client/ctl/map_device", &options)
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ferry => "Ferry's disk",
            Self::Nvme => "nvme-rdma",
            Self::Rnbd => "rnbd",
        })
    }
}

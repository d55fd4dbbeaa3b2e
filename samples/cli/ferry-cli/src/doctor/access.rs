// SPDX-License-Identifier: GPL-2.0

//! Whether the module is loaded, and the caller may open its device.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use ferry::DEVICE_PATH;

use super::Report;
use crate::output::quote;

/// Holds `MAJOR:MINOR`, also if the driver is built in.
const DEVICE_NUMBER: &str = "/sys/class/misc/ferry/dev";

const GROUP_MAY_READ_AND_WRITE: u32 = 0o060;

/// Returns whether the device can be used.
pub fn check(report: &mut Report) -> bool {
    let opened = File::options().read(true).write(true).open(DEVICE_PATH);
    let number = fs::read_to_string(DEVICE_NUMBER);
    match (opened.map_err(|error| error.kind()), number) {
        (Ok(_), _) => {
            report.ok("module", "loaded");
            report.ok("permission", format_args!("{DEVICE_PATH} opens"));
            return true;
        }
        (Err(_), Err(_)) => report.problem(
            "module",
            "ferry is not loaded",
            "as root, run `modprobe ferry`; if that finds no module, install it for this kernel",
        ),
        (Err(ErrorKind::PermissionDenied), _) => {
            report.ok("module", "loaded");
            let finding = format!("you may not open {DEVICE_PATH}");
            report.problem("permission", finding, cure_for_permission());
        }
        (Err(kind), Ok(number)) => report.problem(
            "module",
            format_args!("ferry is loaded, but {DEVICE_PATH} does not lead to it ({kind})"),
            format_args!(
                "pass the device into this container, or as root run \
                 `rm -f {DEVICE_PATH} && mknod -m 660 {DEVICE_PATH} c {}`",
                number.trim().replace(':', " ")
            ),
        ),
    }
    report.note(
        "port",
        "the RDMA devices cannot be checked until that is mended",
    );
    false
}

fn cure_for_permission() -> String {
    let node = fs::metadata(DEVICE_PATH).ok();
    let open_to_group = |node: &fs::Metadata| {
        node.gid() != 0 && node.mode() & GROUP_MAY_READ_AND_WRITE == GROUP_MAY_READ_AND_WRITE
    };
    match node.filter(open_to_group).map(|node| node.gid()) {
        Some(group) if is_member_of(group) => "your group has the right, so a container's device \
            list or a security module refuses; allow the device there"
            .into(),
        Some(group) => format!(
            "as root, run `usermod -aG {} USER` with your name; then log in again",
            group_name(group)
        ),
        None => format!(
            "as root, run `chgrp rdma {DEVICE_PATH} && chmod 660 {DEVICE_PATH}`, as Ferry's udev \
             rule does, and join the group rdma"
        ),
    }
}

fn is_member_of(group: u32) -> bool {
    let mut groups = rustix::process::getgroups().unwrap_or_default();
    groups.push(rustix::process::getegid());
    groups.iter().any(|ours| ours.as_raw() == group)
}

/// Falls back on the number, which `usermod` takes too.
fn group_name(group: u32) -> String {
    let number = group.to_string();
    let groups = fs::read_to_string("/etc/group").unwrap_or_default();
    let line = groups
        .lines()
        .find(|line| line.split(':').nth(2) == Some(&number));
    line.and_then(|line| line.split(':').next())
        .map_or(number, quote)
}

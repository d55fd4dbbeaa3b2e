// SPDX-License-Identifier: GPL-2.0

//! Whether the installed Ferry was built for this host's `ib_core`, which a vendor may have replaced.

use std::fmt::{self, Display};
use std::fs;
use std::path::Path;
use std::process::Command;

use super::Report;

const REBUILD: &str = "build Ferry again, which finds the stack by itself: `make install` in its \
    source, or as root `dpkg-reconfigure ferry-dkms`";
const RELOAD: &str =
    "the installed ib_core is the right one, so reboot or reload the RDMA modules; \
    if the wrong one comes back, make the initramfs again";

/// The length of a build ID, as Kbuild has the linker make it.
const ID_BYTES: usize = 20;

#[derive(Debug, PartialEq)]
enum Core {
    Kernels,
    /// With its build ID, if that is known.
    OutOfTree(Option<String>),
}

impl Core {
    /// The one that the installed `ferry.ko` names.
    fn wanted() -> Option<Self> {
        Some(match field(&modinfo("ferry")?, "ib_core") {
            None | Some("kernel") => Self::Kernels,
            Some("unknown") => Self::OutOfTree(None),
            Some(id) => Self::OutOfTree(Some(id.into())),
        })
    }

    /// The one that modprobe would load.
    fn installed() -> Option<Self> {
        let info = modinfo("ib_core")?;
        Some(match (field(&info, "filename")?, field(&info, "intree")) {
            ("(builtin)", _) | (_, Some("Y")) => Self::Kernels,
            (file, _) => Self::OutOfTree(unpack(file).and_then(|module| build_id(&module))),
        })
    }

    fn loaded() -> Option<Self> {
        let taint = fs::read_to_string("/sys/module/ib_core/taint").ok()?;
        if !taint.contains('O') {
            return Some(Self::Kernels);
        }
        let note = fs::read("/sys/module/ib_core/notes/.note.gnu.build-id");
        Some(Self::OutOfTree(note.ok().and_then(|note| build_id(&note))))
    }

    fn differs_from(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::OutOfTree(a), Self::OutOfTree(b)) => a.is_some() && b.is_some() && a != b,
            _ => self != other,
        }
    }
}

impl Display for Core {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernels => write!(f, "the kernel's own ib_core"),
            Self::OutOfTree(None) => write!(f, "an out-of-tree ib_core"),
            Self::OutOfTree(Some(id)) => write!(f, "an out-of-tree ib_core (build {id:.12})"),
        }
    }
}

/// Says nothing where the kernel's own stack is all there is.
pub fn check(report: &mut Report) {
    let wanted = Core::wanted();
    let installed = wanted.as_ref().and_then(|_| Core::installed());
    let loaded = Core::loaded();
    // Ferry refuses to load on the wrong one.
    let running = Path::new("/sys/module/ferry").exists();
    let unproven = loaded.as_ref().filter(|_| !running);
    let confirmed = running && wanted.is_some();
    let mismatch = wanted.and_then(|wanted| mismatch(&wanted, installed.as_ref(), unproven));
    match (mismatch, loaded) {
        (Some((finding, cure)), _) => report.problem("stack", finding, cure),
        (None, Some(core @ Core::OutOfTree(_))) if confirmed => {
            report.ok("stack", format_args!("ferry runs on {core}"));
        }
        (None, Some(core @ Core::OutOfTree(_))) => report.note(
            "stack",
            format_args!("{core} is loaded, which takes only a ferry that was built for it"),
        ),
        _ => {}
    }
}

/// The finding and its cure.
fn mismatch(
    wanted: &Core,
    installed: Option<&Core>,
    loaded: Option<&Core>,
) -> Option<(String, &'static str)> {
    let cores = [
        (installed, "installed", REBUILD),
        (loaded, "loaded", RELOAD),
    ];
    cores.into_iter().find_map(|(core, state, cure)| {
        let core = core.filter(|core| core.differs_from(wanted))?;
        let finding = format!("ferry was built for {wanted}, but {core} is {state}");
        Some((finding, cure))
    })
}

fn output_of(program: &str, arguments: &[&str]) -> Option<Vec<u8>> {
    let ended = Command::new(program).args(arguments).output().ok()?;
    ended.status.success().then_some(ended.stdout)
}

fn modinfo(module: &str) -> Option<String> {
    // On Debian it is not in a user's PATH.
    let program = Some("/sbin/modinfo").filter(|path| Path::new(path).exists());
    let info = output_of(program.unwrap_or("modinfo"), &[module])?;
    Some(String::from_utf8_lossy(&info).into())
}

fn field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    info.lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}

fn unpack(file: &str) -> Option<Vec<u8>> {
    let program = match file.rsplit('.').next()? {
        "xz" => "xz",
        "zst" => "zstd",
        "gz" => "gzip",
        _ => return fs::read(file).ok(),
    };
    output_of(program, &["-dc", file])
}

/// Finds the ELF note in a module, or by itself.
fn build_id(bytes: &[u8]) -> Option<String> {
    const NT_GNU_BUILD_ID: u32 = 3;
    let words = [4, ID_BYTES as u32, NT_GNU_BUILD_ID].map(u32::to_ne_bytes);
    let header = [words.as_flattened(), b"GNU\0"].concat();
    let id = bytes
        .windows(header.len() + ID_BYTES)
        .find_map(|note| note.strip_prefix(header.as_slice()))?;
    let digits: Vec<_> = id.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(digits.concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mismatch_has_its_cure() {
        let build = |id: &str| Core::OutOfTree(Some(id.into()));
        let (own, any) = (&Core::Kernels, &Core::OutOfTree(None));
        let (old, new) = (&build("01"), &build("02"));
        for (wanted, installed, loaded, cure) in [
            (own, own, Some(own), None),
            (new, new, Some(new), None),
            (any, new, Some(new), None),
            (new, any, None, None),
            (own, new, None, Some(REBUILD)),
            (own, new, Some(own), Some(REBUILD)),
            (old, new, Some(new), Some(REBUILD)),
            (any, own, Some(own), Some(REBUILD)),
            (new, new, Some(own), Some(RELOAD)),
            (new, new, Some(old), Some(RELOAD)),
            (own, own, Some(old), Some(RELOAD)),
        ] {
            let found = mismatch(wanted, Some(installed), loaded).map(|(_, cure)| cure);
            assert_eq!(found, cure, "{wanted:?} {installed:?} {loaded:?}");
        }
    }
}

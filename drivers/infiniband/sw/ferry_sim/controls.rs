// SPDX-License-Identifier: GPL-2.0

//! The files in debugfs through which a test makes an adapter fail, and looks at it.

#![forbid(unsafe_code)]

use crate::{
    model::{
        profile::{
            self,
            Profile, //
        },
        Countdown,
        Stall, //
    },
    provider::{
        Adapter,
        Device,
        Link, //
    }, //
};
use core::str::{
    self,
    FromStr, //
};
use kernel::{
    debugfs::{
        Dir,
        File,
        Scope, //
    },
    fmt,
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
    uaccess::UserSliceReader, //
};

/// The adapters that exist.
#[pin_data]
pub(crate) struct Rack {
    #[pin]
    slots: Mutex<KVec<Pin<KBox<Scope<Slot>>>>>,
    root: Dir,
}

impl Rack {
    /// It starts with the first profiles, and is the file through which others are added.
    pub(crate) fn new() -> Result<Pin<KBox<File<Self>>>> {
        let (root, mut slots) = (Dir::new(c"ferry_sim"), KVec::new());
        for profile in profile::FIRST {
            slots.push(Slot::new(&root, profile)?, GFP_KERNEL)?;
        }
        let own_root = root.clone();
        let rack = pin_init!(Self {
            slots <- new_mutex!(slots, "Rack::slots"),
            root: own_root,
        });
        KBox::pin_init(
            root.write_callback_file(c"add", rack, &Self::add),
            GFP_KERNEL,
        )
    }

    fn add(&self, input: &mut UserSliceReader) -> Result {
        let profile: &Profile = parse(input)?;
        let mut slots = self.slots.lock();
        if slots
            .iter()
            .any(|slot| slot.adapter.profile.name == profile.name)
        {
            return Err(EEXIST);
        }
        Ok(slots.push(Slot::new(&self.root, profile)?, GFP_KERNEL)?)
    }
}

/// An adapter, and its RDMA device while that is plugged in.
#[pin_data]
struct Slot {
    #[pin]
    device: Mutex<Option<Device>>,
    adapter: Arc<Adapter>,
}

impl Slot {
    fn new(root: &Dir, profile: &'static Profile) -> Result<Pin<KBox<Scope<Self>>>> {
        let adapter = Adapter::new(profile)?;
        let device = Device::plug(adapter.clone())?;
        let slot = pin_init!(Self {
            device <- new_mutex!(Some(device), "Slot::device"),
            adapter,
        });
        let scope = root.scope(slot, profile.name, |slot, dir| {
            dir.read_callback_file(c"status", slot, &Self::status);
            dir.write_only_callback_file(c"fail_verb", slot, &Self::fail_verb);
            dir.write_only_callback_file(c"fail_modify", slot, &Self::fail_modify);
            dir.write_only_callback_file(c"fail_completion", slot, &Self::fail_completion);
            dir.write_only_callback_file(c"stall", slot, &Self::stall);
            dir.write_only_callback_file(c"fatal", slot, &Self::fatal);
            dir.write_only_callback_file(c"corrupt", slot, &Self::corrupt);
            dir.write_only_callback_file(c"pkey", slot, &Self::pkey);
            dir.write_only_callback_file(c"port", slot, &Self::port);
            dir.write_only_callback_file(c"plugged", slot, &Self::plugged);
        });
        KBox::pin_init(scope, GFP_KERNEL)
    }

    fn status(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (object_counts, monitor) = self
            .adapter
            .with(|model| (model.object_counts(), model.monitor));
        for (kind, count) in object_counts {
            writeln!(out, "{kind} {count}")?;
        }
        writeln!(out, "executed {}", monitor.executed)?;
        writeln!(out, "registrations {}", monitor.registrations)?;
        writeln!(out, "reused_keys {}", monitor.reused_keys)?;
        writeln!(out, "fail_verb {}", monitor.fail_verb.0)?;
        writeln!(out, "failed_verb {}", monitor.failed_verb.unwrap_or("none"))?;
        writeln!(out, "fail_modify {}", monitor.fail_modify.0)?;
        writeln!(out, "fail_completion {}", monitor.fail_completion.0)?;
        match monitor.terminate {
            Some(sent) => writeln!(out, "terminate {} {} {}", sent.layer, sent.kind, sent.code)?,
            None => writeln!(out, "terminate none")?,
        }
        writeln!(out, "violations {}", monitor.violations)?;
        writeln!(out, "violation {}", monitor.violation.unwrap_or("none"))
    }

    fn fail_verb(&self, input: &mut UserSliceReader) -> Result {
        let countdown = Countdown(parse(input)?);
        self.adapter
            .with(|model| model.monitor.fail_verb = countdown);
        Ok(())
    }

    fn fail_modify(&self, input: &mut UserSliceReader) -> Result {
        let countdown = Countdown(parse(input)?);
        self.adapter
            .with(|model| model.monitor.fail_modify = countdown);
        Ok(())
    }

    fn fail_completion(&self, input: &mut UserSliceReader) -> Result {
        let countdown = Countdown(parse(input)?);
        self.adapter
            .with(|model| model.monitor.fail_completion = countdown);
        Ok(())
    }

    fn stall(&self, input: &mut UserSliceReader) -> Result {
        let stall = parse(input)?;
        self.adapter.with(|model| model.stall(stall));
        Ok(())
    }

    fn fatal(&self, input: &mut UserSliceReader) -> Result {
        if parse::<u8>(input)? != 1 {
            return Err(EINVAL);
        }
        self.device.lock().as_ref().ok_or(ENODEV)?.die();
        Ok(())
    }

    fn corrupt(&self, input: &mut UserSliceReader) -> Result {
        let Switch(on) = parse(input)?;
        self.adapter.with(|model| model.corrupts = on);
        Ok(())
    }

    fn pkey(&self, input: &mut UserSliceReader) -> Result {
        let PkeyEntry(index, key) = parse(input)?;
        let device = self.device.lock();
        device.as_ref().ok_or(ENODEV)?.set_pkey(index, key)
    }

    fn port(&self, input: &mut UserSliceReader) -> Result {
        let link = parse(input)?;
        self.device.lock().as_ref().ok_or(ENODEV)?.set_link(link);
        Ok(())
    }

    fn plugged(&self, input: &mut UserSliceReader) -> Result {
        let wanted: u8 = parse(input)?;
        let mut device = self.device.lock();
        match (wanted, &*device) {
            (0, _) => *device = None,
            (1, None) => *device = Some(Device::plug(self.adapter.clone())?),
            (1, Some(_)) => {}
            _ => return Err(EINVAL),
        }
        Ok(())
    }
}

impl FromStr for Stall {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "none" => Ok(Self::None),
            "all" => Ok(Self::All),
            number => number.parse().map(Self::One).map_err(|_| EINVAL),
        }
    }
}

struct Switch(bool);

impl FromStr for Switch {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        matches!(text, "0" | "1")
            .then_some(Self(text == "1"))
            .ok_or(EINVAL)
    }
}

impl FromStr for Link {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "down" => Ok(Self::Down),
            "up" => Ok(Self::Up),
            "bonded" => Ok(Self::Bonded),
            _ => Err(EINVAL),
        }
    }
}

impl FromStr for &'static Profile {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        profile::named(text).ok_or(EINVAL)
    }
}

/// An index, and a key in hexadecimal.
struct PkeyEntry(u16, u16);

impl FromStr for PkeyEntry {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (index, key) = text.split_once(" 0x").ok_or(EINVAL)?;
        let entry = index.parse().ok().zip(u16::from_str_radix(key, 16).ok());
        entry.map(|(index, key)| Self(index, key)).ok_or(EINVAL)
    }
}

fn parse<T: FromStr>(input: &mut UserSliceReader) -> Result<T> {
    let mut buffer = [0; 16];
    let text = buffer.get_mut(..input.len()).ok_or(EINVAL)?;
    input.read_slice(text)?;
    let text = str::from_utf8(text).map_err(|_| EINVAL)?;
    text.trim().parse().map_err(|_| EINVAL)
}

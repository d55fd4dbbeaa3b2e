// SPDX-License-Identifier: GPL-2.0

//! Works out where a step goes, and refuses it as early as what is known allows.

use anyhow::{ensure, Context, Result};
use ferry::{Features, Remote, Rights};

use super::step::{Action, Place, Step, Word};
use crate::qp::Offer;

const PAST_THE_END: &str = "that passes the end of the 64-bit address space";

pub struct Scope {
    /// What `--addr` says.
    pub start: Place,
    pub uc: bool,
    /// `None` until there is a connection.
    pub features: Option<Features>,
    /// `None` while the peer's record has yet to come.
    pub offer: Option<Offer>,
}

/// The memory that a step works on.
#[derive(Clone, Copy)]
pub struct Span {
    pub remote: Remote,
    /// `None` for an input that is still growing.
    pub length: Option<u64>,
    /// The base and the length of the region around it, if the record gives them.
    region: Option<(u64, u64)>,
}

impl Scope {
    /// `input_length` is that of the file to load. Gives `None` for a step that has no place, or
    /// none yet.
    pub fn locate(&self, step: &Step, input_length: Option<u64>) -> Result<Option<Span>> {
        let Some((name, right)) = step.action.operation() else {
            return Ok(None);
        };
        let address = self
            .check_support(step)
            .and_then(|()| self.address(step.place))
            .with_context(|| format!("cannot {name}"))?;
        let Some(address) = address else {
            return Ok(None);
        };
        self.span(step, right, address, input_length)
            .with_context(|| format!("cannot {name} at {address:#x}"))
    }

    fn check_support(&self, step: &Step) -> Result<()> {
        let (action, features) = (&step.action, self.features);
        ensure!(
            !self.uc || action.needs(Rights::REMOTE_WRITE),
            "UC has no READ and no atomics"
        );
        ensure!(
            !action.needs(Rights::REMOTE_ATOMIC) || features.is_none_or(|can| can.atomic),
            "Ferry can post no atomics on this adapter; see `ferry devices`"
        );
        ensure!(
            step.immediate.is_none() || features.is_none_or(|can| can.immediate),
            "this adapter has no immediate values; see `ferry devices`"
        );
        if let Action::Set(word, values) = action {
            values
                .iter()
                .try_for_each(|&value| word.encode(value).map(drop))?;
        }
        Ok(())
    }

    fn address(&self, place: Place) -> Result<Option<u64>> {
        let (start, offset) = match (place, self.start, self.offer) {
            (Place::At(address), ..) => (Some(address), 0),
            (Place::Past(offset), Place::At(start), _) => (Some(start), offset),
            (_, _, None) => return Ok(None),
            (Place::Past(offset), Place::Past(start), Some(offer)) => {
                let base = offer
                    .base
                    .context("no record gives the peer's base, so --addr must give an address")?;
                (base.checked_add(start), offset)
            }
        };
        let address = start.and_then(|start| start.checked_add(offset));
        address.context(PAST_THE_END).map(Some)
    }

    fn span(
        &self,
        step: &Step,
        right: Rights,
        address: u64,
        input_length: Option<u64>,
    ) -> Result<Option<Span>> {
        ensure!(
            right != Rights::REMOTE_ATOMIC || address % 8 == 0,
            "an atomic's address must be a multiple of 8"
        );
        // The record says nothing of a region that has another key.
        let is_ours = |offer: &Offer| step.rkey.is_none() || step.rkey == offer.rkey.or(step.rkey);
        let offer = self.offer.filter(is_ours).unwrap_or_default();
        ensure!(
            offer.access.is_none_or(|access| access.contains(right)),
            "the access in the peer's record does not allow that"
        );
        let region = offer.base.zip(offer.length);
        let length = match &step.action {
            Action::Show(word, count) => Some(u64::from(word.size()) * u64::from(*count)),
            Action::Set(word, values) => Some(u64::from(word.size()) * values.len() as u64),
            Action::Save(None, _) if self.offer.is_some() => {
                let (base, length) =
                    region.context("no record gives the region's end; give --length")?;
                Some(length.saturating_sub(address.saturating_sub(base)))
            }
            Action::Save(length, _) => *length,
            Action::Load(_) => input_length,
            Action::ReadDirect(length) | Action::WriteDirect(length) => Some(*length),
            _ => Some(Word::ATOMIC.size().into()),
        };
        let rkey = step.rkey.or(offer.rkey);
        ensure!(
            rkey.is_some() || self.offer.is_none(),
            "no record gives the peer's rkey; give --rkey"
        );
        let span = Span {
            remote: Remote {
                address,
                rkey: rkey.unwrap_or(0),
            },
            length,
            region,
        };
        span.check(length.unwrap_or(0))?;
        Ok(rkey.map(|_| span))
    }
}

impl Span {
    /// Whether it has room for `length` bytes.
    pub fn check(&self, length: u64) -> Result<()> {
        let start = self.remote.address;
        let end = start.checked_add(length).context(PAST_THE_END)?;
        if let Some((base, size)) = self.region {
            ensure!(
                start >= base && end - base <= size,
                "{length} bytes from {start:#x} do not lie within the peer's region, which has \
                 {size} bytes from {base:#x}"
            );
        }
        Ok(())
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Credits, probes and the end of each direction: which frame to send next, and which to believe.

use super::{
    frame::MAX_CREDITS,
    Header,
    Violation, //
};
use core::mem;
use kernel::prelude::*;

/// The receives that are kept for control frames.
pub(crate) const CONTROL_WINDOW: u32 = 3;
/// Owing this many control frames earns the last place in the window.
const MUST_ANSWER: u64 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FrameKind {
    Data,
    Control,
}

/// The counters of a header, without their wrap.
#[derive(Clone, Copy, Default)]
struct Counts {
    data_limit: u64,
    data_seen: u64,
    control_seen: u64,
}

/// Something that goes out once, with a probe, after all data.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Notice {
    Unwanted,
    Wanted,
    /// It is in the control frame that has this number.
    InFrame(u64),
}

/// All that a side had sent at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Checkpoint {
    data: u64,
    control: u64,
}

/// One side of the paced wire.
#[derive(Clone)]
pub(crate) struct Pacer {
    data_sent: u64,
    control_sent: u64,
    /// The number of the first control frame after the latest WRITE, which no counter reports.
    after_writes: u64,
    /// The number of the control frame that the round trip under way began with.
    round_trip: Option<u64>,
    /// What the peer last reported.
    heard: Counts,
    /// What we would report now.
    current: Counts,
    /// What we last reported.
    told: Counts,
    /// False for a listener until the first frame has arrived.
    may_send: bool,
    /// A connector holds its operations back until a frame has arrived.
    is_wary: bool,
    /// The buffer of a control frame is not posted again yet, so no frame may report that.
    reposting: bool,
    answer_due: bool,
    probe_due: bool,
    end: Notice,
    goodbye: Notice,
    /// Our reader has come to the peer's end.
    end_read: bool,
    read_told: bool,
    peer_ended: bool,
    peer_read: bool,
    /// Whether the hellos have agreed on [`Header::CLOSED`].
    pub(crate) close_notice: bool,
    /// How many data frames the peer had seen when it first said that it was closed.
    peer_closed_at: Option<u64>,
}

/// The value of a counter that was `old`, reads `wire` now, and cannot be above `most`.
fn advance(old: u64, wire: u32, most: u64) -> Result<u64, Violation> {
    let new = old + u64::from(wire.wrapping_sub(old as u32));
    (new <= most).then_some(new).ok_or(Violation::Credits)
}

impl Pacer {
    /// The credits are those of the two hellos.
    pub(crate) fn new(our_credits: u32, peer_credits: u32, connector: bool) -> Self {
        let with_limit = |credits: u32| Counts {
            data_limit: credits.into(),
            ..Counts::default()
        };
        Self {
            data_sent: 0,
            control_sent: 0,
            after_writes: 0,
            round_trip: None,
            heard: with_limit(peer_credits),
            current: with_limit(our_credits),
            told: with_limit(our_credits),
            may_send: connector,
            is_wary: false,
            // A side that starts with no credits may have no receive posted yet.
            reposting: our_credits == 0,
            answer_due: connector,
            probe_due: false,
            end: Notice::Unwanted,
            goodbye: Notice::Unwanted,
            end_read: false,
            read_told: false,
            peer_ended: false,
            peer_read: false,
            close_notice: false,
            peer_closed_at: None,
        }
    }

    /// Data frames that may be sent now.
    pub(crate) fn credits(&self) -> u64 {
        self.heard.data_limit - self.data_sent
    }

    /// For a connector whose listener may overlook its first frames until another comes. None could, if
    /// those had filled TCP's window.
    pub(crate) fn hear_listener_first(&mut self) {
        (self.is_wary, self.probe_due) = (true, true);
    }

    /// Whether operations may go to the device.
    pub(crate) fn may_send(&self) -> bool {
        self.may_send && !self.is_wary
    }

    pub(crate) fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            data: self.data_sent,
            control: self.after_writes,
        }
    }

    /// Whether the peer is known to have everything up to `checkpoint`. A probe brings that about.
    pub(crate) fn has_reached(&self, checkpoint: Checkpoint) -> bool {
        self.heard.data_seen >= checkpoint.data && self.heard.control_seen >= checkpoint.control
    }

    /// Whether the peer has used every credit that it was told of.
    pub(crate) fn peer_is_blocked(&self) -> bool {
        self.current.data_seen == self.told.data_limit
    }

    /// Counts a WRITE as sent. One with an immediate value is a data frame with no header.
    pub(crate) fn send_write(&mut self, immediate: bool) {
        self.data_sent += u64::from(immediate);
        self.after_writes = self.control_sent + 1;
    }

    /// Takes in a WRITE with an immediate value.
    pub(crate) fn receive_write(&mut self) -> Result<(), Violation> {
        self.receive(&Header {
            count: 1,
            data_limit: self.heard.data_limit as u32,
            data_seen: self.heard.data_seen as u32,
            control_seen: self.heard.control_seen as u32,
            ..Header::default()
        })
    }

    /// Asks the peer for a frame.
    pub(crate) fn probe(&mut self) {
        self.probe_due = true;
    }

    /// Begins a round trip behind all that was sent, unless one is under way. Returns true, once,
    /// when it is over.
    pub(crate) fn round_trip(&mut self) -> bool {
        self.probe_due |= self.round_trip.is_none();
        let probe = self.round_trip.unwrap_or(self.control_sent + 1);
        self.round_trip = Some(probe).filter(|&probe| self.heard.control_seen < probe);
        self.round_trip.is_none()
    }

    /// Every free buffer is posted, and `credits` more of them are for the peer's data.
    pub(crate) fn grant(&mut self, credits: u32) {
        self.current.data_limit += u64::from(credits);
        self.reposting = false;
    }

    /// The reader has taken every message, and seen the end.
    pub(crate) fn read_end(&mut self) {
        self.end_read = self.peer_ended;
    }

    /// Ends our direction after the data that waits.
    pub(crate) fn end(&mut self) {
        if self.end == Notice::Unwanted {
            self.end = Notice::Wanted;
        }
    }

    /// Has the peer confirm, after the data that waits, that it has all we sent.
    pub(crate) fn close(&mut self) {
        if self.goodbye == Notice::Unwanted {
            self.goodbye = Notice::Wanted;
            self.answer_due |= self.close_notice;
        }
    }

    fn has_arrived(&self, notice: Notice) -> bool {
        matches!(notice, Notice::InFrame(number) if self.heard.control_seen >= number)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.end != Notice::Unwanted
    }

    pub(crate) fn end_has_arrived(&self) -> bool {
        self.has_arrived(self.end)
    }

    pub(crate) fn may_disconnect(&self) -> bool {
        self.has_arrived(self.goodbye)
    }

    pub(crate) fn peer_has_ended(&self) -> bool {
        self.peer_ended
    }

    pub(crate) fn peer_has_read(&self) -> bool {
        self.peer_read
    }

    /// Whether the peer discards what arrives, and only sends what it has left.
    pub(crate) fn peer_has_closed(&self) -> bool {
        self.peer_closed_at.is_some()
    }

    /// Whether data has gone to the peer that it is known to discard.
    pub(crate) fn has_sent_in_vain(&self) -> bool {
        self.peer_closed_at
            .is_some_and(|seen| self.data_sent > seen)
    }

    /// Whether we connected, and no frame has arrived yet.
    pub(crate) fn awaits_listener(&self) -> bool {
        self.may_send && self.current.data_seen == 0 && self.current.control_seen == 0
    }

    fn read_is_due(&self) -> bool {
        self.end_read && !self.read_told
    }

    /// A side that has closed grants credits only while data of its own waits, and so only along with
    /// [`Header::CLOSED`]. Otherwise the sends that it discards would seem to succeed.
    fn limit_to_tell(&self, waiting: bool) -> u64 {
        if waiting || self.goodbye == Notice::Unwanted {
            self.current.data_limit
        } else {
            self.told.data_limit
        }
    }

    /// The frame to send now, if any. `waiting` says whether any operation waits, and `data_ready`
    /// whether the next one needs a credit and nothing else.
    pub(crate) fn next(&self, waiting: bool, data_ready: bool) -> Option<FrameKind> {
        let outstanding = self.control_sent - self.heard.control_seen;
        let window = u64::from(CONTROL_WINDOW);
        let free_to_speak = outstanding < window - 1;
        let may_probe = free_to_speak || (self.awaits_listener() && outstanding < window);
        let must_answer = self.current.control_seen - self.told.control_seen >= MUST_ANSWER;

        let notice_due = !waiting && (self.end == Notice::Wanted || self.goodbye == Notice::Wanted);
        let new_credits = self.limit_to_tell(waiting) - self.told.data_limit;
        let credits_left = self.told.data_limit - self.current.data_seen;
        let news = self.answer_due || self.read_is_due() || new_credits >= credits_left.max(1);

        if !self.may_send || self.reposting {
            None
        } else if (may_probe && self.probe_due) || (free_to_speak && notice_due) {
            Some(FrameKind::Control)
        } else if waiting && data_ready && self.credits() > 0 && !self.is_wary {
            Some(FrameKind::Data)
        } else if (free_to_speak && news) || (must_answer && outstanding < window) {
            Some(FrameKind::Control)
        } else {
            None
        }
    }

    /// Counts a frame of `count` messages as sent, and returns its header. `waiting` says whether
    /// messages still wait.
    pub(crate) fn send(&mut self, count: u16, waiting: bool) -> Header {
        let mut flags = 0;
        if self.read_is_due() {
            self.read_told = true;
            flags |= Header::READ;
        }
        if self.close_notice && self.goodbye == Notice::Wanted && waiting {
            flags |= Header::CLOSED;
        }
        if count > 0 {
            self.data_sent += 1;
        } else {
            self.control_sent += 1;
            if mem::take(&mut self.probe_due) {
                flags |= Header::PROBE;
            }
            for (notice, flag) in [(&mut self.end, Header::END), (&mut self.goodbye, 0)] {
                if *notice == Notice::Wanted && !waiting {
                    *notice = Notice::InFrame(self.control_sent);
                    flags |= flag | Header::PROBE;
                }
            }
        }
        self.answer_due = false;
        self.told = Counts {
            data_limit: self.limit_to_tell(waiting),
            ..self.current
        };
        Header {
            flags,
            reserved: 0,
            count,
            data_limit: self.told.data_limit as u32,
            data_seen: self.told.data_seen as u32,
            control_seen: self.told.control_seen as u32,
        }
    }

    /// Takes in a frame's header. A bad one changes nothing.
    pub(crate) fn receive(&mut self, header: &Header) -> Result<(), Violation> {
        let data_seen = advance(self.heard.data_seen, header.data_seen, self.data_sent)?;
        let most = data_seen + u64::from(MAX_CREDITS);
        let heard = Counts {
            data_seen,
            data_limit: advance(self.heard.data_limit, header.data_limit, most)?,
            control_seen: advance(
                self.heard.control_seen,
                header.control_seen,
                self.control_sent,
            )?,
        };
        let is_data = header.count > 0;
        let has = |flag| header.flags & flag != 0;
        let we_ended = matches!(self.end, Notice::InFrame(_));
        if (is_data && self.peer_ended) || (has(Header::READ) && !we_ended) {
            return Err(Violation::Order);
        }
        let had_credit = if is_data {
            self.current.data_seen < self.told.data_limit
        } else {
            self.current.control_seen < self.told.control_seen + u64::from(CONTROL_WINDOW)
        };
        if !had_credit {
            return Err(Violation::Overrun);
        }

        self.heard = heard;
        self.current.data_seen += u64::from(is_data);
        self.current.control_seen += u64::from(!is_data);
        (self.may_send, self.is_wary) = (true, false);
        self.reposting |= !is_data;
        self.answer_due |= has(Header::PROBE);
        self.peer_ended |= has(Header::END);
        self.peer_read |= has(Header::READ);
        if has(Header::CLOSED) {
            self.peer_closed_at.get_or_insert(data_seen);
        }
        Ok(())
    }
}

#[cfg(CONFIG_KUNIT = "y")]
#[path = "pacer_tests.rs"]
mod pacer_tests;

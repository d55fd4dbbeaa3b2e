// SPDX-License-Identifier: GPL-2.0

//! What perftest says over TCP. Numbers are big-endian, or hexadecimal text in the record.

use anyhow::{ensure, Context, Result};
use ferry::{Gid, Peer, Remote};

use crate::pingpong::tcp::hex_fields;
use crate::values::MTUS;

/// Releases from 6.28 on negotiate their options, but not with a peer that is older.
pub const VERSION: [u8; 16] = *b"6.24\0\0\0\0\0\0\0\0\0\0\0\0";
/// perftest 6.24 refuses older ones too.
const OLDEST: f64 = 5.70;
/// The size of a record that has no GID. Only such a one has a NUL there.
pub const SHORT_RECORD: usize = 59;
pub const LONG_RECORD: usize = 108;
/// The server allocates as much as the client's page.
const MAX_PAGE: u32 = 1 << 20;

/// Returns the peer's version, if we can talk to it.
pub fn check_version(bytes: &[u8; 16]) -> Result<&str> {
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    let text = std::str::from_utf8(text).unwrap_or_default();
    let is_decimal = text.contains('.') && text.chars().all(|c| c == '.' || c.is_ascii_digit());
    let version = text.parse::<f64>().ok().filter(|_| is_decimal);
    let version = version.with_context(|| not_a("a version of perftest", bytes))?;
    ensure!(
        version >= OLDEST,
        "the peer is perftest {text}, and only {OLDEST:.2} or newer will do"
    );
    Ok(text)
}

pub fn decode_page(bytes: [u8; 4]) -> Result<u32> {
    let page = Some(u32::from_be_bytes(bytes)).filter(|page| (1..=MAX_PAGE).contains(page));
    page.with_context(|| not_a("a page size", &bytes))
}

/// The digit of an `ibv_mtu`, and a NUL.
pub fn encode_mtu(mtu: u32) -> [u8; 2] {
    let code = MTUS.iter().filter(|&&each| each <= mtu).count();
    [b'0' + code as u8, 0]
}

pub fn decode_mtu(bytes: [u8; 2]) -> Result<u32> {
    let mtu = MTUS.into_iter().find(|&mtu| encode_mtu(mtu) == bytes);
    mtu.with_context(|| not_a("an MTU", &bytes))
}

/// One end's queue pair and memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record {
    pub end: Peer,
    /// False on InfiniBand without `-x`. Each end expects the form that it sends.
    pub has_gid: bool,
    /// The READs that it serves at once. It is 1 in the tests that have none.
    pub reads: u16,
    pub memory: Remote,
}

impl Record {
    pub fn encode(&self) -> String {
        let Self {
            end, reads, memory, ..
        } = self;
        let start = format!(
            "{:04x}:{reads:04x}:{:06x}:{:06x}:{:08x}:{:016x}:",
            end.lid, end.qpn, end.send_psn, memory.rkey, memory.address
        );
        // The last field is the number of a shared receive queue.
        if self.has_gid {
            let gid = end.gid.0.map(|byte| format!("{byte:02x}:")).concat();
            format!("{start}{gid}00000000:\0")
        } else {
            format!("{start}00000000\0")
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let has_gid = bytes.len() != SHORT_RECORD;
        let (gid_bytes, ending) = if has_gid { (16, ":\0") } else { (0, "\0") };
        let widths = [&[4, 4, 6, 6, 8, 16], &[2; 16][..gid_bytes], &[8]].concat();
        let fields = hex_fields(bytes, &widths, ending);
        let fields = fields.with_context(|| not_a("perftest's record of a queue pair", bytes))?;
        let gid = fields[6..][..gid_bytes].iter();
        let gid = gid.fold(0, |gid, byte| (gid << 8) | byte);
        Ok(Self {
            end: Peer {
                gid: Gid(gid.to_be_bytes()),
                lid: fields[0] as u16,
                qpn: fields[2] as u32,
                send_psn: fields[3] as u32,
            },
            has_gid,
            reads: fields[1] as u16,
            memory: Remote {
                rkey: fields[4] as u32,
                address: fields[5] as u64,
            },
        })
    }
}

/// What a client tells its server after WRITEs or READs.
#[derive(Default)]
pub struct Figures {
    pub size: u64,
    pub iters: u64,
    pub per_second: f64,
}

impl Figures {
    /// The size, the iterations, the peak and the mean in MiB/s, and millions a second. A peak
    /// of 0 stands for one that was not measured.
    pub fn encode(&self) -> [[u8; 8]; 5] {
        let mean = self.per_second * self.size as f64 / f64::from(1 << 20);
        let [peak, mean, rate] = [0.0, mean, self.per_second / 1e6].map(f64::to_bits);
        [self.size, self.iters, peak, mean, rate].map(u64::to_be_bytes)
    }

    /// The operations a second, if the client ran what we expect. The bandwidths are of no use,
    /// since `--report_gbits` changes their unit with no sign.
    pub fn rate_from(words: [[u8; 8]; 5], our_size: u32, our_iters: u32) -> Result<f64> {
        let [size, iters, _, _, rate] = words.map(u64::from_be_bytes);
        ensure!(
            (size, iters) == (our_size.into(), our_iters.into()),
            "the client ran {iters} iterations of {size} bytes"
        );
        let per_second = f64::from_bits(rate) * 1e6;
        ensure!(
            rate != 0,
            "the client reports a rate of 0, as perftest does when it cannot time its processor"
        );
        ensure!(
            (1e-6..1e12).contains(&per_second),
            not_a("perftest's figures", words.as_flattened())
        );
        Ok(per_second)
    }
}

fn not_a(what: &str, bytes: &[u8]) -> String {
    format!("expected {what}, but got \"{}\"", bytes.escape_ascii())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From `ib_read_bw` 6.24.
    const LONG: &str = "0000:0080:000015:10aeb6:00000668:000055965361f000:\
                        00:00:00:00:00:00:00:00:00:00:ff:ff:c0:00:02:01:00000000:\0";
    const SHORT: &str = "0003:0080:000015:10aeb6:00000668:000055965361f000:00000000\0";

    #[test]
    fn both_forms_of_the_record_match_the_wire() {
        let long = Record {
            end: Peer {
                gid: "192.0.2.1".parse().unwrap(),
                lid: 0,
                qpn: 0x15,
                send_psn: 0x10aeb6,
            },
            has_gid: true,
            reads: 128,
            memory: Remote {
                address: 0x5596_5361_f000,
                rkey: 0x668,
            },
        };
        let mut short = long;
        (short.has_gid, short.end.gid, short.end.lid) = (false, Gid::default(), 3);
        for (record, text, size) in [(long, LONG, LONG_RECORD), (short, SHORT, SHORT_RECORD)] {
            assert_eq!(text.len(), size);
            assert_eq!(record.encode(), text);
            assert_eq!(Record::decode(text.as_bytes()).unwrap(), record);
        }
    }

    #[test]
    fn a_record_that_is_cut_or_has_a_wrong_byte_is_refused() {
        for good in [LONG, SHORT].map(str::as_bytes) {
            for at in 0..good.len() {
                assert!(Record::decode(&good[..at]).is_err(), "cut at {at}");
                for byte in [b'+', b'g', b':', 0, 0xff] {
                    let mut record = good.to_vec();
                    record[at] = byte;
                    let is_taken = Record::decode(&record).is_ok();
                    assert_eq!(is_taken, record == good, "{byte} at {at}");
                }
            }
        }
    }

    #[test]
    fn a_version_is_a_decimal_that_is_not_too_old() {
        let check = |text: &str| {
            let bytes = format!("{text:\0<16}").into_bytes().try_into().unwrap();
            let version = check_version(&bytes).map(String::from);
            version.unwrap_or_else(|error| error.to_string())
        };
        for good in ["5.70", "6.06", "6.24", "6.30", "10.01"] {
            assert_eq!(check(good), good);
        }
        assert!(check("5.60").contains("perftest 5.60, and only 5.70 or newer"));
        for bad in [
            "",
            ".",
            "inf",
            "6.e9",
            "6.2.4",
            "0000:000011:00ab",
            "\x1b[2J",
        ] {
            assert!(check(bad).starts_with("expected a version"), "{bad}");
        }
    }

    #[test]
    fn mtus_and_pages_are_checked() {
        assert_eq!([256, 4096].map(encode_mtu), [*b"1\0", *b"5\0"]);
        assert_eq!(decode_mtu(*b"3\0").unwrap(), 1024);
        for bad in [b"0\0", b"6\0", b"33", b"\0\0"] {
            assert!(decode_mtu(*bad).is_err());
        }
        assert_eq!(decode_page([0, 1, 0, 0]).unwrap(), 65536);
        assert!(decode_page([0; 4]).is_err() && decode_page([0xff; 4]).is_err());
    }

    #[test]
    fn figures_match_the_wire() {
        // `ib_write_bw` printed these as 1000, 20, 10.24, 9.20 and 0.009652.
        let [peak, mean, rate] = [0x40247a3c4b0743d6, 0x402268d23bdf378d, 0x3f83c45a6f366e2c];
        let mut words = [1000, 20, peak, mean, rate].map(u64::to_be_bytes);
        let per_second = Figures::rate_from(words, 1000, 20).unwrap();
        assert_eq!(per_second.round(), 9652.0);
        assert!(Figures::rate_from(words, 1000, 21).is_err());
        assert!(Figures::rate_from(words, 999, 20).is_err());
        let figures = Figures {
            size: 1000,
            iters: 20,
            per_second,
        };
        let ours = figures.encode();
        assert_eq!(ours[..2], words[..2]);
        for (ours, theirs) in ours[2..].iter().zip([0, mean, rate]) {
            assert!((f64::from_be_bytes(*ours) - f64::from_bits(theirs)).abs() < 1e-9);
        }
        for bad in [0.0, -1.0, 1e300, f64::NAN, f64::INFINITY] {
            words[4] = bad.to_be_bytes();
            assert!(Figures::rate_from(words, 1000, 20).is_err(), "{bad}");
        }
    }
}

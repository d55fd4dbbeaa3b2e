// SPDX-License-Identifier: GPL-2.0

//! Numbers, sizes, times and ranges of bits.

use ferry::capture::Bits;

/// The path MTUs, in the order of their codes in verbs.
pub const MTUS: [u32; 5] = [256, 512, 1024, 2048, 4096];

/// A decimal number, or a hexadecimal one after `0x`, as registers and verbs programs show them.
/// A decimal one may end in `Ki`, `Mi` or `Gi`, but not in `k`, which in a count may mean 1000.
pub fn number<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    scaled(text, &["i", "ib"])
}

/// A [`number`] of bytes or buffers, where `64k` is 65536 too.
pub fn size<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    scaled(text, &["", "i", "ib"])
}

/// A [`size`] other than 0, which the kernel would take as a wish for the default.
pub fn positive(text: &str) -> Result<u32, String> {
    size(text).and_then(not_zero)
}

/// A [`number`] other than 0.
pub fn positive_number(text: &str) -> Result<u32, String> {
    number(text).and_then(not_zero)
}

fn not_zero(value: u32) -> Result<u32, String> {
    match value {
        0 => Err("it must be at least 1".into()),
        value => Ok(value),
    }
}

/// `binary` lists the endings after which k, M and G are powers of 1024.
fn scaled<T: TryFrom<u64>>(text: &str, binary: &[&str]) -> Result<T, String> {
    let text = text.trim().to_ascii_lowercase().replace('_', "");
    let (radix, body) = text.strip_prefix("0x").map_or((10, &*text), |r| (16, r));
    let (digits, unit) = body.split_at(
        body.find(|c: char| !c.is_digit(radix))
            .unwrap_or(body.len()),
    );
    let unit = unit.trim_start();
    let power = (1..)
        .zip(['k', 'm', 'g'])
        .find_map(|(power, prefix)| Some((power, unit.strip_prefix(prefix)?)));
    let is_known = power.map_or(unit.is_empty(), |(_, ending)| {
        radix == 10 && ["", "b", "i", "ib"].contains(&ending)
    });
    if digits.is_empty() || !is_known {
        return Err(match radix == 10 && is_hex(body) {
            true => format!("if it is hexadecimal, write 0x{body}"),
            false => "expected a whole number, such as 17, 0x11 or 64Ki".into(),
        });
    }

    let significant = digits.trim_start_matches('0');
    if radix == 10 && significant.len() > 1 && significant != digits {
        return Err(format!(
            "with leading zeros its base is unclear; write {significant} or 0x{significant}"
        ));
    }
    let too_large = || format!("it does not fit in {} bits", 8 * size_of::<T>());
    let mut value = u128::from(u64::from_str_radix(digits, radix).map_err(|_| too_large())?);
    if let Some((power, ending)) = power {
        let decimal = value * 1000u128.pow(power);
        value *= 1024u128.pow(power);
        if !binary.contains(&ending) {
            return Err(format!("it may mean {decimal} or {value}; write which"));
        }
    }
    let value = u64::try_from(value).map_err(|_| too_large())?;
    T::try_from(value).map_err(|_| too_large())
}

pub(super) fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|c| c.is_ascii_hexdigit())
}

/// Seconds with an optional fraction, or a time that ends in `ms`, `s`, `min` or `h`, as
/// milliseconds. Only 0 gives 0.
pub fn seconds_as_ms(text: &str) -> Result<u32, String> {
    let text = text.trim().to_ascii_lowercase();
    let (amount, unit_ms) = [("ms", 1.0), ("s", 1e3), ("min", 6e4), ("h", 3.6e6)]
        .into_iter()
        .find_map(|(unit, ms)| Some((text.strip_suffix(unit)?, ms)))
        .unwrap_or((&text, 1e3));
    let amount = match amount.starts_with("0x") {
        true => number::<u32>(amount)?.into(),
        false => amount
            .trim_end()
            .parse::<f64>()
            .map_err(|_| "expected a time, such as 2, 0.5, 500ms, 10min or 1h")?,
    };
    let ms = amount * unit_ms;
    if !(0.0..=f64::from(u32::MAX)).contains(&ms) {
        return Err(format!("expected 0 to {} seconds", u32::MAX / 1000));
    }
    Ok((ms.round() as u32).max((ms > 0.0).into()))
}

/// [`seconds_as_ms`] other than 0.
pub fn positive_seconds_as_ms(text: &str) -> Result<u32, String> {
    match seconds_as_ms(text)? {
        0 => Err("it must be more than 0".into()),
        ms => Ok(ms),
    }
}

/// Adjacent bits with both ends included, in either order: `7:0`, `[7:0]`, `7 downto 0` or `0-7`.
pub fn bits(text: &str) -> Result<Bits, String> {
    let text = text.trim().to_ascii_lowercase();
    let range = text
        .trim_start_matches(['[', '('])
        .trim_end_matches([']', ')']);
    if range.contains("..") {
        return Err("with `..` it is unclear whether the last bit counts; write it as 7:0".into());
    }
    let ends = [":", "-", "downto", "to"]
        .into_iter()
        .find_map(|mark| range.split_once(mark));
    let (one, other) = ends.unwrap_or((range, range));
    let ends = number(one).ok().zip(number(other).ok());
    ends.and_then(|(one, other)| Bits::new(one, other))
        .ok_or("expected the highest and the lowest bit, such as 31:8".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_decimal_or_hexadecimal() {
        for text in ["171", "0xab", "0XAB", "0x0000aB", " 171\r\n", "0x00_ab"] {
            assert_eq!(number(text), Ok(0xabu8), "{text}");
        }
        assert_eq!(number("007"), Ok(7u8));
        assert_eq!(number("000"), Ok(0u8));
        assert_eq!(number("0xffffffffffffffff"), Ok(u64::MAX));
        for bad in [
            "", "0x", "-1", "+1", "0x+1", "256", "1.0", "1,0", "1 0", "µ",
        ] {
            assert!(number::<u8>(bad).is_err(), "{bad}");
        }
        assert!(positive("0x0").is_err() && positive_number("0").is_err());
    }

    #[test]
    fn sizes_have_binary_units() {
        for text in ["64k", "64K", "64Ki", "64KiB", "64 kib"] {
            assert_eq!(size(text), Ok(65536u32), "{text}");
        }
        assert_eq!(size("1m"), Ok(1u32 << 20));
        assert_eq!(number("3Gi"), Ok(3u32 << 30));
        for bad in ["k", "4G", "1.5M", "1kk", "0x1g", "1T"] {
            assert!(size::<u32>(bad).is_err(), "{bad}");
        }
        assert!(size::<u64>("18446744073709551615G").is_err());
    }

    #[test]
    fn what_has_two_readings_is_refused_with_both() {
        for (result, words) in [
            (number::<u32>("000011"), "11 or 0x11"),
            (number("10k"), "10000 or 10240"),
            (size("1MB"), "1000000 or 1048576"),
            (number("1A"), "0x1a"),
            (number("1e6"), "0x1e6"),
        ] {
            let message = result.unwrap_err();
            assert!(message.contains(words), "{message}");
        }
    }

    #[test]
    fn bits_are_written_as_in_a_data_sheet() {
        for text in [
            "31:8",
            "[31:8]",
            " 8:31",
            "8-31",
            "31-8",
            "(31 DOWNTO 8)",
            "8 to 31",
        ] {
            assert_eq!(bits(text).ok(), Bits::new(31, 8), "{text}");
        }
        assert_eq!(bits("5").ok(), Bits::new(5, 5));
        for bad in ["", "64:0", "-1", "0-", "0-7-9", "0..8"] {
            assert!(bits(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_short_time_does_not_become_none() {
        for text in ["1.1", "1.1s", "1100ms", "1100 MS", "0x44cms"] {
            assert_eq!(seconds_as_ms(text), Ok(1100), "{text}");
        }
        assert_eq!(seconds_as_ms("0.0001"), Ok(1));
        assert_eq!(seconds_as_ms("0"), Ok(0));
        assert_eq!(seconds_as_ms("0.5 h"), seconds_as_ms("30min"));
        for bad in ["0", "-1", "nan", "inf", "1e9", "1m", "1,5", "s"] {
            assert!(positive_seconds_as_ms(bad).is_err(), "{bad}");
        }
    }
}

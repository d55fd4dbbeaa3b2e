// SPDX-License-Identifier: GPL-2.0

//! Regions, on simulated adapters that have each provider's rules.

tests![];

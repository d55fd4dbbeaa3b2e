// SPDX-License-Identifier: GPL-2.0

//! Queue pairs and requests, on simulated adapters that have each provider's rules.

tests![];

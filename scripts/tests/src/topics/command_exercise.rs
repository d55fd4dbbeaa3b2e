// SPDX-License-Identifier: GPL-2.0

//! `ferry doctor --exercise`.

tests![];

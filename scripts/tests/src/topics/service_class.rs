// SPDX-License-Identifier: GPL-2.0

//! Traffic class and service level of connections by address.

tests![];

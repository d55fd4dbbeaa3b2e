# SPDX-License-Identifier: GPL-2.0
"""The module takes the same records as the command, whose cases these are."""

import json
import unittest
from pathlib import Path

from ferry import Peer, _values

CASES = json.loads(
    (Path(__file__).parents[2] / "cli/ferry-cli/src/qp/test_records.json").read_bytes()
)


def outcome(record):
    peer = Peer.parse(record)
    chosen = peer.agree(4096, None, None, None)
    return [str(_values.ip_of(peer.gid)), peer.lid, peer.qpn, peer.send_psn, *chosen]


class Records(unittest.TestCase):
    def test_each_form_gives_its_values(self):
        for text, expected in CASES["taken"]:
            with self.subTest(text):
                self.assertEqual(outcome(text), expected)
                self.assertEqual(outcome(text.encode()), expected)

    def test_a_refusal_names_the_field(self):
        for text, words in CASES["refused"]:
            with self.subTest(text):
                with self.assertRaises(ValueError) as raised:
                    outcome(text)
                self.assertIn(words, str(raised.exception))

    def test_a_mapping_is_a_record(self):
        record = {"IP": "192.0.2.7", "qpn": "0x11", "send_psn": 0, "mtu": "1k"}
        self.assertEqual(outcome(record), ["192.0.2.7", 0, 17, 0, 1024, None, None])

    def test_utf_16_is_named(self):
        with self.assertRaisesRegex(ValueError, "not UTF-8"):
            Peer.parse('{"qpn": 1}'.encode("utf-16"))

    def test_our_choice_must_not_contradict_the_peers(self):
        peer = Peer.parse({"lid": 3, "qpn": 1, "send_psn": 0, "expected_psn": 0})
        self.assertEqual(peer.agree(4096, 512, 0, None), (512, 0, None))
        with self.assertRaisesRegex(ValueError, "local_send_psn is 1, but .* expected_psn is 0"):
            peer.agree(4096, None, 1, None)

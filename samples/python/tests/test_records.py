# SPDX-License-Identifier: GPL-2.0
"""The module takes the same records as the command, whose cases these are."""

import json
import socket
import unittest
from ipaddress import IPv6Address
from pathlib import Path
from unittest import mock

from ferry import Peer, _by_address, _values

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
                self.assertEqual(outcome(text.replace("\n", "\r")), expected)
                self.assertEqual(outcome(b"# caf\xe9\n" + text.encode()), expected)
                for encoding in ("utf-8", "utf-16-le", "utf-16-be"):
                    self.assertEqual(outcome(f"\ufeff{text}".encode(encoding)), expected)

    def test_a_record_may_say_more_than_a_connection_needs(self):
        for text, expected in CASES["described"]:
            with self.subTest(text):
                peer = Peer.parse(text)
                region = [peer.rkey, peer.base, peer.length, peer.access]
                self.assertEqual([peer.transport, peer.pkey, peer.usual_mtu, region], expected)

    def test_a_refusal_names_the_field(self):
        for text, words in CASES["refused"]:
            with self.subTest(text):
                with self.assertRaises(ValueError) as raised:
                    outcome(text)
                self.assertIn(words, str(raised.exception))

    def test_a_mapping_is_a_record(self):
        record = {"IP": "192.0.2.7", "qpn": "0x11", "send_psn": 0, "mtu": "1k"}
        self.assertEqual(outcome(record), ["192.0.2.7", 0, 17, 0, 1024, None, None])

    def test_a_name_gives_its_one_address(self):
        def resolved(*addresses):
            found = [(0, 0, 0, "", (address, 0)) for address in addresses]
            with mock.patch("socket.getaddrinfo", return_value=found):
                return outcome("ip=board7 qpn=1 send_psn=0")[0]

        self.assertEqual(resolved("127.0.1.1", "192.0.2.7", "192.0.2.7"), "192.0.2.7")
        with self.assertRaisesRegex(ValueError, "192.0.2.7 and 2001:db8::7; write which"):
            resolved("192.0.2.7", "2001:db8::7")

    @mock.patch("socket.getaddrinfo", side_effect=AssertionError("it is no name"))
    def test_a_host_to_connect_to_follows_the_same_rules(self, _):
        for text, ip, zone in [
            (" 192.0.2.1/24", "::ffff:192.0.2.1", 0),
            ("0.0.0.0", "::ffff:0.0.0.0", 0),
            ("::", "::", 0),
            ("FE80::7%lo/64", "fe80::7", socket.if_nametoindex("lo")),
            ("[fe80::7%9]", "fe80::7", 9),
        ]:
            (raw,) = _by_address.resolve((text, 7))
            self.assertEqual((bytes(raw.ip), raw.scope_id), (IPv6Address(ip).packed, zone))
        for text in ("192.0.2.010", "192.0.2", "0xc0000207", "192.0.2.0/24", "fe80::7%no-such"):
            self.assertRaisesRegex(ValueError, "^host: ", _by_address.resolve, (text, 7))

    def test_the_partition_and_the_transport_must_be_ours(self):
        peer = Peer.parse("lid=3 qpn=1 send_psn=0 pkey=0x8012 transport=uc")
        self.assertEqual([peer.agree_pkey(None), peer.agree_pkey(0x12)], [0x8012, 0x12])
        with self.assertRaisesRegex(ValueError, "pkey is 0x8013, but .* 0x8012"):
            peer.agree_pkey(0x8013)
        peer.check_transport(unreliable=True)
        with self.assertRaisesRegex(ValueError, "transport is UC, but ours is RC"):
            peer.check_transport(unreliable=False)

    def test_our_choice_must_not_contradict_the_peers(self):
        peer = Peer.parse({"lid": 3, "qpn": 1, "send_psn": 0, "expected_psn": 0})
        self.assertEqual(peer.agree(4096, 512, 0, None), (512, 0, None))
        with self.assertRaisesRegex(ValueError, "local_send_psn is 1, but .* expected_psn is 0"):
            peer.agree(4096, None, 1, None)

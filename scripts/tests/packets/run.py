# SPDX-License-Identifier: GPL-2.0
"""Plays each case on the spare link, and asks the doctor about the wire and about a file of it."""

import json
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from cases import CASES, MTU, REGION
from device import ADDRESSES, DEVICE_PSN, DEVICE_QPN, HOST_PSN, Device
from scapy.layers.l2 import Ether
from scapy.utils import PcapNgWriter, PcapWriter

import ferry

DOCTOR = ["ferry", "doctor", "--json", "--packets"]
CAPTURE, HOST, PEER = (Path("/tmp", name) for name in ("frames", "host.json", "device.json"))


def play(case):
    """Returns the live doctor's report and exit status, and the frames."""
    host_ip, device_ip = ADDRESSES[case.version]
    peer = {"ip": device_ip, "qpn": DEVICE_QPN, "send_psn": DEVICE_PSN, "mtu": MTU}
    peer["expected_psn"] = HOST_PSN
    config = ferry.Config(max_message=4096, recv_depth=8)
    with ferry.fixed(host_ip, config, unreliable=case.unreliable) as host:
        region = host.register(REGION, base=0x10000, write=True)
        record = json.loads(host.endpoint().to_json())
        record.update(rkey=region.rkey, base=region.base, length=REGION, access="write")
        HOST.write_text(json.dumps(record))
        PEER.write_text(json.dumps(peer))
        host.connect(peer, **({} if case.unreliable else {"ack_timeout": 0, **case.attributes}))

        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with (
            closing(Device(host, region, case.version)) as device,
            subprocess.Popen([*DOCTOR, "near", "--seconds", "0"], **pipes) as doctor,
        ):
            try:
                assert "watching near" in doctor.stderr.readline()
                case.act(device)
            finally:
                doctor.send_signal(signal.SIGINT)
            report = doctor.communicate()[0]
        # Closing alone would go on sending into the next case.
        host.reset()
    return (report, doctor.returncode), device.frames


def from_file(frames, writer):
    with writer(str(CAPTURE)) as file:
        for time, data in frames:
            frame = Ether(data)
            frame.time = time
            file.write(frame)
    ended = subprocess.run([*DOCTOR, CAPTURE, "--record", HOST, PEER], capture_output=True)
    return ended.stdout, ended.returncode


def is_as_wanted(case, report, status):
    findings = json.loads(report)["findings"]
    problems = [found for found in findings if found["level"] == "fail"]
    named = [(found.get("field"), found.get("count")) for found in problems]
    texts = [f"{found['message']} {found['cure']}" for found in problems or findings]
    wanted = ([(case.field, case.count)], 1) if case.field else ([], 0)
    return (named, status) == wanted and any(case.words in text for text in texts)


def main():
    wrong = 0
    for number, case in enumerate(CASES):
        print("case", number, case.field, case.words, flush=True)
        live, frames = play(case)
        filed = from_file(frames, (PcapWriter, PcapNgWriter)[number % 2])
        for source, (report, status) in {"live": live, "from a file": filed}.items():
            if not is_as_wanted(case, report, status):
                print(f"WRONG {source}: status {status}, {json.loads(report)}")
                wrong += 1
    print(f"{len(CASES)} cases, {wrong} wrong")
    sys.exit(wrong > 0)


main()

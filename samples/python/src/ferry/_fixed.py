# SPDX-License-Identifier: GPL-2.0
"""Fixed connections: no connection manager, and no byte added to the wire."""

from collections.abc import Mapping
from ipaddress import IPv6Address

from . import _abi, _values
from ._connection import Config, Connection, raw_config
from ._endpoint import Endpoint, Peer
from ._file import sized
from ._values import number

# The attributes of `struct ferry_connect`: their widths, and the flags that say they are given.
_ATTRIBUTES = {
    "pkey": (16, _abi.FERRY_SET_PKEY),
    "ack_timeout": (8, _abi.FERRY_SET_ACK_TIMEOUT),
    "retry_count": (8, _abi.FERRY_SET_RETRY_COUNT),
    "rnr_retry": (8, _abi.FERRY_SET_RNR_RETRY),
    "rnr_timer": (8, _abi.FERRY_SET_RNR_TIMER),
    "reads_out": (8, _abi.FERRY_SET_READS_OUT),
    "reads_in": (8, _abi.FERRY_SET_READS_IN),
    "hop_limit": (8, _abi.FERRY_SET_HOP_LIMIT),
    "service_level": (8, 0),
    "traffic_class": (8, 0),
}


class FixedConnection(Connection):
    """From `fixed`. Give `endpoint()` to the peer by any means, and the peer's to `connect`."""

    _unreliable = False

    def endpoint(self) -> Endpoint:
        """Our end. Its PSN is new after each reset."""
        raw = self._raw_endpoint()
        source = raw.source
        gid = IPv6Address(bytes(source.gid))
        return Endpoint(
            gid=gid,
            ip=_values.ip_of(gid) if source.ifindex else None,
            mac=bytes(source.mac).hex(":") if source.ifindex else None,
            vlan=None if source.vlan == _abi.FERRY_NO_VLAN else source.vlan,
            lid=raw.lid,
            qpn=raw.qpn,
            send_psn=raw.send_psn,
            mtu=None if self._status().state == _abi.FERRY_STATE_IDLE else raw.mtu,
            max_mtu=raw.mtu,
            transport="uc" if self._unreliable else None,
        )

    def connect(
        self,
        peer: Peer | Endpoint | Mapping[str, object] | str | bytes,
        *,
        mtu: int | str | None = None,
        local_send_psn: int | str | None = None,
        next_hop_mac: str | None = None,
        **attributes: int | str,
    ) -> None:
        """Connects to a `Peer`, or to anything that `Peer.parse` takes.

        `attributes` are those of `struct ferry_connect`, from `pkey` to `traffic_class`.
        """
        peer = peer if isinstance(peer, Peer) else Peer.parse(peer)
        peer.check_transport(self._unreliable)
        pkey = peer.agree_pkey(number("pkey", attributes["pkey"]) if "pkey" in attributes else None)
        if pkey is not None:
            attributes["pkey"] = pkey
        request = sized(
            _abi.ferry_connect,
            peer_gid=tuple(_values.gid("gid", peer.gid).packed),
            peer_lid=number("lid", peer.lid, 16),
            peer_qpn=number("qpn", peer.qpn),
            recv_psn=number("send_psn", peer.send_psn),
        )
        mtu, local_send_psn, next_hop_mac = peer.agree(
            self.endpoint().max_mtu,
            None if mtu is None else number("mtu", mtu, is_size=True),
            None if local_send_psn is None else number("local_send_psn", local_send_psn),
            None if next_hop_mac is None else _values.mac("next_hop_mac", next_hop_mac),
        )
        if mtu is not None:
            request.flags |= _abi.FERRY_SET_PATH_MTU
            request.path_mtu = number("mtu", mtu)
        if local_send_psn is not None:
            request.flags |= _abi.FERRY_SET_SEND_PSN
            request.send_psn = number("expected_psn", local_send_psn)
        if next_hop_mac is not None:
            request.flags |= _abi.FERRY_SET_PEER_MAC
            request.peer_mac = tuple(bytes.fromhex(next_hop_mac.replace(":", "")))
        for name, value in attributes.items():
            if name not in _ATTRIBUTES:
                raise TypeError(f"{name!r} is no attribute; expected {', '.join(_ATTRIBUTES)}")
            bits, flag = _ATTRIBUTES[name]
            request.flags |= flag
            setattr(request, name, number(name, value, bits))
        self._discard_failures()
        self._ioctl("connect", _abi.FERRY_CMD_CONNECT, request)

    def reset(self) -> None:
        """Makes it ready for `connect` again, with the same QPN, regions and unread messages."""
        self._ioctl("reset", _abi.FERRY_CMD_RESET, sized(_abi.ferry_reset))

    def _raw_endpoint(self) -> _abi.ferry_endpoint:
        raw = sized(_abi.ferry_endpoint)
        self._ioctl("get the endpoint", _abi.FERRY_CMD_GET_ENDPOINT, raw)
        return raw


def fixed(
    local: _values.IpAddress | str | None = None,
    config: Config | None = None,
    *,
    gid_index: int | None = None,
    device: str = "",
    port: int = 0,
    unreliable: bool = False,
    receive_only: bool = False,
) -> FixedConnection:
    """Makes an RC queue pair, or an `unreliable` UC one.

    It sends from the IP address `local`, or from `gid_index`, or else from the port's own GID.
    `device` and `port` narrow the choice; without them, the first that fits is used. A zone
    in `local` does not choose, but is checked.
    """
    name = device.encode()
    if len(name) >= _abi.FERRY_NAME_SIZE:
        raise ValueError(f"device: a name has at most {_abi.FERRY_NAME_SIZE - 1} bytes")
    if local is not None and gid_index is not None:
        raise ValueError("give local or gid_index, not both")
    request = sized(
        _abi.ferry_create,
        flags=unreliable * _abi.FERRY_UNRELIABLE | receive_only * _abi.FERRY_RECEIVE_ONLY,
        config=raw_config(config),
        device=tuple(name),
        port=number("port", port),
        source=_abi.FERRY_SOURCE_LINK_LOCAL,
    )
    if local is not None:
        request.source = _abi.FERRY_SOURCE_IP
        request.ip = tuple(_values.gid("local", local).packed)
    elif gid_index is not None:
        request.source = _abi.FERRY_SOURCE_INDEX
        request.gid_index = number("gid_index", gid_index)
    zone = _values.zone("local", local)
    connection = FixedConnection()
    connection._unreliable = unreliable
    with connection._closing_on_error():
        connection._ioctl("make a queue pair", _abi.FERRY_CMD_CREATE, request)
        if zone and zone != connection._raw_endpoint().source.ifindex:
            raise ValueError(
                f"local: the first match for {local!r} is on another interface; "
                "choose with device=, or with device= and gid_index= in place of local"
            )
    return connection

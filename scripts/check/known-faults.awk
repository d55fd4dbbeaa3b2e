# SPDX-License-Identifier: GPL-2.0
# Copies a kernel log, with "known kernel fault" in place of the headlines of three faults' reports.
# providers.rst describes them. Each other line stays, so whatever else is in such a report counts.

function flush(culprit,    i) {
	for (i = 1; i <= held; i++) {
		if (culprit && (i == 1 || i == headline))
			print i == 1 ? "" : "known kernel fault: the one in " culprit "()"
		else
			print lines[i]
	}
	held = headline = 0
	kind = stack = used = freed = ""
}

# Whether the report is that warning, or a use of memory that was freed by that path.
function is_either(warning, freer) {
	if (kind == "warning")
		return lines[headline] ~ ("WARNING: .*" warning "\\+")
	return lines[headline] ~ /BUG: KASAN: slab-use-after-free in / && freed ~ (" " freer " ")
}

function known_culprit() {
	if (used ~ /ferry/)
		return ""
	if (used ~ / ib_mad_post_receive_mads ib_mad_recv_done / &&
	    is_either("rxe_verbs[.]c:[0-9]+ at rxe_post_recv",
		      "ib_destroy_qp_user (ib_mad_port_close|ib_mad_remove_device)"))
		return "ib_mad_port_close"
	# A warning's trace starts at the caller. GCC makes jumps of the calls in the culprit and in
	# rxe_rcv(), which leaves only the two callers of that.
	if ((used ~ /(^| rxe_sched_task)( rxe_resp_queue_pkt)? rxe_rcv / ||
	     used ~ /^ (rxe_xmit_packet|rxe_udp_encap_recv) /) &&
	    is_either("rxe_task[.]c:[0-9]+ at rxe_sched_task", "ib_destroy_qp_user"))
		return "rxe_resp_queue_pkt"
	if (kind == "warning" && used ~ /^ rxe_sender / &&
	    is_either("rxe_comp[.]c:[0-9]+ at rxe_completer"))
		return "check_ack"
	return ""
}

{
	text = $0
	sub(/^\[[^]]*\] */, "", text)
	sub(/\r$/, "", text)
	split(text, words, /[+. ]/)
}

# A report that another interrupts is not recognised.
text ~ /^-+\[ cut here \]-+$/ { flush(""); kind = "warning" }
text ~ /^=+$/ && kind != "kasan" { flush(""); kind = "kasan" }
!kind { print; next }

{ lines[++held] = $0 }
!headline && text ~ /^(WARNING|BUG): / { headline = held }
text == "Call Trace:" { stack = "used" }
text ~ /^Freed by task / { stack = "freed" }
text == "" || text == "</TASK>" { stack = "" }
text ~ /^[^ ?]+\+0x/ && stack == "used" { used = used " " words[1] (text ~ /\[ferry/ ? " ferry" : "") }
text ~ /^[^ ?]+\+0x/ && stack == "freed" { freed = freed " " words[1] }

kind == "warning" && text ~ /^---\[ end trace / || kind == "kasan" && held > 1 && text ~ /^=+$/ {
	flush(known_culprit())
}

END { flush("") }

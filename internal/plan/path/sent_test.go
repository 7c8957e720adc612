package path

import "testing"

func TestSentSaysWhatACaseSends(t *testing.T) {
	for keys, want := range map[string]string{
		"": "64-byte UDP over IPv4, one way, 2,000 flows, unreplied",
		"traffic = { ip = 6, protocol = 'tcp', state = 'established', direction = 'both', flows = 1 }": "94-byte TCP over IPv6, both ways, 1 flow, established",
		"traffic = { size = 'imix', state = 'new', rate = '50kpps', dscp = 46 }":                       "IMIX UDP over IPv4, one way, up to 20,000 flows, new, DSCP 46, at 50kpps",
		"traffic = { flows = 9, streams.scan = { expect = 'drop', dst_port = 23, rate = '1kpps' } }": "64-byte UDP over IPv4, one way, 9 flows, unreplied; " +
			"scan: 64-byte UDP over IPv4, one way, 9 flows, unreplied, at 1kpps, to be dropped",
		"measure.kind = 'iperf3'":  "iperf3's TCP over IPv4, one way, 1 connection",
		"measure.kind = 'syscall'": "",
	} {
		if got := plans(t, keys, "")[0].Sent(); got != want {
			t.Errorf("%s\n got %q\nwant %q", keys, got, want)
		}
	}
}

package guard

import (
	"testing"

	"twice/internal/testenv/fuzz"
)

const freeBSDRoutes = `Destination   Gateway     Flags Nhop#  Mtu  Netif Expire
default       192.0.2.1   UGS       3 1500  vlan5
198.18.0.0/24 link#3      U         4 1500  ix2
lagg0: flags=8843<UP,BROADCAST> metric 0 mtu 1500
	laggport: ix0 flags=1c<ACTIVE>
vlan5: flags=8843<UP,BROADCAST> metric 0 mtu 1500
	vlan: 5 vlanproto: 802.1q vlanpcp: 0 parent interface: lagg0
`

func TestADefaultRouteAboveAFreeBSDPort(t *testing.T) {
	for port, want := range map[string]bool{"vlan5": true, "ix0": true, "ix2": false} {
		if refused := Parse(freeBSDRoutes).Port(port, true) != nil; refused != want {
			t.Errorf("%s: want %v", port, want)
		}
	}
}

func FuzzRoutes(f *testing.F) {
	fuzz.Add(f, freeBSDRoutes)
	fuzz.Add(f, "3: ix0@ix0: <UP> master ix0\n")
	f.Fuzz(func(t *testing.T, text string) {
		if Parse(text+"\ndefault dev ix0\n").Port("ix0", true) == nil {
			t.Error("the text hid a default route")
		}
	})
}

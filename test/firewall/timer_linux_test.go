package firewall

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"twice/internal/lab/star"
	"twice/internal/packet/probe"
	"twice/internal/plan/device"
	"twice/internal/plan/rulefile"
	"twice/internal/testenv/desk"
)

var toWeb = probe.Packet{
	In: 0, Out: 1, MAC: [6]byte{2, 0, 0, 0, 0, 9}, TTL: 64, Length: 60,
	Src: netip.MustParseAddr("192.168.1.10"), Dst: netip.MustParseAddr("198.51.100.7"),
	Protocol: probe.TCP, SrcPort: 40000, DstPort: 443, Flags: probe.SYN,
}

func starWith(t *testing.T, d *desk.Desk, rules ...string) *star.Lab {
	d.Write("r.nft", "table ip t {\nchain c {\ntype filter hook forward priority 0\n"+strings.Join(rules, "\n")+"\n}\n}\n")
	file := must(rulefile.Read(d.Path("r.nft"), filepath.Base))
	lab := must(star.Open(t.Context(), file, 4, []probe.Port{{Name: "lan"}, {Name: "wan"}}))
	t.Cleanup(func() { lab.Close() })
	return lab
}

func TestTimedPacketsAreInTheirStateWhateverWasTimedBefore(t *testing.T) {
	t.Parallel()
	const calls, framesACall = 100, 9 // more than the lab's socket holds
	d := newDesk(t)
	lab := starWith(t, d, "ct state invalid counter", "ip id 0 ct state new counter", "ip id 0 ct state established counter", "accept")
	for _, stage := range []probe.Stage{probe.Opening, probe.Established, probe.Opening, probe.Established} {
		timer := must(lab.Timer(toWeb, stage))
		for range calls {
			must(timer(0))
		}
	}
	list := device.Change{Kind: device.Command, Argv: []string{"sh", "-c", `nft list ruleset >"$0"`, d.Path("counted")}}
	if err := lab.Apply(t.Context(), list); err != nil {
		t.Fatal(err)
	}
	each := fmt.Sprintf(" counter packets %d ", 2*calls*framesACall)
	desk.Contains(t, d.Read("counted"), "invalid counter packets 0 ", "new"+each, "established"+each)
}

func TestAConnectionThatWasRefusedIsNotTimedAsEstablished(t *testing.T) {
	t.Parallel()
	if _, err := starWith(t, newDesk(t), "drop").Timer(toWeb, probe.Established); err == nil {
		t.Error("there is a timer")
	}
}

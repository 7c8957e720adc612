package frame

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"twice/internal/packet/ether"
)

func TestAGridHasExactlyTheFlowsOrNamesANumberThatFits(t *testing.T) {
	s := Stream{Sizes: ether.Sizes{64}, Src: netip.MustParsePrefix("198.18.0.0/28"), Dst: netip.MustParsePrefix("198.19.0.0/29"),
		SrcPort: [2]uint16{100, 119}, DstPort: [2]uint16{7, 11}}
	for _, together := range []bool{false, true} {
		for flows := 1; flows <= 8400; flows += 7 {
			s.Flows = flows
			g, err := s.Grid(Counting{Together: together})
			if err != nil {
				_, advice, _ := strings.Cut(err.Error(), "ask for ")
				fmt.Sscan(strings.Replace(advice, ",", " ", 1), &s.Flows)
				if g, err = s.Grid(Counting{Together: together}); err != nil {
					t.Fatalf("the advice for %d flows fails: %v", flows, err)
				}
			}
			seen := map[[4]uint32]bool{}
			for n := range uint32(s.Flows) {
				seen[[4]uint32{n % g.Src.Count, n % g.Dst.Count, n % g.SrcPort.Count, n % g.DstPort.Count}] = true
			}
			inside := s.Src.Contains(Address(s.Src, g.Src.Last())) && s.Dst.Contains(Address(s.Dst, g.Dst.Last())) && g.SrcPort.Last() <= 119 && g.DstPort.Last() <= 11
			if !inside || int(g.Src.Count*g.Dst.Count*g.SrcPort.Count*g.DstPort.Count) != s.Flows || together && len(seen) != s.Flows {
				t.Fatalf("%d flows gave %+v", s.Flows, g)
			}
		}
	}
}

package cure

import (
	"testing"

	"twice/internal/plan/listing"
)

func TestWhichRulesAcceptByState(t *testing.T) {
	for match, want := range map[string]bool{
		"-m conntrack --ctstate ESTABLISHED": true,
		"-s 10.0.0.0/8":                      false,
		"-m pkttype --pkt-type unicast":      false, // which every probe is
	} {
		rules := listing.IPTables("*filter\n:FORWARD DROP [0:0]\n-A FORWARD "+match+" -j ACCEPT\nCOMMIT\n", 4)
		if got := acceptsByState(rules.Chains[0].Rules[0]); got != want {
			t.Errorf("%s: got %t", match, got)
		}
	}
}

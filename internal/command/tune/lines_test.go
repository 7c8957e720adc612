package tune

import (
	"reflect"
	"testing"

	"twice/internal/experiment"
)

func tuned(t experiment.Tuning) *experiment.Case {
	return &experiment.Case{Tuning: map[string]experiment.Tuning{"dut": t}}
}

func TestLinesHoldOnlyWhatChanged(t *testing.T) {
	today := tuned(experiment.Tuning{
		Sysctl: map[string]string{"a.same": "1", "a.b": "1"}, Boot: map[string]string{"nosmt": "false", "x.y": "1"},
		NIC: experiment.NIC{Ring: 512, Pause: new(true), LRO: new(true)},
	})
	winner := tuned(experiment.Tuning{
		Sysctl: map[string]string{"a.same": "1", "a.b": "0"}, Boot: map[string]string{"nosmt": "true", "x.y": "0"},
		NIC: experiment.NIC{Ring: 512, Pause: new(false), LRO: new(false)},
	})
	winner.Vars = map[string]string{"mode": "a b"}
	sysctl, vars := Lines{"dut", "/etc/sysctl.conf", []string{"a.b=0"}}, Lines{"", "shell variables of your steps", []string{"mode='a b'"}}
	for system, want := range map[string][]Lines{
		"linux": {sysctl, {"dut", "kernel command line", []string{"nosmt", "x.y=0"}},
			{"dut", "shell", []string{"ethtool -K ix0 lro off", "ethtool -A ix0 autoneg off rx off tx off"}}, vars},
		"freebsd": {sysctl, {"dut", "/boot/loader.conf", []string{`nosmt="true"`, `x.y="0"`}},
			{"dut", "shell", []string{"ifconfig ix0 -lro", "sysctl dev.ix.0.fc=0"}}, vars},
	} {
		if got := linesFor(today, winner, func(string) Target { return Target{system, []string{"ix0"}} }); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %q", system, got)
		}
	}
}

func TestWhatTurnsMitigationsOff(t *testing.T) {
	for _, c := range []struct {
		name, today, value string
		want               bool
	}{
		{"mitigations", "auto", "off", true},
		{"mitigations", "auto", "auto,no_user_kernel", true},
		{"mitigations", "auto", "auto,nosmt", false},
		{"mitigations", "off", "off", false},
		{"nopti", "false", "true", true},
		{"vm.pmap.pti", "1", "0", true},
		{"hw.ibrs_disable", "0", "1", true},
		{"hw.ibrs_disable", "1", "0", false},
		{"hw.mds_disable", "3", "0", true},
		{"nosmt", "false", "true", false},
	} {
		boot := func(value string) *experiment.Case {
			return tuned(experiment.Tuning{Boot: map[string]string{c.name: value}})
		}
		if got := lessSafe(boot(c.today), boot(c.value)); got != c.want {
			t.Errorf("%s from %s to %s: got %v", c.name, c.today, c.value, got)
		}
	}
}

func TestMellanoxPausesEachDirectionApart(t *testing.T) {
	const want = "sysctl dev.mce.1.rx_pauseframe_control=0 dev.mce.1.tx_pauseframe_control=0"
	if got := bsdNIC("mce1", "pause", "off"); got != want {
		t.Errorf("got %q", got)
	}
}

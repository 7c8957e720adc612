//go:build linux

package guest

import (
	"fmt"
	"testing"
)

// Twice runs inside the guest, whose settings a test may change.
func TestTheLocalLabSetsHostWideSettingsAndPutsThemBack(t *testing.T) {
	d := newRig(t)
	d.ends(d.run(fmt.Sprintf(`
dut.files = %q
measure.kind = "command"
measure.command.run = '''
cd /tmp; exec 3>$TWICE_FILES/seen
now() { echo $1 $(cat /proc/sys/vm/swappiness /proc/sys/net/core/netdev_max_backlog) >&3; }
experiment() {
	echo "measure = { rounds = 1, duration = '20ms' }
	dut.sysctl = { 'vm.swappiness' = 7, 'net.core.netdev_max_backlog' = 4321 }
	steps.dut.run = 'touch /tmp/running; while [ ! -e /tmp/go ]; do sleep 0.1; done'" >e.toml
	rm -f running go
	$TWICE_INPUT run e.toml --host-wide >&2 &
	until [ -e running ]; do kill -0 $! || exit 1; sleep 0.1; done
}
now before
experiment; now during; touch go; wait $! || exit 1; now after
experiment; now during; kill -9 $!
for i in $(seq 200); do [ $(cat /proc/sys/vm/swappiness) = 7 ] || break; sleep 0.1; done; sleep 1; now killed
$TWICE_INPUT run e.toml 2>&1 | grep -o -e --host-wide >&3
echo 1'''
`, d.Binary())), 0)
	const want = "before 60 1000\nduring 7 4321\nafter 60 1000\nduring 7 4321\nkilled 60 1000\n--host-wide\n"
	if got := d.ReadOne("out/trials/*/*/files/dut/seen"); got != want {
		t.Errorf("got\n%s", got)
	}
}

package tune

import (
	"slices"
	"testing"

	"twice/internal/command/doctor"
	"twice/internal/packet/queues"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
	"twice/internal/testenv/sshlab"
)

func TestDoctorChecksALabAndItsFixWorks(t *testing.T) {
	testenv.Tool(t, "ethtool")
	lab := sshlab.Router(t, "")
	lab.On("dut", "echo 1 > /proc/sys/net/ipv4/conf/d0/send_redirects")
	redirects := func(r doctor.Report) int {
		return slices.IndexFunc(r.Findings, func(f doctor.Finding) bool { return f.Code == "redirects" })
	}
	examine := func(args ...string) doctor.Report {
		return desk.Output[doctor.Report](lab.Start(append([]string{"doctor", "--json"}, args...)...))
	}
	live := examine("--lab", "lab.toml", "--record", "seen", "--experiment", "advice.toml")
	i := redirects(live)
	if len(live.Hosts) != 3 || i < 0 || live.Findings[i].Host != "dut" {
		t.Fatalf("got\n%s", live.Text())
	}
	if left := lab.On("dut", "find /var/tmp -type f"); left != "" {
		t.Errorf("doctor left files on the host:\n%s", left)
	}
	if recorded := examine("--root", "seen"); len(recorded.Findings) != len(live.Findings) {
		t.Errorf("live:\n%s\nrecorded:\n%s", live.Text(), recorded.Text())
	}
	dry := lab.Start("run", "advice.toml", "--lab", "lab.toml", "--dry-run").Exits(0)
	desk.Contains(t, dry.Stdout(), "redirects=0")
	advice := lab.Read("advice.toml")
	lab.Start("doctor", "--experiment", "advice.toml").Exits(2)
	if lab.Read("advice.toml") != advice {
		t.Error("doctor wrote over a file")
	}

	lab.On("dut", live.Findings[i].Fix)
	if again := examine("--lab", "lab.toml"); redirects(again) >= 0 {
		t.Errorf("after the fix:\n%s", again.Text())
	}
}

func TestQueuesShowsThatOneQueueTakesAllTheLoad(t *testing.T) {
	testenv.Root(t)
	testenv.Tool(t, "ethtool")
	// A veth receives on the queue that its peer sent on, and the generator has one.
	const script = `PATH=$PATH:/sbin:/usr/sbin
		ip link add g0 numtxqueues 4 numrxqueues 4 type veth peer name d0 numtxqueues 4 numrxqueues 4
		ip link set g0 up; ip link set d0 up
		ethtool -K g0 tso off >&2; ethtool -K d0 gro on >&2
		"$0" gen --port g0 --dst-mac 02:00:00:00:00:02 --src 198.18.0.2 --dst 198.19.0.2 --flows 1 --rate 50kpps --duration 30s >&2 &
		until [ "$(awk '$1 == "d0:" { print $3 }' /proc/net/dev)" -gt 100 ]; do kill -0 $!; sleep 0.05; done
		"$0" queues d0 --json
		kill -INT $!; wait`
	d := desk.New(t)
	j := d.Launch(d.Command(testenv.Tool(t, "unshare"), "-n", "sh", "-ec", script, d.Binary()))
	got := desk.Output[struct{ Intervals []queues.Rates }](j)
	r := got.Intervals[0]
	if len(r.Queues) != 4 || !r.Uneven || len(r.CPUs) == 0 || r.PPS > 60e3 ||
		!slices.ContainsFunc(r.Queues, func(q queues.QueueRate) bool { return q.Percent > 99 && q.PPS > 0.9*r.PPS }) {
		t.Errorf("got\n%s", r.Table())
	}
	t.Log("\n" + r.Table())
}

package remote

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"twice/internal/testenv/sshlab"
)

func TestStepThatPrintsAGigabyteCostsLittleMemory(t *testing.T) {
	t.Parallel()
	l := sshlab.Router(t, "")
	j := run(l, `steps.dut.collect = ['head -c 1073741824 /dev/zero', 'grep VmHWM /proc/$PPID/status >$LAB/agent']`+
		strings.Replace(brief, "rounds = 2", "rounds = 1", 1))
	measured(t, j, 1)
	var stored int64
	filepath.Walk(l.Dir+"/out", func(path string, info os.FileInfo, err error) error {
		if err == nil && info.Name() == "dut.log" {
			stored += info.Size()
		}
		return err
	})
	agent, err := strconv.Atoi(strings.Trim(l.Read("agent"), "VmHWM: \tkB\n"))
	controller := int(j.Cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
	t.Logf("stored %d bytes; at their peaks the controller took %d KiB and the agent %d KiB", stored, controller, agent)
	if err != nil || stored < 1<<30 || max(agent, controller) > 100_000_000>>10 {
		t.Fail()
	}
}

// BenchmarkRunStepSpread reports how far apart the run steps of three hosts
// start, last less first, by the wall clock that all three share here. The
// hosts' monotonic clocks are not known to be the same, and so are measured.
// The figure includes starting date, three times over on this machine's cores.
func BenchmarkRunStepSpread(b *testing.B) {
	const rounds = 25
	var spreads []float64
	for b.Loop() {
		l := sshlab.New(b, sshlab.Options{Hosts: roles, ShiftClocks: true})
		experiment, lab := "", ""
		for _, role := range roles {
			experiment += "steps." + role + ".run = ['exec date +%s%N >>$LAB/" + role + "']\n"
			lab += l.Table(role, role)
		}
		l.Write("lab.toml", lab)
		j := run(l, experiment+"[measure]\nkind = 'command'\nrounds = "+strconv.Itoa(rounds)+
			"\ncommand = { host = 'dut', run = 'sleep 0.05; echo 1', pattern = '(\\d+)', "+
			"unit = 'times', better = 'higher' }\n")
		measured(b, j, rounds)
		for round := range rounds {
			var starts []int64
			for _, role := range roles {
				ns, _ := strconv.ParseInt(strings.Fields(l.Read(role))[round], 10, 64)
				starts = append(starts, ns)
			}
			spreads = append(spreads, float64(slices.Max(starts)-slices.Min(starts))/1e3)
		}
	}
	slices.Sort(spreads)
	b.ReportMetric(spreads[len(spreads)/2], "µs-median")
	b.ReportMetric(spreads[len(spreads)-1], "µs-worst")
	b.ReportMetric(0, "ns/op")
}

//go:build linux

package local

import (
	"fmt"
	"math"
	"os"
	"strings"
	"testing"

	"twice/internal/summary"
	"twice/internal/testenv/desk"
)

// A step reads /proc/stat by itself, in the middle of the load.
func TestProcessorUseAgreesWithTheKernelsAccount(t *testing.T) {
	d := newDesk(t)
	const device = "dut.rules = 200\nmeasure.rounds = 1\n"
	top := *measure(d, device+"measure.duration = '300ms'").Cases[0].Median
	desk.Insist(t, func() []*summary.Case {
		d.Check(os.RemoveAll(d.Path("stat")))
		return measure(d, device+fmt.Sprintf(`measure.duration = "3s"
traffic.rate = "%.0fpps"
steps.dut.run = 'mkdir $DESK/stat; for at in 0.3 2.4; do sleep $at; cat /proc/uptime /proc/stat >$DESK/stat/$at; done'`, top/2)).Cases
	}, func(c *summary.Case) string {
		if len(c.Cores) != 1 {
			return fmt.Sprint("the cores are ", c.Cores)
		}
		core := c.Cores[0]
		began, restedBefore := rested(d, "stat/0.3", core.Number)
		ended, restedAfter := rested(d, "stat/2.4", core.Number)
		want := 100 * (1 - (restedAfter-restedBefore)/(ended-began))
		t.Logf("at %.0f of %.0f pps Twice has %.1f%%, and /proc/stat %.1f%%", *c.Median, top, core.Percent, want)
		return desk.Unless(math.Abs(core.Percent-want) <= want/10 && desk.Median(t, c, "cpu") == core.Percent, "%.1f%%, not %.1f%%", core.Percent, want)
	})
}

// rested returns the uptime in a file, and for how much of it a CPU was idle. Stolen time
// is left out, as it is mostly an idle CPU's wait to be woken, and so counted already.
func rested(d *desk.Desk, file string, cpu int) (uptime, seconds float64) {
	text := d.ReadOne(file)
	_, line, _ := strings.Cut(text, fmt.Sprintf("\ncpu%d ", cpu))
	var other, idle, waiting float64
	_, err := fmt.Sscan(text, &uptime)
	d.Check(err)
	_, err = fmt.Sscan(line, &other, &other, &other, &idle, &waiting)
	d.Check(err)
	return uptime, (idle + waiting) / 100
}

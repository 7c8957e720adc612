package load

import (
	"testing"
	"time"
)

func TestWakeUpsAreTakenFromThoseThatSleep(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		busy time.Duration
		want [2]time.Duration
	}{
		"the threads have more than the core": {1400 * ms, [2]time.Duration{400 * ms, 1000 * ms}},
		"the core did other work too":         {1700 * ms, [2]time.Duration{500 * ms, 1000 * ms}},
		"the system does not say":             {0, [2]time.Duration{500 * ms, 1000 * ms}},
	} {
		whole := map[int]time.Duration{3: c.busy}
		got := withoutWakeUps([]work{
			{time.Second, whole, map[int]time.Duration{3: 500 * ms}},
			{time.Second, whole, map[int]time.Duration{3: 1000 * ms}},
		})
		if [2]time.Duration{got[0][3], got[1][3]} != c.want {
			t.Errorf("%s: %v", name, got)
		}
	}
}

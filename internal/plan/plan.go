// Package plan decides the order of a run: which cases are live together, and
// whose turn it is. The same seed gives the same plan.
package plan

import (
	"cmp"
	"math/rand/v2"
	"regexp"
	"slices"
	"time"

	"twice/internal/base/lists"
	"twice/internal/experiment"
	"twice/internal/plan/device"
)

// Random returns the source of chance for one round of a run.
func Random(seed uint64, round int) *rand.Rand { return rand.New(rand.NewPCG(seed, uint64(round))) }

func shuffled[T any](r *rand.Rand, list []T) []T {
	list = slices.Clone(list)
	r.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	return list
}

// Alone reports whether a case would disturb others that were live beside it.
func Alone(c *experiment.Case) bool {
	// Namespaces share one hash table of connections.
	const manyStates = 20_000
	if HoldsState(c) && c.Flows() > manyStates {
		return true
	}
	for _, t := range c.Tuning {
		for name := range t.Sysctl {
			if device.HostWide(name) {
				return true
			}
		}
	}
	for _, phases := range c.Steps {
		for phase, steps := range phases {
			disturbs := func(s experiment.Step) bool { return phase == experiment.Run || s.Background || reachesOut(s.Run) }
			if slices.ContainsFunc(steps, disturbs) {
				return true
			}
		}
	}
	return false
}

var (
	machineWide = regexp.MustCompile(`/sys/(devices|module|kernel|fs)/|/proc/irq/|\b(modprobe|insmod|rmmod|cpupower|wrmsr|tuned-adm)\b`)
	sysctlWrite = regexp.MustCompile(`\b((?:net|vm|kernel|fs)\.[\w./-]+) *=|> */proc/sys/([\w./-]+)`)
)

// reachesOut recognizes the usual ways in which a step changes the whole
// machine. Cases that were live together would all get the last one's setting.
func reachesOut(script string) bool {
	hostWide := func(m []string) bool { return device.HostWide(m[1] + m[2]) }
	return machineWide.MatchString(script) || slices.ContainsFunc(sysctlWrite.FindAllStringSubmatch(script, -1), hostWide)
}

// MayRemember reports whether the user has set the path up in a way that may
// hide a token bucket or a deep queue.
func MayRemember(c *experiment.Case) bool {
	return c.Device.Ruleset != "" || len(c.Steps[experiment.DUT]) > 0 || len(c.Steps[experiment.Peer]) > 0
}

// HoldsState reports whether the device may keep state for each flow.
func HoldsState(c *experiment.Case) bool {
	d := c.Device
	return d.Stateful || d.NAT || d.Ruleset != "" || d.Mode == experiment.Custom || len(c.Steps[experiment.DUT][experiment.Startup]) > 0
}

// Groups shuffles a round's cases into groups of at most live. A case stays
// with its baseline where they fit, so that both meet the same noise.
func Groups(r *rand.Rand, cases []*experiment.Case, live int) [][]*experiment.Case {
	var groups [][]*experiment.Case
	for _, family := range partition(shuffled(r, cases), func(c *experiment.Case) string { return cmp.Or(c.Baseline, c.Name) }) {
		together := slices.DeleteFunc(slices.Clone(family), Alone)
		if last := len(groups) - 1; last >= 0 && !Alone(groups[last][0]) && len(groups[last])+len(together) <= live {
			groups[last] = append(groups[last], together...)
			together = nil
		}
		own := slices.Collect(slices.Chunk(together, live))
		for _, c := range family {
			if Alone(c) {
				own = append(own, []*experiment.Case{c})
			}
		}
		groups = append(groups, shuffled(r, own)...)
	}
	return groups
}

// ByImage orders a round's cases so that each image is installed once, starting
// with the one that is there already. The images come in a new order every
// round, so drift can't favour one.
func ByImage(r *rand.Rand, cases []*experiment.Case, installed string) [][]*experiment.Case {
	images := shuffled(r, partition(shuffled(r, cases), func(c *experiment.Case) string { return c.Device.Image }))
	if i := slices.IndexFunc(images, func(cs []*experiment.Case) bool { return cs[0].Device.Image == installed }); i > 0 {
		images[0], images[i] = images[i], images[0]
	}
	return slices.Collect(slices.Chunk(slices.Concat(images...), 1))
}

// partition splits cases by key, in order of first appearance.
func partition(cases []*experiment.Case, key func(*experiment.Case) string) [][]*experiment.Case {
	var groups lists.Groups[string, *experiment.Case]
	for _, c := range cases {
		groups.Add(key(c), c)
	}
	var parts [][]*experiment.Case
	for _, k := range groups.Keys {
		parts = append(parts, groups.Of[k])
	}
	return parts
}

// Turn is a time in which one case has the cores.
type Turn struct {
	Case     int           // index into the drains
	At       time.Duration // from the start of the schedule
	LeadIn   time.Duration // unmeasured traffic at its start, for a case that is alone
	Duration time.Duration // measured traffic
}

const (
	// handover lets one generator stop and the next wake up.
	handover = 250 * time.Microsecond
	leadIn   = 50 * time.Millisecond
	maxTurns = 1000
)

// Turns gives each case the same duration of traffic, in turns of about slice.
// Every cycle of turns has a new order. A case's drain is how long its device
// stays busy after the last frame was offered.
func Turns(r *rand.Rand, drains []time.Duration, duration, slice time.Duration) []Turn {
	if len(drains) == 1 {
		return []Turn{{LeadIn: min(leadIn, duration), Duration: duration}}
	}
	cycles := int(min(max(1, duration/slice), maxTurns))
	counts := make([]int, len(drains))
	order := make([]int, len(drains))
	for i, drain := range drains {
		order[i], counts[i] = i, cycles
		if drain > 0 { // a slow device takes longer turns, or it would mostly drain
			counts[i] = int(min(max(1, duration/(5*drain)), time.Duration(cycles)))
		}
	}
	var turns []Turn
	var at time.Duration
	for cycle := range cycles {
		for _, i := range shuffled(r, order) {
			// This spreads a case's turns evenly, and centres a single one.
			if (counts[i]*(cycle+1)+cycles/2)/cycles == (counts[i]*cycle+cycles/2)/cycles {
				continue
			}
			t := Turn{Case: i, At: at, Duration: duration / time.Duration(counts[i])}
			turns = append(turns, t)
			at += t.Duration + drains[i]*5/4 + handover
		}
	}
	return turns
}

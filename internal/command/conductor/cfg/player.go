package cfg

import (
	"regexp"
	"slices"
	"strings"

	"twice/internal/command/conductor/wire"
)

// Player is a player file.
type Player struct {
	Name string // its key in the test file
	File string // as the test file spells it
	Path string // where it was found

	Address, Conductor   string
	CmdPort, ResultsPort int
	MaxMessageMB         int // 0 where the file is silent
	Steps                map[wire.PhaseName][]wire.Step
}

// The settings that each use of a player file needs.
var (
	neededToConduct = []string{"player", "conductor", "cmdport", "resultsport"}
	neededToPlay    = neededToConduct[:3]
	neededForSSH    = neededToConduct[:1]
)

// LoadPlayer reads a player's own file, and returns its warnings. Only the
// settings count there: a player gets its steps from the conductor.
func LoadPlayer(path string) (*Player, []string, error) {
	n := &notes{}
	f := load(path, n)
	if f == nil {
		return nil, nil, n.err()
	}
	p := f.playerSettings(neededToPlay)
	return p, n.warnings, n.err()
}

func (f *ini) playerSettings(needed []string) *Player {
	p := &Player{Path: f.path}
	s, old := f.byName["coordinator"], f.byName["master"]
	switch {
	case s == nil && old == nil:
		f.errorf(0, "no [Coordinator] or [Master] section; a player file starts with one that sets %s", strings.Join(needed, ", "))
		return p
	case s == nil:
		s = old
	case old != nil:
		f.errorf(max(s.line, old.line), "both [Coordinator] and [Master]; keep one")
	}
	for _, key := range needed {
		if f.lookup(s, key) == nil {
			f.errorf(s.line, "[%s] has no %s; add a line '%s: ...'", s.name, key, key)
		}
	}
	f.checkKeys(s, "player", "conductor", "cmdport", "resultsport", "max_message_size")
	p.Address, p.Conductor = f.address(s, "player"), f.address(s, "conductor")
	p.CmdPort = f.number(s, "cmdport", 65535)
	p.ResultsPort = f.number(s, "resultsport", 65535)
	p.MaxMessageMB = f.number(s, "max_message_size", wire.MaxLimitMB)
	return p
}

func (f *ini) player(needed []string) *Player {
	p := f.playerSettings(needed)
	p.Steps = map[wire.PhaseName][]wire.Step{}
	shared := f.defaultSteps()
	for _, phase := range wire.Phases {
		p.Steps[phase] = []wire.Step{}
		s := f.byName[string(phase)]
		if s == nil {
			continue
		}
		inherited := slices.DeleteFunc(slices.Clone(shared), func(e *entry) bool { return s.byKey[e.key] != nil })
		for _, e := range slices.Concat(s.entries, inherited) {
			p.Steps[phase] = append(p.Steps[phase], f.step(phase, s, e))
		}
	}
	return p
}

var (
	stepKey     = regexp.MustCompile(`^(step|spawn|timeout)\d+$`)
	timeoutText = regexp.MustCompile(`^timeout(\d[\d,]*):`)
)

// defaultSteps returns the keys of [DEFAULT] that are named like steps.
// Conductor runs them all, even an address or a value meant for %(key)s.
func (f *ini) defaultSteps() []*entry {
	s := f.byName["default"]
	if s == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.entries), func(e *entry) bool { return !stepKey.MatchString(e.key) })
}

func (f *ini) step(phase wire.PhaseName, s *section, e *entry) wire.Step {
	step := wire.Step{Command: f.value(s, e), Timeout: wire.DefaultTimeout}
	spawnKey := strings.HasPrefix(e.key, "spawn")
	limit, limitKey := strings.CutPrefix(e.key, "timeout")
	if phase != wire.Run {
		step.Spawn = spawnKey && phase == wire.Startup
		if limitKey || spawnKey && !step.Spawn {
			f.warnf(e.line, "%s is an ordinary step in [%s], as in Conductor: it is waited for, %d s at most",
				e.key, s.name, wire.DefaultTimeout)
		}
		return step
	}
	switch m := timeoutText.FindStringSubmatch(step.Command); {
	case strings.Contains(e.key, "spawn"):
		step.Spawn = true
		if !spawnKey && f.byName["master"] == nil {
			f.warnf(e.line, "%s runs in the background because its key contains 'spawn'; rename it if it should not", e.key)
		}
	case limitKey:
		f.limit(&step, e, strings.TrimSpace(limit))
	case strings.HasPrefix(step.Command, "spawn:"):
		step.Command, step.Spawn = strings.TrimSpace(step.Command[len("spawn:"):]), true
	case m != nil:
		step.Command = strings.TrimSpace(step.Command[len(m[0]):])
		f.limit(&step, e, m[1])
	}
	return step
}

func (f *ini) limit(step *wire.Step, e *entry, text string) {
	switch seconds, ok := whole(text); {
	case !ok:
		f.warnf(e.line, "%s gives no whole number of seconds, so its limit is %d s; write it like timeout60", e.key, wire.DefaultTimeout)
	case seconds < 1 || seconds > wire.MaxTimeout:
		f.errorf(e.line, "a limit of %d s is out of range; write from timeout1 to timeout%d", seconds, wire.MaxTimeout)
	default:
		step.Timeout, step.Planned = float64(seconds), true
	}
}

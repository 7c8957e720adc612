package tune

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/plan/device"
	"twice/internal/results"
	"twice/internal/trial/runner"
)

// Job is the tuning of an experiment in a lab.
type Job struct {
	// MitigationsOff allows choices that turn CPU mitigations off.
	MitigationsOff bool
	// Progress hears of each round as it ends.
	Progress func(stage string, cases int)

	runner  *runner.Runner
	today   *experiment.Case
	omitted []Verdict
	round   int
	trials  int
}

// Prepare takes the knobs that the lab can't set out of the experiment. Since
// today's case sets them too, they would otherwise rule out every case.
func (j *Job) Prepare(e *experiment.Experiment, l lab.Lab) error {
	if !slices.ContainsFunc(e.Axes, func(a experiment.Axis) bool { return len(a.Values) > 1 }) {
		return fault.Inputf("%s: has no choices; give a setting a list with today's value first, as in nic.ring = [512, 2048]", e.Name)
	}
	e.Compare = "" // a case's baseline is where the search stood, on whichever axis
	today, err := e.Pick(make(Choice, len(e.Axes)))
	if err != nil {
		return err
	}
	bare := *today
	bare.Tuning = nil
	if l.Check(&bare) != nil {
		return nil // no knob is to blame, and the survey will say what is
	}
	for _, k := range knobs(today) {
		bare.Tuning = map[string]experiment.Tuning{k.host: k.alone}
		if err := l.Check(&bare); errors.Is(err, errors.ErrUnsupported) {
			j.omit(e, k.key, err.Error())
		}
	}
	return nil
}

func (j *Job) omit(e *experiment.Experiment, key, reason string) {
	e.Omit(key)
	j.omitted = append(j.omitted, Verdict{Key: key, Fate: Skipped, Reason: reason})
}

// knob is a sysctl, boot or nic setting that varies.
type knob struct {
	key, host string
	alone     experiment.Tuning
}

func knobs(c *experiment.Case) (all []knob) {
	for _, key := range slices.Sorted(maps.Keys(c.Settings)) {
		host, rest, _ := strings.Cut(strings.TrimPrefix(key, "host."), ".")
		table, name, _ := strings.Cut(rest, ".")
		t, ok := c.Tuning[host]
		k := knob{key: key, host: host}
		switch {
		case !ok:
			continue
		case table == "sysctl":
			k.alone.Sysctl = map[string]string{name: t.Sysctl[name]}
		case table == "boot":
			k.alone.Boot = map[string]string{name: t.Boot[name]}
		case table == "nic":
			n := t.NIC
			k.alone.NIC = map[string]experiment.NIC{
				"queues": {Queues: n.Queues}, "ring": {Ring: n.Ring}, "cpus": {CPUs: n.CPUs}, "moderation": {Moderation: n.Moderation},
				"tso": {TSO: n.TSO}, "lro": {LRO: n.LRO}, "gro": {GRO: n.GRO}, "pause": {Pause: n.Pause},
			}[name]
		default:
			continue
		}
		all = append(all, k)
	}
	return all
}

// Run searches, through a runner that has its folder and skips what is unsupported.
func (j *Job) Run(ctx context.Context, r *runner.Runner) (*Result, error) {
	j.runner = r
	if err := j.tryToday(ctx); err != nil {
		return nil, err
	}
	space := Space{Rounds: r.Measure.Rounds, Margin: r.Measure.Margin}
	for _, a := range r.Experiment.Axes {
		space.Sizes = append(space.Sizes, len(a.Values))
	}
	outcome, err := Search(ctx, j, space)
	if err != nil {
		return nil, err
	}
	return j.result(outcome)
}

// tryToday runs today's case alone, until the sysctls that a host lacks are
// out. Only a trial can tell, as its own set-up may bring a sysctl into being.
func (j *Job) tryToday(ctx context.Context) (err error) {
	e := j.runner.Experiment
	for tried := map[string]bool{}; ; {
		choice := make(Choice, len(e.Axes))
		if j.today, err = e.Pick(choice); err != nil {
			return err
		}
		trials, err := j.Round(ctx, "today", []Choice{choice})
		if err == nil {
			if t := trials[0]; t.Error != "" {
				return fmt.Errorf("today's settings, the first value of each list, don't run: %s", t.Error)
			}
			return nil
		}
		name, absent := errors.AsType[device.AbsentSysctl](err)
		all := knobs(j.today)
		i := slices.IndexFunc(all, func(k knob) bool { return absent && strings.HasSuffix(k.key, ".sysctl."+string(name)) })
		if i < 0 || tried[all[i].key] || ctx.Err() != nil {
			return err
		}
		tried[all[i].key] = true
		j.omit(e, all[i].key, "the host has no such sysctl")
	}
}

// Refuse implements Bench.
func (j *Job) Refuse(choice Choice) error {
	c, err := j.runner.Experiment.Pick(choice)
	if err != nil {
		return err
	}
	if !j.MitigationsOff && lessSafe(j.today, c) {
		return errors.New("it turns a CPU mitigation off; allow that with --allow-mitigations-off")
	}
	err = j.runner.Check([]*experiment.Case{c})
	if why := j.runner.Skipped(c.Name); why != "" {
		return errors.New(why)
	}
	return err
}

// Round implements Bench.
func (j *Job) Round(ctx context.Context, stage string, choices []Choice) ([]*results.Trial, error) {
	var cases []*experiment.Case
	for i, choice := range choices {
		c, err := j.runner.Experiment.Pick(choice)
		if err != nil {
			return nil, err
		}
		if i > 0 && c.Name != j.today.Name {
			c.Baseline = cases[0].Name
		}
		cases = append(cases, c)
	}
	j.round++
	trials, err := j.runner.Round(ctx, j.round, cases)
	if err != nil {
		return nil, err
	}
	for i, t := range trials {
		if j.runner.Skipped(cases[i].Name) != "" {
			t.Blame = string(fault.Input) // so it is not tried again
		} else {
			j.trials++
		}
	}
	j.Progress(stage, len(cases))
	return trials, nil
}

package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/interrupt"
	"twice/internal/base/wording"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/netconf"
	"twice/internal/lab/traffic"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
	"twice/internal/trial"
)

// refuse turns the reason why a case can't run into a skip, or else an error.
func (r *Runner) refuse(c *experiment.Case, err error) error {
	switch {
	case err == nil:
		return nil
	case !errors.Is(err, errors.ErrUnsupported):
		return err
	case !r.SkipUnsupported:
		return fmt.Errorf("case %q: %w", c.Name, err)
	}
	r.skipped[c.Name] = err.Error()
	return nil
}

// Cases returns those that the run depends on.
func (r *Runner) Cases() []*experiment.Case { return r.cases }

// Skipped says why the lab can't run a case, or returns "".
func (r *Runner) Skipped(name string) string { return r.skipped[name] }

func (r *Runner) runnable(cases []*experiment.Case) []*experiment.Case {
	return slices.DeleteFunc(slices.Clone(cases), func(c *experiment.Case) bool { return r.Skipped(c.Name) != "" })
}

// Check finds what is wrong with cases in this lab, without touching a host.
func (r *Runner) Check(cases []*experiment.Case) error {
	bare := slices.IndexFunc(cases, func(c *experiment.Case) bool { return c.Device.Image == "" && c.Device.Mode != experiment.Wire })
	if r.info.Installs && bare >= 0 && slices.ContainsFunc(cases, func(c *experiment.Case) bool { return c.Device.Image != "" }) {
		return fault.Inputf("case %q sets no dut.image, so it would run on whichever another case installed; give every case one", cases[bare].Name)
	}
	return r.checkEach(cases, r.checkCase)
}

// CheckAll is Check for all cases, and for what only shows in them together.
func (r *Runner) CheckAll() error {
	if err := r.checkTrials(); err != nil {
		return err
	}
	if err := r.Check(r.cases); err != nil {
		return err
	}
	return r.checkPresent()
}

func (r *Runner) checkTrials() error {
	cases, rounds, key := len(r.Experiment.Cases), r.Measure.Rounds, "measure.rounds or --rounds"
	if r.Measure.Precision > 0 {
		rounds, key = r.Measure.MaxRounds, "measure.max_rounds"
	}
	if cases*rounds <= experiment.MaxTrials {
		return nil
	}
	return fault.Inputf("%s: %d cases in %d rounds pass the limit of %s trials; shorten the lists, or lower %s to %d",
		r.Experiment.Name, cases, rounds, wording.Thousands(experiment.MaxTrials), key, experiment.MaxTrials/cases)
}

// checkEach reports each different problem once, and all of them together.
func (r *Runner) checkEach(cases []*experiment.Case, check func(*experiment.Case) error) error {
	var problems []error
	seen := map[string]bool{}
	for _, c := range r.runnable(cases) {
		cause := check(c)
		if problem := r.refuse(c, cause); problem != nil && !seen[cause.Error()] {
			seen[cause.Error()] = true
			problems = append(problems, problem)
		}
	}
	if len(problems) == 0 && len(cases) > 0 && len(r.runnable(cases)) == 0 {
		return fmt.Errorf("this lab can run no case; %q: %s", cases[0].Name, r.Skipped(cases[0].Name))
	}
	return errors.Join(problems...)
}

func (r *Runner) checkCase(c *experiment.Case) error {
	c, err := r.withFirewall(c)
	if err != nil {
		return err
	}
	if err := r.Lab.Check(c); err != nil {
		return fault.As(fault.Input, err)
	}
	if err := r.checkHosts(c); err != nil {
		return err
	}
	p := r.Path(c)
	if err := cmp.Or(p.Check(), p.CheckRoutes(r.AnyDestination), p.CheckFrames()); err != nil {
		return err
	}
	if _, err := r.kind.Plan(p, r.Measure, r.info); err != nil {
		return err
	}
	if err := device.CheckCase(r.info.System, c); err != nil && r.info.Namespaces {
		return err
	}
	// A physical port knows its speed, so a percentage can wait for that.
	if _, err := p.Rates(r.speed, false); err != nil && (r.speed > 0 || r.info.Own) {
		return err
	}
	return traffic.Check(p, r.Measure)
}

// hostsOf returns the hosts that a case names, each with the place that does.
func (r *Runner) hostsOf(c *experiment.Case) map[string]string {
	uses := map[string]string{}
	for name := range c.Tuning {
		uses[name] = "the settings of host." + name
	}
	for name, phases := range c.Steps {
		for _, steps := range phases {
			if len(steps) > 0 {
				uses[name] = steps[0].Place + ": steps." + name
			}
		}
	}
	for _, s := range c.Streams {
		if r.Measure.Kind.Frames {
			uses[s.From] = fmt.Sprintf("the stream %q", s.Name)
		}
	}
	return uses
}

// checkPresent refuses steps and settings for a host that the lab could make,
// and that no case has, such as the sink where the device receives.
func (r *Runner) checkPresent() error {
	absent, present := map[string]string{}, map[string]bool{}
	for _, c := range r.cases {
		maps.Copy(absent, r.hostsOf(c))
		for _, h := range r.Path(c).Hops {
			present[h.Name] = true
		}
	}
	for _, name := range r.info.Hosts {
		if absent[name] != "" && !present[name] {
			return fault.Inputf("%s has no effect, as no case has a %s in its dut.mode; remove it, or change the mode", absent[name], name)
		}
	}
	return nil
}

// checkHosts finds the hosts that a case names and the lab lacks.
func (r *Runner) checkHosts(c *experiment.Case) error {
	known := r.info.Hosts
	uses := r.hostsOf(c)
	for _, name := range slices.Sorted(maps.Keys(uses)) {
		if !slices.Contains(known, name) {
			remedy := "use one of " + strings.Join(known, ", ") + ", or add it to a lab file"
			if near := wording.Nearest(name, known); near != "" {
				remedy = fmt.Sprintf("did you mean %q?", near)
			}
			return fault.As(fault.Input, fault.Unsupportedf("%s: this lab has no way into a host %q; %s", uses[name], name, remedy))
		}
	}
	return nil
}

// Survey is Check, and then asks the hosts for what the cases need, so that a
// missing tool or firewall shows before the first trial, not in the night.
func (r *Runner) Survey(ctx context.Context) (err error) {
	cases := r.cases
	if err := interrupt.Await(ctx, r.CheckAll); err != nil || r.info.Boots {
		return err
	}
	release, err := r.Lab.Reserve(ctx)
	if err != nil {
		return err
	}
	defer release()
	// The case with the most hosts.
	runnable := r.runnable(cases)
	sample := *runnable[max(0, slices.IndexFunc(runnable, func(c *experiment.Case) bool {
		return c.Device.Mode != experiment.Wire && c.Device.Mode != experiment.Receive
	}))]
	sample.Device.Image = ""
	dir, err := os.MkdirTemp("", "twice-survey-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	rig, err := r.Lab.Start(ctx, r.Path(&sample), dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rig.Stop()) }()
	for _, n := range rig.Nodes() {
		if n.Host != nil && n.Spec.Name == experiment.Source && r.speed == 0 {
			if n.Ports, err = netconf.Ports(ctx, n.Host); err != nil {
				return err
			}
			r.speed = n.Speed()
		}
	}
	if err := r.findManagers(ctx, r.Path(&sample), rig); err != nil {
		return err
	}
	answers := map[string]error{}
	return r.checkEach(cases, func(c *experiment.Case) error {
		if err := r.checkCase(c); err != nil {
			return err
		}
		for _, n := range rig.Nodes() {
			// Another image may be another system.
			if n.Host == nil || n.Spec.Name == experiment.DUT && c.Device.Image != "" {
				continue
			}
			tools, err := r.tools(c, n)
			question := fmt.Sprint(n.Spec.Name, tools)
			if _, asked := answers[question]; !asked && len(tools) > 0 {
				answers[question] = netconf.Missing(ctx, n.Host, tools)
			}
			if err := cmp.Or(err, answers[question]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *Runner) findManagers(ctx context.Context, p *path.Path, rig lab.Rig) error {
	for _, n := range rig.Nodes() {
		if n.Host == nil {
			continue
		}
		managers, err := trial.Managers(ctx, p, n)
		if err != nil {
			return err
		}
		for _, m := range managers {
			r.Warnings = append(r.Warnings, fmt.Sprintf("On host %s, %s. Remedy: %s", n.Spec.Name, m.Harm(), m.Remedy()))
		}
	}
	return nil
}

// tools lists the programs that a case needs on a host.
func (r *Runner) tools(c *experiment.Case, n *lab.Node) ([]device.Tool, error) {
	p := r.Path(c)
	needs, err := r.kind.Plan(p, r.Measure, r.info)
	tools := needs.Tools[n.Spec.Name]
	if err != nil || n.Spec.Name != experiment.DUT || c.Device.Mode == experiment.Wire {
		return tools, err
	}
	system := n.Host.Info().System
	return slices.Concat(tools, device.Tools(system, p.Case.Device)), device.CheckCase(system, p.Case)
}

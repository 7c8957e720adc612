package runner

import (
	"bytes"
	"fmt"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/plan/rulefile"
)

// ruleFile returns a case's, or nil. It is read once, so that an edit during the
// run changes nothing.
func (r *Runner) ruleFile(c *experiment.Case) (f *rulefile.File, err error) {
	name := c.Device.Ruleset
	if name == "" || r.ruleFiles[name] != nil {
		return r.ruleFiles[name], nil
	}
	if f, err = rulefile.Read(name, r.Experiment.Relative); err != nil {
		return nil, err
	}
	for _, include := range f.Missing {
		if include.Pattern || !r.info.Own { // nft says nothing of the first, and a real host may have the second
			r.note(include.String() + ". The device has it only if its own firewall finds it.")
		}
	}
	if len(bytes.TrimSpace(f.Text)) == 0 {
		r.note(f.Name + " is empty, so its case has no firewall. If it should have rules, save it again.")
	}
	if at, does := f.Outward(); does != "" && r.info.Namespaces {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%s %s, outside the lab. To avoid that, interrupt the run and remove the line.", at, does))
	}
	r.ruleFiles[name] = f
	return f, nil
}

// withFirewall returns a case whose firewall is the one that its rule file is written for.
func (r *Runner) withFirewall(c *experiment.Case) (*experiment.Case, error) {
	f, err := r.ruleFile(c)
	if f == nil || f.Language == "" {
		return c, err
	}
	switch named := c.Device.Firewall; {
	case named == "":
		c = new(*c)
		c.Device.Firewall = string(f.Language)
	case !f.Language.Suits(named):
		return c, fault.Inputf("%s is %q, and %s is written for %s; leave the key out, or give each firewall its own file in a [[case]]",
			c.At("dut.firewall"), named, f.Name, f.Language)
	}
	return c, nil
}

// RuleFiles returns the paths of the rule files that have been read, and of their includes.
func (r *Runner) RuleFiles() (paths []string) {
	for _, f := range r.ruleFiles {
		paths = append(paths, f.Sources...)
	}
	return paths
}

// Package firewall asks the kernel what a user's rule files pass, where two of them
// differ, and what each rule costs. Package reach chooses the probes.
package firewall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"twice/internal/base/fault"
	"twice/internal/base/lists"
	"twice/internal/lab/star"
	"twice/internal/packet/probe"
	"twice/internal/plan/listing"
	"twice/internal/plan/reach"
	"twice/internal/plan/rulefile"
	"twice/internal/results"
	"twice/internal/summary"
)

// Inquiry is one or two rule files, and what has been found out about them.
type Inquiry struct {
	results.Firewall
	Notes []string

	wish     reach.Wish
	subjects []*subject
	versions []int // of IP, that are probed
	ports    []probe.Port
	spaces   map[int]*reach.Space

	likely []probe.Packet // between each pair of ports, those that meet the wish first
	main   *probe.Packet
	states []string // in which the main path can be measured
}

// Open loads the files, and learns their rules from the tools' listings.
func Open(ctx context.Context, wish reach.Wish, paths ...string) (_ *Inquiry, err error) {
	q := &Inquiry{wish: wish, spaces: map[int]*reach.Space{}}
	var named []rulefile.Interface
	for i, path := range paths {
		file, err := rulefile.Read(path, func(path string) string { return path })
		if err != nil {
			return nil, err
		}
		if file.Language.BSD() {
			return nil, fault.Inputf("%s is written for %s, and this command takes files for nftables and iptables; "+
				"name it as dut.ruleset in an experiment, for 'twice run' with a BSD as the device", path, file.Language)
		}
		named = append(named, file.Interfaces...)
		q.subjects = append(q.subjects, &subject{file: file, name: caseName(paths, i)})
	}
	for _, name := range []string{wish.In, wish.Out} {
		if name != "" {
			named = append(named, rulefile.Interface{Name: name})
		}
	}
	if err := q.chooseVersion(); err != nil {
		return nil, err
	}
	if q.ports, err = reach.Ports(named); err != nil {
		return nil, err
	}
	var listings []*listing.Ruleset
	for _, s := range q.subjects {
		if err := q.list(ctx, s); err != nil {
			return nil, err
		}
		listings = append(listings, s.rules)
	}
	if q.ports, err = reach.Ports(named, listings...); err != nil {
		return nil, err
	}
	q.widenVersions()
	for _, ip := range q.versions {
		q.spaces[ip] = reach.NewSpace(ip, q.ports)
	}
	for _, s := range q.subjects {
		q.model(s)
	}
	for _, space := range q.spaces {
		space.Guess(slices.Concat(q.models(4), q.models(6))...)
	}
	return q, nil
}

func (q *Inquiry) note(format string, args ...any) {
	q.Notes = lists.AppendNew(q.Notes, fmt.Sprintf(format, args...))
}

// caseName returns the shortest name that tells a file from the other, and from the baseline.
func caseName(paths []string, i int) string {
	name, other := filepath.Base(paths[i]), paths[len(paths)-1-i]
	switch {
	case name == summary.NoFirewall, len(paths) > 1 && other == paths[i]:
		return fmt.Sprintf("%s (%d)", name, i+1)
	case len(paths) > 1 && filepath.Base(other) == name:
		return paths[i]
	}
	return name
}

func (q *Inquiry) last() *subject { return q.subjects[len(q.subjects)-1] }

// chooseVersion settles on one IP version where a file is for iptables, which knows only one at a time.
func (q *Inquiry) chooseVersion() error {
	var shown *rulefile.File
	for _, s := range q.subjects {
		if s.file.Family == 0 {
			continue
		}
		if shown != nil && shown.Family != s.file.Family {
			return fault.Inputf("%s is for IPv%d and %s for IPv%d, so no packet meets both; give them one at a time",
				shown.Name, shown.Family, s.file.Name, s.file.Family)
		}
		shown = s.file
	}
	q.versions = []int{4}
	if shown != nil && !q.wish.Fits(shown.Family) {
		return fault.Inputf("%s is for IPv%d; give --src and --dst of that version", shown.Name, shown.Family)
	}
	if shown != nil && shown.Family == 6 || !q.wish.Fits(4) {
		q.versions = []int{6}
	}
	return nil
}

// widenVersions takes each version for which files of nftables have a chain.
func (q *Inquiry) widenVersions() {
	var filtered []int
	for _, ip := range []int{4, 6} {
		for _, s := range q.subjects {
			if slices.ContainsFunc(s.rules.Chains, func(c *listing.Chain) bool { return c.Hook != "" && c.Sees(ip) }) {
				filtered = lists.AppendNew(filtered, ip)
			}
		}
	}
	switch {
	case slices.ContainsFunc(q.subjects, func(s *subject) bool { return s.file.Language == rulefile.IPTables }):
		if len(filtered) > 1 {
			q.note("Only IPv%d was probed, as a file of iptables holds one version. The other file has rules for both.", q.versions[0])
		}
	case len(filtered) > 0:
		for _, versions := range [][2]int{{4, 6}, {6, 4}} {
			ip, other := versions[0], versions[1]
			if wished := !q.wish.Fits(other); !wished && !slices.Contains(filtered, ip) {
				q.note("No chain sees IPv%d, so a device that routes it forwards all of it. It was not probed.", ip)
			} else if wished {
				filtered = lists.AppendNew(filtered, ip)
			}
		}
		q.versions = filtered
	}
}

// inLab loads a subject's file into a new lab, for the time of a function.
func (q *Inquiry) inLab(ctx context.Context, s *subject, use func(*star.Lab) error) error {
	lab, err := star.Open(ctx, s.file, q.versions[0], q.ports)
	if fault.Of(err) == fault.Device { // here the file is the input
		err = fault.As(fault.Input, err)
	}
	if err != nil {
		return err
	}
	return errors.Join(use(lab), lab.Close())
}

func (q *Inquiry) list(ctx context.Context, s *subject) error {
	return q.inLab(ctx, s, func(lab *star.Lab) (err error) {
		s.rules, err = lab.List(ctx)
		return err
	})
}

func (q *Inquiry) model(s *subject) {
	s.models = map[int]*reach.Model{}
	s.witnessed = map[int][]probe.Packet{}
	s.answers = map[probe.Packet]conversation{}
	s.matched = map[*listing.Rule]bool{}
	for ip, space := range q.spaces {
		s.models[ip] = space.Model(s.rules)
	}
	s.moody = map[*listing.Chain][]*listing.Rule{}
	for _, r := range s.rules.Forwarding(q.versions...) {
		if r.Mood != listing.Steady && r.Acts() {
			s.moody[r.Chain] = append(s.moody[r.Chain], r)
		}
	}
}

func (q *Inquiry) models(ip int) (all []*reach.Model) {
	for _, s := range q.subjects {
		if m := s.models[ip]; m != nil {
			all = append(all, m)
		}
	}
	return all
}

// Probe finds the paths, the differences and the coverage.
func (q *Inquiry) Probe(ctx context.Context) (err error) {
	if err := q.findPaths(ctx); err != nil {
		return err
	}
	q.Differences = []results.Difference{}
	if len(q.subjects) == 2 {
		q.Differences, q.Coverage.Probes, err = q.compare(ctx, q.subjects[0], q.subjects[1])
	} else {
		_, err = q.cover(ctx, q.last())
		q.Coverage.Probes = q.last().packets()
	}
	if err != nil {
		return err
	}
	q.describe()
	return q.countUses(ctx)
}

func (q *Inquiry) describe() {
	q.Coverage.Unmatched, q.Unsteady = []results.Rule{}, []results.MoodyRule{}
	q.Advice, q.Rejected = []results.Advice{}, []results.Rejected{}
	for _, p := range q.ports {
		if p.Unnamed {
			q.UnnamedPorts = append(q.UnnamedPorts, p.Name)
		}
	}
	for _, s := range q.subjects {
		file := results.RuleFile{File: s.file.Name, Name: s.name, Language: string(cmp.Or(s.file.Language, rulefile.NFTables))}
		for _, c := range s.rules.Chains {
			file.Rules += len(c.Rules)
			if c.Family == "bridge" && len(c.Rules) > 0 {
				q.note("The lab routes, so the rules of the family bridge in %s met no packet.", s.file.Name)
			}
			if (c.Hook == "input" || c.Hook == "output") && (len(c.Rules) > 0 || c.Drops) && len(q.subjects) == 2 {
				q.note("The chains input and output, which guard the firewall itself, were not compared.")
			}
		}
		q.Files = append(q.Files, file)
		for _, r := range s.rules.Forwarding(q.versions...) {
			q.Coverage.Rules++
			if s.matched[r] {
				q.Coverage.Matched++
			} else {
				q.Coverage.Unmatched = append(q.Coverage.Unmatched, s.line(r))
			}
			if r.Mood != listing.Steady {
				q.Unsteady = lists.AppendNew(q.Unsteady, results.MoodyRule{Rule: s.line(r), DependsOn: string(r.Mood)})
			}
		}
		for _, m := range s.models {
			if m.Crowded || m.Full {
				q.note("The rules have more cases than Twice can keep apart, so the probes are less well aimed than usual. " +
					"See the coverage.")
			}
		}
	}
}

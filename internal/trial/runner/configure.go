package runner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"twice/internal/base/fault"
	"twice/internal/base/textfile"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/netconf"
	"twice/internal/lab/traffic"
	"twice/internal/plan/device"
)

const maxRuleset = 64 << 20

// path is the state of a trial's way from source to sink.
type path struct {
	mu         sync.Mutex
	ports      map[*lab.Node]map[string]device.Port
	configured map[*lab.Node]bool
	sources    map[*lab.Node]traffic.Source
	sinks      map[*lab.Node]traffic.Sink
	nextSlice  uint16
	nextProbe  uint32
}

func (t *Trial) port(n *lab.Node, name string) device.Port {
	t.path.mu.Lock()
	defer t.path.mu.Unlock()
	return t.path.ports[n][name]
}

func (t *Trial) apply(ctx context.Context, n *lab.Node, changes []device.Change) error {
	if len(changes) == 0 {
		return nil
	}
	notes, err := netconf.Apply(ctx, n.Host, changes, t.Log(n))
	t.runner.note(notes...)
	if err != nil {
		return setupError{err, fault.Input}
	}
	return nil
}

// setBoot writes the settings that the coming restart brings into force.
func (t *Trial) setBoot(ctx context.Context) error {
	return all(t.hosts(), func(n *lab.Node) error {
		settings := t.Case.Tuning[n.Spec.Name].Boot
		if len(settings) == 0 || n.Host.Info().Disposable { // which was started with them
			return nil
		}
		changes, err := device.Boot(n.Host.Info().System, settings)
		if err != nil {
			return err
		}
		return t.apply(ctx, n, changes)
	})
}

// configure sets up the hosts. It runs before startup, so that steps can build
// on it, and again as the last chance for hosts whose ports the steps create.
func (t *Trial) configure(ctx context.Context, last bool) error {
	p := &t.path
	if !last {
		p.ports, p.configured = map[*lab.Node]map[string]device.Port{}, map[*lab.Node]bool{}
	}
	if last && !t.has(experiment.Startup) && len(p.configured) == len(t.hosts()) {
		return nil
	}
	err := all(t.hosts(), func(n *lab.Node) error {
		found, err := netconf.Ports(ctx, n.Host)
		p.mu.Lock()
		defer p.mu.Unlock()
		for name, port := range p.ports[n] { // a jail or a user-space driver may have taken it
			if _, still := found[name]; !still && err == nil {
				found[name] = port
			}
		}
		p.ports[n] = found
		return err
	})
	if err != nil {
		return err
	}
	var due []*lab.Node
	for _, n := range t.hosts() {
		if err := t.missingPort(n); err != nil && last {
			return err
		} else if err == nil && !p.configured[n] {
			due = append(due, n)
		}
	}
	if len(p.configured)+len(due) < len(t.hosts()) { // the device needs the testers' MAC addresses
		due = slices.DeleteFunc(due, func(n *lab.Node) bool { return n.Spec.Name == experiment.DUT })
	}
	for _, n := range due {
		p.configured[n] = true
	}
	return all(due, func(n *lab.Node) error {
		changes, err := t.changes(n)
		if err != nil {
			return err
		}
		if err := t.apply(ctx, n, changes); err != nil {
			return err
		}
		return t.learnFacts(ctx, n)
	})
}

func (t *Trial) missingPort(n *lab.Node) error {
	if traffic.OwnsPort(n.Spec) {
		return nil
	}
	for _, name := range ports(n) {
		if _, ok := t.path.ports[n][name]; !ok {
			return fmt.Errorf("%s: host %s has no port %q; it has %s", n.Spec.Place, n.Spec.Name, name,
				strings.Join(slices.Sorted(maps.Keys(t.path.ports[n])), ", "))
		}
	}
	return nil
}

// changes lists all that Twice sets on a host for this case.
func (t *Trial) changes(n *lab.Node) (changes []device.Change, err error) {
	info, own := n.Host.Info(), ports(n)
	add := func(more []device.Change, moreErr error) {
		changes, err = append(changes, more...), errors.Join(err, moreErr)
	}
	switch {
	case traffic.OwnsPort(n.Spec):
		own = nil
	case len(own) == 0:
	case n.Spec.Name == experiment.DUT:
		add(t.deviceChanges(n))
	default:
		for _, port := range own {
			add(device.Tester(info.System, t.testerSides(n, port), traffic.MTU(n.Spec, t.Case)))
		}
	}
	add(device.Tune(info.System, own, t.Case.Tuning[n.Spec.Name]))
	return changes, err
}

func (t *Trial) deviceChanges(n *lab.Node) ([]device.Change, error) {
	info := n.Host.Info()
	setup := device.Setup{
		System: info.System, Device: t.Case.Device, MTU: t.Case.MTU(),
		CPUs: n.Spec.CPUs, Disposable: info.Disposable, Namespace: t.Info.Kind == "local",
	}
	if t.receiver() == nil || len(t.senders()) == 0 { // a lab for kinds that use no path
		return nil, nil
	}
	if setup.Device.Firewall == "iptables-legacy" && !info.Disposable && n.Spec.Restart == "none" {
		t.Note(`iptables-legacy leaves its hooks in the path, and every later trial pays for them; give the device restart = "reboot".`)
	}
	setup.In, setup.Out = t.deviceSides()
	for _, s := range t.Case.Streams {
		setup.Flows += s.Flows
	}
	var err error
	if setup.Ruleset, err = t.runner.ruleset(setup.Device.Ruleset); err != nil {
		return nil, err
	}
	if err := checkDevice(info.System, t.Case); err != nil {
		return nil, err
	}
	return device.Plan(setup)
}

// ruleset reads a rule file once, so that an edit during the run changes nothing.
func (r *Runner) ruleset(path string) (text []byte, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, read := r.rulesets[path]; !read && path != "" {
		if text, err = textfile.Read(path, maxRuleset); err != nil {
			return nil, err
		}
		r.rulesets[path] = text
	}
	return r.rulesets[path], nil
}

// learnFacts describes a host for the manifest, once; the device, once for each image.
func (t *Trial) learnFacts(ctx context.Context, n *lab.Node) error {
	r, name := t.runner, n.Spec.Name
	if noted, ok := n.Host.(interface{ Notes() []string }); ok {
		r.note(noted.Notes()...)
	}
	if image := t.Case.Device.Image; name == experiment.DUT && image != "" {
		name += " " + r.Experiment.Relative(image)
	}
	r.mu.Lock()
	_, known := r.facts[name]
	if !known {
		r.facts[name] = nil
	}
	r.mu.Unlock()
	if known {
		return nil
	}
	facts, err := netconf.Facts(ctx, n.Host)
	if err == nil && len(ports(n)) > 0 && t.port(n, ports(n)[0]).Driver != "" {
		facts["driver"] = t.port(n, ports(n)[0]).Driver
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.facts[name] = facts; err != nil {
		delete(r.facts, name)
	}
	return err
}

// checkMTU refuses frames that a device which Twice doesn't configure can't take.
func (t *Trial) checkMTU() error {
	dut, need := t.Node(experiment.DUT), t.Case.MTU()
	if dut == nil || t.Case.Device.Mode != experiment.Custom {
		return nil
	}
	if mtu := t.port(dut, dut.Spec.In).MTU; mtu != 0 && mtu < need {
		return fault.Inputf("%s needs an MTU of %d, and %s on the device has %d; raise it in a startup step, or use a size of at most %d",
			t.Case.At("traffic.size"), need, dut.Spec.In, mtu, mtu+18)
	}
	return nil
}

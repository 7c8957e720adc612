package trial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/lab/netconf"
	"twice/internal/lab/traffic"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
)

func (t *Trial) note(notes ...string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.Notes = append(t.Notes, notes...)
}

func (t *Trial) apply(ctx context.Context, n *lab.Node, changes []device.Change) error {
	notes, err := netconf.Apply(ctx, n.Host, changes, n.Log)
	t.note(notes...)
	if err != nil {
		return SetUpError{err, fault.Input}
	}
	return nil
}

// setBoot writes the settings that the coming restart brings into force.
func (t *Trial) setBoot(ctx context.Context) error {
	return lab.All(t.Nodes, func(n *lab.Node) error {
		settings := t.Case.Tuning[n.Spec.Name].Boot
		if len(settings) == 0 || n.Host.Info().Disposable { // a guest was started with them
			return nil
		}
		changes, err := device.Boot(n.Host.Info().System, settings)
		if err != nil {
			return err
		}
		return t.apply(ctx, n, changes)
	})
}

// checkBoot makes sure that the boot settings are in force. Otherwise two cases would measure the same.
func (t *Trial) checkBoot(ctx context.Context) error {
	return lab.All(t.Nodes, func(n *lab.Node) error {
		settings, system := t.Case.Tuning[n.Spec.Name].Boot, n.Host.Info().System
		if len(settings) == 0 || n.Host.Info().Disposable {
			return nil
		}
		booted, err := netconf.Output(ctx, n.Host, device.BootedScript(system))
		if err != nil {
			return err
		}
		return host.Named(n.Spec.Name, device.CheckBooted(system, settings, booted))
	})
}

// configure sets up the hosts. It runs before startup, so that steps can build
// on it, and again as the last chance for hosts whose ports the steps create.
func (t *Trial) configure(ctx context.Context, last bool) error {
	if last && !t.has(experiment.Startup) && len(t.configured) == len(t.Nodes) {
		return nil
	}
	if err := t.findPorts(ctx); err != nil {
		return err
	}
	var due lab.Nodes
	for _, n := range t.Nodes {
		err := missingPort(n)
		if err != nil && last {
			return err
		}
		if err == nil && !slices.Contains(t.configured, n) {
			due = append(due, n)
		}
	}
	if len(t.configured)+len(due) < len(t.Nodes) { // the device needs the testers' MAC addresses
		due = slices.DeleteFunc(due, func(n *lab.Node) bool { return n.Spec.Name == experiment.DUT })
	}
	t.configured = append(t.configured, due...)
	rig, enclosed := t.Rig.(lab.Enclosed)
	hostWide := func(c device.Change) bool { return enclosed && c.User && c.Outside }
	var machines []device.Change // for the machine around the hosts
	err := lab.All(due, func(n *lab.Node) error {
		changes, err := t.changes(n)
		if err != nil {
			return err
		}
		t.mu.Lock()
		for _, c := range changes {
			if hostWide(c) {
				machines = append(machines, c)
			}
		}
		t.mu.Unlock()
		if err := t.apply(ctx, n, slices.DeleteFunc(changes, hostWide)); err != nil {
			return err
		}
		return t.describe(ctx, n)
	})
	if err != nil || len(machines) == 0 {
		return err
	}
	// Only now, as the rules may have loaded the module that has the setting.
	machine, err := rig.Machine(ctx)
	if err != nil {
		return err
	}
	return t.apply(ctx, &lab.Node{Host: machine, Log: due[0].Log}, machines)
}

// findPorts reads the hosts' ports, and plans the path again with what they show.
func (t *Trial) findPorts(ctx context.Context) error {
	err := lab.All(t.Nodes, func(n *lab.Node) error {
		found, err := netconf.Ports(ctx, n.Host)
		if n.Ports == nil {
			n.Ports = map[string]device.Port{}
		}
		maps.Copy(n.Ports, found) // a jail or a user-space driver may have taken one since
		return err
	})
	found := t.Path.Lab
	found.Hosts = nil
	for _, n := range t.Rig.Nodes() {
		spec := *n.Spec
		spec.MAC = cmp.Or(spec.MAC, n.Ports[cmp.Or(spec.Port, spec.In)].MAC)
		spec.MACOut = cmp.Or(spec.MACOut, n.Ports[spec.Out].MAC)
		found.Hosts = append(found.Hosts, &spec)
	}
	t.Path = path.Plan(found, t.Case)
	return err
}

func missingPort(n *lab.Node) error {
	for _, name := range n.Spec.Ports() {
		if _, ok := n.Ports[name]; !ok && !traffic.OwnsPort(n.Spec) {
			return fmt.Errorf("%s: host %s has no port %q; it has %s", n.Spec.Place, n.Spec.Name, name,
				strings.Join(slices.Sorted(maps.Keys(n.Ports)), ", "))
		}
	}
	return nil
}

// changes lists all that Twice sets on a host for this case.
func (t *Trial) changes(n *lab.Node) (changes []device.Change, err error) {
	system, hop, ports := n.Host.Info().System, t.Hop(n.Spec.Name), n.Spec.Ports()
	switch {
	case traffic.OwnsPort(n.Spec):
		ports = nil
	case len(ports) == 0:
	case hop == t.Peer:
		t.note("The peer has no core of its own, so the rates include its work, such as the far end of a tunnel.")
		changes, err = device.Plan(device.Setup{
			System: system, Device: experiment.Device{Mode: experiment.Route},
			In: hop.Before, Out: hop.After, MTU: hop.MTU, Disposable: true, Namespace: true,
		})
	case hop != t.Device:
		changes, err = device.Tester(system, slices.Concat(hop.Before, hop.After), hop.MTU)
	case len(t.Streams) > 0: // else the lab is for kinds that use no path
		changes, err = t.deviceChanges(n.Host.Info())
	}
	tuning, tuningErr := device.Tune(system, ports, t.Case.Tuning[n.Spec.Name])
	return append(changes, tuning...), errors.Join(err, tuningErr)
}

func (t *Trial) deviceChanges(info host.Info) ([]device.Change, error) {
	if t.Case.Device.Firewall == "iptables-legacy" && !info.Disposable && t.Device.Restart == "none" {
		t.note(`iptables-legacy leaves its hooks in the path, and every later trial pays for them; give the device restart = "reboot".`)
	}
	if err := device.CheckCase(info.System, t.Case); err != nil {
		return nil, err
	}
	listed, note := t.Listed()
	t.note(note)
	t.note(t.IdleRoutes())
	return device.Plan(device.Setup{
		System:     info.System,
		Device:     t.Case.Device,
		Rules:      t.RuleFile,
		In:         t.Device.Before,
		Out:        t.Device.After,
		MTU:        t.MTU,
		Flows:      t.Case.Flows(),
		Answered:   len(t.Answers) > 0 || t.Case.Has(experiment.Established),
		Fills:      t.Kind.Fills,
		Listed:     listed,
		CPUs:       t.Device.CPUs,
		Built:      t.Own,
		Disposable: info.Disposable,
		Namespace:  t.Info.Namespaces,
	})
}

// checkMTU refuses frames that a device which Twice doesn't configure can't take.
func (t *Trial) checkMTU() error {
	dut := t.Nodes.Named(experiment.DUT)
	if dut == nil || t.Case.Device.Mode != experiment.Custom {
		return nil
	}
	if mtu := dut.Ports[dut.Spec.In].MTU; mtu != 0 && mtu < t.MTU {
		return fault.Inputf("%s needs an MTU of %d, and %s on the device has %d; raise it in a startup step, or use a size of at most %d",
			t.Case.At("traffic.size"), t.MTU, dut.Spec.In, mtu, mtu+18)
	}
	return nil
}

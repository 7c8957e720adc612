package trial

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"twice/internal/base/lists"
	"twice/internal/base/wording"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/lab/netconf"
	"twice/internal/packet/ether"
	"twice/internal/results"
)

// describe learns a host's facts, if they are wanted. A device that boots for each trial may have another kernel each time.
func (t *Trial) describe(ctx context.Context, n *lab.Node) error {
	if h, ok := n.Host.(host.Remote); ok {
		t.note(h.Notes()...)
	}
	wanted, subject := t.HostFacts[n.Spec.Name], n == t.subject()
	boots := n.Spec.Restarts() || t.Own && !t.Info.Namespaces
	if wanted == nil && !(subject && boots) {
		return nil
	}
	facts, err := netconf.Facts(ctx, n.Host)
	if err != nil {
		return err
	}
	if driver := n.Ports[cmp.Or(n.Spec.Ports()...)].Driver; driver != "" {
		facts["driver"] = driver
	}
	if wanted != nil {
		maps.Copy(wanted, facts)
	}
	if subject {
		t.Record.Device = results.DeviceOf(facts)
	}
	return nil
}

// subject returns the host that is measured, which is nil for a closed box.
func (t *Trial) subject() *lab.Node {
	if t.Case.Device.Mode == experiment.Wire {
		return t.Nodes.Named(experiment.Source)
	}
	return t.Nodes.Named(experiment.DUT)
}

// describePorts names the device's ports with their drivers, or else the testers'.
func (t *Trial) describePorts() string {
	nodes, place := lab.Nodes{t.subject()}, ""
	if nodes[0] == nil {
		nodes, place = t.Nodes, "a closed box between "
	} else if t.Device == nil {
		nodes, place = t.Nodes, "a wire between "
	}
	var byCard lists.Groups[string, string]
	for _, n := range nodes {
		for _, name := range n.Spec.Ports() {
			port := n.Ports[name]
			card := cmp.Or(port.Driver, "unknown driver")
			if port.Speed > 0 {
				card += ", " + ether.Rate{Value: port.Speed, Unit: ether.Bits}.String()
			}
			byCard.Add(card, name)
		}
	}
	var parts []string
	for _, card := range byCard.Keys {
		parts = append(parts, fmt.Sprintf("%s (%s)", wording.Series(byCard.Of[card]), card))
	}
	if parts == nil {
		return ""
	}
	return place + wording.Series(parts)
}

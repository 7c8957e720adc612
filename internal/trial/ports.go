package trial

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"twice/internal/base/clock"
	"twice/internal/lab"
	"twice/internal/lab/netconf"
	"twice/internal/lab/traffic"
	"twice/internal/packet/driver"
	"twice/internal/plan/device"
)

// linkPatience allows for 10GBASE-T, and for a card that a new setting or an XDP program has reset.
const linkPatience = time.Minute

// awaitLinks waits until every card on the path has its link.
func (t *Trial) awaitLinks(ctx context.Context) error {
	deadline := time.Now().Add(linkPatience)
	return lab.All(t.Nodes, func(n *lab.Node) error {
		ports := slices.DeleteFunc(n.Spec.Ports(), func(name string) bool { return !n.Ports[name].Physical })
		for len(ports) > 0 {
			found, err := netconf.Ports(ctx, n.Host)
			if err != nil {
				return err
			}
			maps.Copy(n.Ports, found) // with the speed that was negotiated
			// One that a program has taken from the kernel is down, or gone.
			ports = slices.DeleteFunc(ports, func(name string) bool { return found[name].Carrier || !found[name].Up })
			if len(ports) == 0 {
				break
			}
			if time.Now().After(deadline) {
				return fmt.Errorf("%s: the port %s of host %s has no link after %v; check the cable, and that the far end is up",
					n.Spec.Place, ports[0], n.Spec.Name, linkPatience)
			}
			if err := clock.Sleep(ctx, 200*time.Millisecond); err != nil {
				return err
			}
		}
		return nil
	})
}

// pinInterrupts comes after all that may restart a port.
func (t *Trial) pinInterrupts(ctx context.Context) error {
	return lab.All(t.Nodes, func(n *lab.Node) error {
		if traffic.OwnsPort(n.Spec) {
			return nil
		}
		system, port := n.Host.Info().System, n.Ports[n.Spec.Port]
		p := device.Pinning{Asked: t.Case.Tuning[n.Spec.Name].NIC.CPUs, CPUs: n.Spec.CPUs}
		p.Tester = port.Physical || driver.Named(system, port.Driver).Hypervisor
		if t.Hop(n.Spec.Name) == t.Device && !t.Info.Namespaces {
			p.Cores = t.Case.Device.Cores
		}
		return t.apply(ctx, n, device.Pins(system, n.Spec.Ports(), p))
	})
}

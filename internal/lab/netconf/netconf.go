// Package netconf makes the changes of package device on a host, and reads the
// host's ports, counters and facts.
//
// An agent on Linux does that with system calls. But only sh can record how to
// undo a change, so a host that outlives the trial is changed through sh.
package netconf

import (
	"context"
	"fmt"
	"io"
	"maps"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/lab/host"
	"twice/internal/lab/host/rpc"
	"twice/internal/packet/guard"
	"twice/internal/plan/device"
)

// The agent's methods.
const (
	ApplyMethod rpc.Method[[]device.Change, Applied]         = "netconf.apply"
	PortsMethod rpc.Method[struct{}, map[string]device.Port] = "netconf.ports"
	CountMethod rpc.Method[CountRequest, device.Counters]    = "netconf.count"
)

// Applied lists the changes that failed. Only the last can have stopped the rest.
type Applied struct {
	Failures []device.Failure
	Notes    []string
}

// CountRequest asks for the counters of ports, and of the state table.
type CountRequest struct {
	Ports []string
	State bool
}

// linuxAgent returns the connection to a host's agent, if it has one on Linux.
func linuxAgent(h host.Host) *rpc.Conn {
	if agent, ok := h.(host.Served); ok && h.Info().System == device.Linux {
		return agent.Conn()
	}
	return nil
}

// Guard refuses ports that carry a host's default route. byFlag says whether
// --default-route would allow them.
func Guard(ctx context.Context, h host.Host, byFlag bool, ports ...string) error {
	script := device.RoutesScript(h.Info().System)
	if script == "" {
		return host.Named(h.Info().Name, fault.Unsupportedf("Twice can't read the routes of %s", h.Info().System))
	}
	text, err := Output(ctx, h, script)
	if err != nil {
		return err
	}
	routes := guard.Parse(string(text))
	for _, port := range ports {
		if err := routes.Port(port, byFlag); err != nil {
			return host.Named(h.Info().Name, err)
		}
	}
	return nil
}

// Apply makes the changes in order, and lists them in log, which may be nil.
// Unless the host is disposable, it first journals how to undo them, so a trial
// must be open. The notes name each knob that was skipped and each fallback.
func Apply(ctx context.Context, h host.Host, changes []device.Change, log io.Writer) (notes []string, err error) {
	if len(changes) == 0 {
		return nil, nil
	}
	a := &applier{host: h, log: log}
	if log == nil {
		a.log = io.Discard
	}
	for _, c := range changes {
		if c.Lasting && h.Info().Disposable {
			// The local lab shares its files with the machine.
			return nil, host.Named(h.Info().Name, fault.Unsupportedf("cannot %s: the host has no boot loader of its own; "+
				"use a lab whose host is a machine that reboots", c))
		}
		if (c.Kind == device.Bridge || c.Kind == device.Jail) && !h.Info().Disposable {
			if err := Guard(ctx, h, false, c.Ports...); err != nil {
				return nil, err
			}
		}
	}
	if linuxAgent(h) != nil && h.Info().Disposable {
		err = a.call(ctx, changes)
		return a.notes, err
	}
	for _, batch := range device.Batches(h.Info().System, changes) {
		if err := a.script(ctx, batch); err != nil {
			return a.notes, err
		}
	}
	return a.notes, nil
}

// Ports returns the host's interfaces by name.
func Ports(ctx context.Context, h host.Host) (map[string]device.Port, error) {
	if conn := linuxAgent(h); conn != nil {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		ports, err := PortsMethod.Call(ctx, conn, struct{}{})
		return ports, host.Named(h.Info().Name, err)
	}
	output, err := Output(ctx, h, device.PortsScript(h.Info().System))
	if err != nil {
		return nil, err
	}
	ports, err := device.ParsePorts(h.Info().System, output)
	return ports, host.Named(h.Info().Name, err)
}

// Count reads the counters of the host and its ports, also in a jail. d is nil
// on a host that is not the device.
func Count(ctx context.Context, h host.Host, ports []string, d *experiment.Device) (device.Counters, error) {
	system := h.Info().System
	agent, served := h.(host.Served)
	jailed := d != nil && d.Jail
	agentCounts := system == device.Linux || system == device.FreeBSD && !jailed
	if !served || !agentCounts {
		return countBy(ctx, h, device.CountScript(system, ports, d), ports)
	}
	limited, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	counters, err := CountMethod.Call(limited, agent.Conn(), CountRequest{ports, d != nil})
	if err != nil || d == nil || !SlowState(h, *d) {
		return counters, host.Named(h.Info().Name, err)
	}
	state, err := countBy(ctx, h, device.StateScript(system, *d), nil)
	maps.Copy(counters, state)
	return counters, err
}

// SlowState reports whether Count takes much longer for a device's state table, as it must start the firewall's tools.
func SlowState(h host.Host, d experiment.Device) bool {
	return h.Info().System != device.Linux && device.StateScript(h.Info().System, d) != ""
}

func countBy(ctx context.Context, h host.Host, script string, ports []string) (device.Counters, error) {
	output, err := Output(ctx, h, script)
	if err != nil {
		return nil, err
	}
	counters, err := device.ParseCount(h.Info().System, ports, output)
	return counters, host.Named(h.Info().Name, err)
}

// Facts describes the host, with the keys of device.ParseFacts.
func Facts(ctx context.Context, h host.Host) (map[string]string, error) {
	output, err := Output(ctx, h, device.FactsScript(h.Info().System))
	if err != nil {
		return nil, err
	}
	return device.ParseFacts(h.Info().System, output), nil
}

// Managers returns the programs that also look after a host's ports or its firewall.
func Managers(ctx context.Context, h host.Host, ports []string) ([]device.Manager, error) {
	if h.Info().System != device.Linux || h.Info().Disposable {
		return nil, nil
	}
	output, err := Output(ctx, h, device.ManagersScript(ports))
	return device.ParseManagers(string(output)), err
}

// Prove records a host's state, and journals a comparison with that. Undo scripts run newest first,
// so it comes after the undoing of every later change.
// It returns the folders in which earlier trials have kept what they could not restore.
func Prove(ctx context.Context, h host.Host, p device.Proof) (kept []string, err error) {
	if err := h.Journal(ctx, host.Undo{What: "the trial", Script: p.After()}); err != nil {
		return nil, err
	}
	output, err := Output(ctx, h, p.Before())
	return strings.FieldsFunc(string(output), func(r rune) bool { return r == '\n' }), err
}

// Missing names the tools that the host lacks, and their packages, in an error
// that matches errors.ErrUnsupported.
func Missing(ctx context.Context, h host.Host, tools []device.Tool) error {
	if len(tools) == 0 {
		return nil
	}
	var script strings.Builder
	for _, tool := range tools {
		fmt.Fprintf(&script, "command -v %s >/dev/null || printf '%%s\\n' %s\n", shell.Quote(tool.Name), shell.Quote(tool.Lacking()))
	}
	output, err := Output(ctx, h, script.String())
	if lacks := strings.TrimSpace(string(output)); err == nil && lacks != "" {
		return host.Named(h.Info().Name, fault.Unsupportedf("%s", strings.ReplaceAll(lacks, "\n", "; ")))
	}
	return err
}

// Output returns what a script prints, which must succeed.
func Output(ctx context.Context, h host.Host, script string) ([]byte, error) {
	return run(ctx, h, script, nil, readTimeout)
}

// Filter is Output for a script that reads input.
func Filter(ctx context.Context, h host.Host, script string, input []byte) ([]byte, error) {
	return run(ctx, h, script, input, readTimeout)
}

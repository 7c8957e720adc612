package device

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/experiment"
)

// Check says why a system can't be the device d, and what would work instead.
// The error matches errors.ErrUnsupported.
func Check(system string, d experiment.Device) error {
	switch {
	case d.Mode == experiment.Custom && d.Asks(experiment.SetUp) != nil:
		return fault.Unsupportedf(`with dut.mode = "custom" Twice configures nothing, so no %s: `+
			`set it up in a startup step, or use "route"`, d.Asks(experiment.SetUp)[0])
	case d.Mode == experiment.Custom, d.Mode == experiment.Wire:
		return nil
	}
	if err := known(system); err != nil {
		return err
	}
	sys := systemNamed(system)
	name, names := firewallName(sys, d), firewallNames(sys)
	switch {
	case name != none && !slices.Contains(names, name) && d.Ruleset != "":
		return fault.Unsupportedf("%s is for %s, which %s lacks: use a lab with %s as the device",
			filepath.Base(d.Ruleset), name, sys, systemsWith(name))
	case name != none && !slices.Contains(names, name):
		return fault.Unsupportedf(`%s has no %s: set dut.firewall to "%s"`, sys, name, strings.Join(names, `" or "`))
	case name == none && d.Asks(experiment.Filter) != nil:
		return fault.Unsupportedf(`dut.firewall = "none" loads no rules: leave it out, or name %q`, names[0])
	}
	if err := sys.check(d, name); err != nil {
		return err
	}
	switch {
	case d.NAT && (d.Mode == experiment.Bridge || d.Mode == experiment.Receive):
		return fault.Unsupportedf(`dut.nat needs a router, and dut.mode is %q: use "route" or "bridge-route"`, d.Mode)
	case d.Routes > 0 && d.Mode == experiment.Bridge:
		return fault.Unsupportedf(`a bridge looks up no routes: leave dut.routes out, or use dut.mode = "bridge-route"`)
	case d.RouteFile != nil && d.Mode == experiment.Bridge:
		return fault.Unsupportedf(`a bridge looks up no routes: leave dut.route_file out, or use dut.mode = "bridge-route"`)
	case d.Jail && d.Mode == experiment.Receive:
		return fault.Unsupportedf(`the sink can't follow its port into a jail: leave dut.jail out, or use dut.mode = "route"`)
	}
	return nil
}

// CheckCase is Check, at the line that asks for what the system can't be.
func CheckCase(system string, c *experiment.Case) error {
	err := Check(system, c.Device)
	if place := cmp.Or(c.Places["dut.firewall"], c.Places["dut.mode"]); err != nil && place != "" {
		err = fmt.Errorf("%s: %w", place, err)
	}
	return fault.As(fault.Input, err)
}

// Tool is a program, and the package that has it on Debian. Programs of a
// BSD's base system have no package.
type Tool struct{ Name, Package string }

// Lacking says that the tool is missing, and how to get it.
func (t Tool) Lacking() string {
	if t.Package == "" {
		return fmt.Sprintf("the program %s is missing: install it from the base system", t.Name)
	}
	return fmt.Sprintf("the program %s is missing: install the package %s", t.Name, t.Package)
}

func toolNamed(name string) Tool {
	switch {
	case name == "nft":
		return Tool{name, "nftables"}
	case name == "ip":
		return Tool{name, "iproute2"}
	case name == "ipset", name == "ethtool", name == "conntrack":
		return Tool{name, name}
	case strings.Contains(name, "tables-"):
		return Tool{name, "iptables"}
	}
	return Tool{Name: name}
}

// Tools returns the programs that d needs on any host of a system. A Linux
// host that outlives the trial also needs ip, and some cases ethtool or
// conntrack; the change that uses one names it when it is missing.
func Tools(system string, d experiment.Device) (tools []Tool) {
	if f := firewallOf(systemNamed(system), d); f != nil && d.Mode != experiment.Custom {
		for _, name := range f.tools(d) {
			tools = append(tools, toolNamed(name))
		}
	}
	return tools
}

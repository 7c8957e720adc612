package device

import (
	"fmt"

	"twice/internal/base/fault"
	"twice/internal/base/shell"
	"twice/internal/experiment"
)

// The systems that Twice can configure, named as in GOOS.
const (
	Linux   = "linux"
	FreeBSD = "freebsd"
	OpenBSD = "openbsd"
)

var systems = map[string]system{Linux: linux{}, FreeBSD: freeBSD{}, OpenBSD: openBSD{}}

// system is all that differs between operating systems.
type system interface {
	fmt.Stringer
	planner
	speller
	reader
}

// planner chooses a system's changes.
type planner interface {
	// firewalls lists those that it has, its own first.
	firewalls() []firewall
	// check says why it can't be the device d.
	check(d experiment.Device, firewall string) error
	// prepare loads what the kernel won't load by itself.
	prepare(p *plan)
	// switchIPv6 turns that on or off for an interface.
	switchIPv6(p *plan, link string, on bool)
	forward(p *plan, family int)
	// fastPath comes after all else, with dut.mode = "fast".
	fastPath(p *plan)
	// vlanName returns the interface that carries a port's VLAN.
	vlanName(port string, vlan int) string
	// bridge makes a host's nth, and returns the interfaces that take its addresses and meet the firewall.
	bridge(p *plan, n int, members []string) (addressed string, filtered []string)
	// sysctl returns the change that sets one, and whether it has such a name's form.
	sysctl(name, value string) (c Change, wellNamed bool)
	// setsInJail reports whether a jail can set a key of dut.nic.
	setsInJail(key string) bool
	// pin returns the scripts that deal a port's interrupts out, and that save where they are.
	pin(port string) (do, save string, outside bool)
	hush(port string) Change
	boot(settings map[string]string) ([]Change, error)
	// askBooted returns a script that prints the settings in force, and notBooted says why one isn't among them.
	askBooted() string
	notBooted(name, value, booted string) string
}

// speller writes changes in sh.
type speller interface {
	spell(c Change) spelling
	// rename returns the command that gives a port another name, or "" where none does.
	rename(from, to string) string
	// findJail sets $enter to the command prefix that enters the jail, if there is one.
	findJail() string
}

// reader asks a host about itself, and reads the sections of the answer.
type reader interface {
	// routes returns a script whose output is for guard.Parse.
	routes() string
	// askPorts also returns the program that it needs.
	askPorts(q *query) (tool string)
	readPorts(system string, s map[string]string) map[string]Port
	// askCounters gets no firewall for a host that is not the device, and may get none for the device.
	askCounters(q *query, ports []string, isDevice bool, f firewall)
	readCounters(c Counters, s map[string]string, ports []string)
	// look returns a script that prints a line for each setting that a trial must leave as it is,
	// and dump one that saves the firewalls in the working folder, each as its own tool would load it.
	// On Linux that also lists the ports that have no shaper.
	look(sysctls []string) string
	dump() string
	askFacts(q *query)
	readFacts(facts, s map[string]string)
}

// systemNamed never returns nil, as even a host that Twice can't configure may run steps.
func systemNamed(name string) system {
	if s, ok := systems[name]; ok {
		return s
	}
	return unknown{name: name}
}

// unknown is any other system. It is asked in the words that most have, and never changed.
type unknown struct {
	bsd
	name string
}

func (u unknown) String() string        { return u.name }
func (unknown) firewalls() []firewall   { return nil }
func (unknown) routes() string          { return "" }
func (u unknown) spell(Change) spelling { return lacks("Twice can't configure " + u.name) }

func (u unknown) check(experiment.Device, string) error { return known(u.name) }

func known(system string) error {
	if systems[system] == nil {
		return fault.Unsupportedf("Twice configures Linux, FreeBSD and OpenBSD, not %s: "+
			`set dut.mode = "custom" and configure the host in steps`, system)
	}
	return nil
}

// lacks is the spelling of a change that a system can't make.
func lacks(why string) spelling { return spelling{do: "absent " + shell.Quote(why)} }

// Rename returns a script that gives ports new names, each pair the old and the new.
func Rename(system string, pairs ...[2]string) (string, error) {
	// By way of other names, as one port may get that of another.
	sys := systemNamed(system)
	var away, back string
	for i, pair := range pairs {
		from, between, to := pair[0], fmt.Sprint("twice-port", i), pair[1]
		if to == "" || to == from {
			continue
		}
		if sys.rename(from, between) == "" {
			return "", fault.Unsupportedf("%s can't rename its ports; remove dut.in and dut.out", sys)
		}
		away += sys.rename(from, between) + "\n"
		back += sys.rename(between, to) + "\n"
	}
	return away + back, nil
}

// InJail reports whether a sysctl has a value of its own in a jail or a network namespace.
func InJail(system, sysctl string) bool {
	c, _ := systemNamed(system).sysctl(sysctl, "")
	return !c.Outside
}

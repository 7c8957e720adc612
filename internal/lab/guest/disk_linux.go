package guest

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/guest/qemu"
	"twice/internal/lab/host"
	"twice/internal/lab/netconf"
	"twice/internal/lab/remote"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
)

// sshLink is a remote lab of one host: the system on a guest's disk.
type sshLink struct {
	config *os.File
	lab    lab.Lab
	rig    lab.Rig
}

func (s *sshLink) close() {
	if s.lab != nil {
		s.lab.Close()
	}
	s.config.Close()
}

// sshConfig leads ssh through Relay. Nothing else can reach or stand in for
// that guest, and its host key may be new at each boot, so the key is not checked.
func sshConfig(vm *experiment.VM, machine int) string {
	text := fmt.Sprintf("ProxyCommand %s agent --relay %d\n", ownPath("exe"), machine) +
		"StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nGlobalKnownHostsFile /dev/null\nLogLevel ERROR\n"
	identity := func(path string) string {
		return `IdentityFile "` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%").Replace(path) + "\"\n"
	}
	if vm.Key != "" {
		return text + identity(vm.Key) + "IdentitiesOnly yes\n"
	}
	// In a user namespace, ssh would look in root's home.
	for _, kind := range []string{"ed25519", "ecdsa", "rsa"} {
		if home, err := os.UserHomeDir(); err == nil {
			text += identity(home + "/.ssh/id_" + kind)
		}
	}
	return text
}

// bootDisk boots a system from a snapshot of its disk, and reaches it by ssh.
func (g *guest) bootDisk(ctx context.Context, config qemu.Config, dir string) (err error) {
	config.Memory = cmp.Or(config.Memory, 2<<30)
	if g.machine, err = qemu.Start(ctx, g.lab.program, config, &g.files, g.cpus, g.console); err != nil {
		return err
	}
	file, err := memoryFile("ssh_config")
	if err != nil {
		return err
	}
	g.ssh = &sshLink{config: file}
	given := g.given
	if _, err := file.WriteString(sshConfig(given.VM, g.machine.Pid)); err != nil {
		return err
	}
	user := cmp.Or(given.VM.User, "root")
	spec := &experiment.Host{
		Name: given.Name, Place: given.Place, NoAgent: given.NoAgent, Restart: given.Restart,
		SSH: user + "@guest", SSHConfig: ownPath(fmt.Sprint("fd/", file.Fd())), Sudo: given.Sudo || user != "root",
	}
	if bootsTwice(g.c, given.Name) {
		spec.Restart = "reboot"
	}
	if err := g.awaitSSH(ctx, *spec); err != nil {
		return err
	}
	// The agent is copied at every boot, which is not worth a line each time.
	g.ssh.lab, err = remote.New(&experiment.Lab{Name: g.lab.File.Name, Hosts: []*experiment.Host{spec}}, nil)
	if err != nil {
		return err
	}
	g.ssh.rig, err = g.ssh.lab.Start(ctx, &path.Path{Case: &experiment.Case{Name: g.c.Name}}, dir)
	if err != nil {
		return err
	}
	return g.findPorts(ctx)
}

// bootsTwice reports whether a case changes a host's disk, which takes a reboot to come into force.
func bootsTwice(c *experiment.Case, name string) bool {
	return len(c.Tuning[name].Boot) > 0 || len(c.Steps[name][experiment.Prepare]) > 0
}

func (g *guest) awaitSSH(ctx context.Context, spec experiment.Host) error {
	booting, booted := g.machine.Booting(ctx, cmp.Or(g.lab.boot, diskBootTimeout))
	defer booted()
	spec.NoAgent = true // copying it is no part of the boot
	h, err := host.Dialer{Spec: &spec}.Await(booting, 24*time.Hour)
	if err != nil {
		return cmp.Or(context.Cause(booting), fmt.Errorf("%w\nA disk image must let vm.user in with vm.key (%s)",
			err, spec.Place))
	}
	return h.Close()
}

// findPorts learns what the system calls the guest's ports.
func (g *guest) findPorts(ctx context.Context) error {
	g.node.Host = g.ssh.rig.Nodes()[0].Host
	ports, err := netconf.Ports(ctx, g.node.Host)
	if err != nil {
		return err
	}
	spec := g.node.Spec
	wanted := []struct {
		name *string
		mac  string
	}{{&spec.Port, spec.MAC}, {&spec.In, spec.MAC}, {&spec.Out, spec.MACOut}}
	for _, w := range wanted {
		if *w.name == "" {
			continue
		}
		*w.name = portWith(ports, w.mac)
		if *w.name == "" {
			return fault.Devicef("the guest's system shows no port with the address %s; "+
				"it needs a driver for %s, or choose another vm.nic",
				w.mac, qemu.Model(g.given.VM.NIC))
		}
	}
	return g.rename(ctx, spec.In, spec.Out)
}

// portWith returns the name of the port that has an address, or "".
func portWith(ports map[string]device.Port, mac string) (shortest string) {
	for name, port := range ports {
		// A VLAN interface has its port's address, and a longer name.
		if port.MAC == mac && (shortest == "" || len(name) < len(shortest)) {
			shortest = name
		}
	}
	return shortest
}

func (g *guest) reboot(ctx context.Context, log io.Writer) error {
	booting, booted := g.machine.Booting(ctx, cmp.Or(g.lab.boot, diskBootTimeout))
	defer booted()
	if err := g.ssh.rig.Restart(booting, log); err != nil {
		return cmp.Or(context.Cause(booting), err)
	}
	if g.ssh.rig.Nodes()[0].Host == g.node.Host {
		return nil
	}
	return g.findPorts(ctx)
}

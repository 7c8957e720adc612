package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/guest/qemu"
	"twice/internal/lab/host"
	"twice/internal/lab/local"
	"twice/internal/lab/netconf"
	"twice/internal/lab/remote"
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
func (r *rig) bootDisk(ctx context.Context, config qemu.Config, cpus qemu.CPUs, dir string) (err error) {
	config.Memory = cmp.Or(config.Memory, 2<<30)
	if r.machine, err = qemu.Start(ctx, r.lab.program, config, &r.files, cpus, r.console); err != nil {
		return err
	}
	file, err := memoryFile("ssh_config")
	if err != nil {
		return err
	}
	r.ssh = &sshLink{config: file}
	given := r.lab.dut
	if _, err := file.WriteString(sshConfig(given.VM, r.machine.Pid)); err != nil {
		return err
	}
	user := cmp.Or(given.VM.User, "root")
	spec := &experiment.Host{
		Name: given.Name, Place: given.Place, NoAgent: given.NoAgent, Restart: given.Restart,
		SSH: user + "@guest", SSHConfig: ownPath(fmt.Sprint("fd/", file.Fd())), Sudo: given.Sudo || user != "root",
	}
	if bootsTwice(r.c) {
		spec.Restart = "reboot"
	}
	if err := r.awaitSSH(ctx, *spec); err != nil {
		return err
	}
	// The agent is copied at every boot, which is not worth a line each time.
	if r.ssh.lab, err = remote.New(&experiment.Lab{Name: r.lab.File.Name, Hosts: []*experiment.Host{spec}}, nil); err != nil {
		return err
	}
	if r.ssh.rig, err = r.ssh.lab.Start(ctx, &path.Path{Case: &experiment.Case{Name: r.c.Name}}, dir); err != nil {
		return err
	}
	return r.findPorts(ctx)
}

// bootsTwice reports whether a case changes its disk, which takes a reboot to come into force.
func bootsTwice(c *experiment.Case) bool {
	return len(c.Tuning[experiment.DUT].Boot) > 0 || len(c.Steps[experiment.DUT][experiment.Prepare]) > 0
}

func (r *rig) awaitSSH(ctx context.Context, spec experiment.Host) error {
	booting, booted := r.machine.Booting(ctx, cmp.Or(r.lab.boot, diskBootTimeout))
	defer booted()
	spec.NoAgent = true // copying it is no part of the boot
	h, err := host.Dialer{Spec: &spec}.Await(booting, 24*time.Hour)
	if err != nil {
		return cmp.Or(context.Cause(booting), fmt.Errorf("%w\nA disk image must let vm.user in with vm.key (%s)", err, spec.Place))
	}
	return h.Close()
}

// findPorts learns what the system calls the guest's ports.
func (r *rig) findPorts(ctx context.Context) error {
	r.dut.Host = r.ssh.rig.Nodes()[0].Host
	ports, err := netconf.Ports(ctx, r.dut.Host)
	if err != nil {
		return err
	}
	for mac, name := range map[string]*string{path.InMAC: &r.dut.Spec.In, path.OutMAC: &r.dut.Spec.Out} {
		if *name == "" {
			continue
		}
		*name = ""
		for found, port := range ports {
			// A VLAN interface has its port's address, and a longer name.
			if port.MAC == mac && (*name == "" || len(found) < len(*name)) {
				*name = found
			}
		}
		if *name == "" {
			return fault.Devicef("the guest's system shows no port with the address %s; it needs a driver for %s, or choose another vm.nic",
				mac, qemu.Model(r.lab.dut.VM.NIC))
		}
	}
	return r.rename(ctx, r.dut.Spec.In, r.dut.Spec.Out)
}

func (r *rig) reboot(ctx context.Context, log io.Writer) error {
	booting, booted := r.machine.Booting(ctx, cmp.Or(r.lab.boot, diskBootTimeout))
	defer booted()
	if err := r.ssh.rig.Restart(booting, log); err != nil {
		return cmp.Or(context.Cause(booting), err)
	}
	if r.ssh.rig.Nodes()[0].Host == r.dut.Host {
		return nil
	}
	return r.findPorts(ctx)
}

// Relay joins in and out to the sshd of the guest that a QEMU process runs. Its
// port is open only in that process's network namespace.
func Relay(machine int, in io.Reader, out io.Writer) error {
	var conn net.Conn
	err := local.Inside(machine, func() error {
		// Only a guest's namespace is without links, so a stale id leads nowhere else.
		links, err := netlink.LinkList()
		if err != nil {
			return err
		}
		for _, link := range links[1:] {
			if link.Attrs().Flags&net.FlagUp != 0 {
				return fmt.Errorf("process %d runs no guest", machine)
			}
		}
		if err = netlink.LinkSetUp(links[0]); err == nil {
			conn, err = net.Dial("tcp4", "127.0.0.1:"+strconv.Itoa(qemu.SSHPort))
		}
		return err
	})
	if err != nil {
		return err
	}
	defer conn.Close()
	go func() {
		io.Copy(conn, in)
		conn.Close()
	}()
	// QEMU accepts at once, and then asks a booting guest ever more seldom.
	conn.SetReadDeadline(time.Now().Add(5 * time.Second))
	if _, err := io.CopyN(out, conn, 1); err != nil {
		return errors.New("the guest's sshd does not answer")
	}
	conn.SetReadDeadline(time.Time{})
	if _, err = io.Copy(out, conn); errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os/exec"
	"strings"
	"time"

	"twice/internal/base/fault"
	"twice/internal/base/sched"
	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/plan/path"
)

// rig is one trial's jails. The outer one makes the epairs and lends them to those
// inside it, so that the kernel destroys them with it and the machine never sees them.
type rig struct {
	name           string
	outer, machine *host.Agent
	nodes          []*lab.Node
}

// Cores returns the CPUs that this process may use.
func Cores() ([]int, error) { return sched.Allowed() }

// lockDirs has one folder for all CPUs, as all epairs share a thread.
func lockDirs([]int) []string { return []string{"/var/empty"} }

func whyShared(cores int) string {
	if cores < 2 {
		return "with a single CPU"
	}
	return ""
}

func (l *localLab) adapt() error {
	if l.SharedCore || l.HostWide {
		return fault.Unsupportedf("--shared-core and --host-wide are for Linux's local lab; leave them out")
	}
	// All epairs share a thread, in which one live case's frames would wait behind another's.
	l.info.Live = 1
	l.info.Batches = true
	l.info.Overhead = time.Second
	l.info.Notes = []string{"One kernel thread serves all epairs, so the device's rates include the sink's reception."}
	return checkJails()
}

func checkSystem(c *experiment.Case) error {
	if c.Device.Cores > 1 {
		return fault.Unsupportedf("%s: FreeBSD's local lab forwards on one core; name real hosts with --lab", c.At("dut.cores"))
	}
	for name, t := range c.Tuning {
		for _, sysctl := range hostWide(t) {
			return fault.Unsupportedf("the sysctl %s of host %s belongs to the whole machine, and no jail can set it; "+
				"set it yourself, or name real hosts with --lab", sysctl, name)
		}
	}
	return nil
}

func (l *localLab) Start(ctx context.Context, p *path.Path, _ string) (lab.Rig, error) {
	r := &rig{name: fmt.Sprintf("twice-%08x", rand.Uint32()), nodes: l.nodesOf(p)}
	if err := r.start(ctx, p); err != nil {
		return nil, errors.Join(err, r.Stop())
	}
	return r, nil
}

// settle readies a jail's stack. ipfw would deny everything in a new one, and new
// ports must not talk, or their frames would blur the ledger.
const settle = `ifconfig lo0 inet 127.0.0.1/8 up
sysctl -i net.inet.ip.fw.enable=0 net.inet6.ip6.fw.enable=0 net.inet6.ip6.dad_count=0 net.inet6.ip6.auto_linklocal=0 >/dev/null
`

func (r *rig) start(ctx context.Context, p *path.Path) (err error) {
	// Only outside a jail can the module be loaded. It does nothing until it is used.
	said, err := exec.CommandContext(ctx, "/sbin/kldload", "-n", "if_epair").CombinedOutput()
	if err != nil {
		return fault.Unsupportedf("the local lab needs epairs, and 'kldload if_epair' fails: %s",
			cmp.Or(strings.TrimSpace(string(said)), err.Error()))
	}
	if r.outer, err = spawn(ctx, "lab", r.name, nil); err != nil {
		return err
	}
	err = lab.All(r.nodes, func(n *lab.Node) error {
		cpus := n.Spec.CPUs
		if n.Spec.Name == experiment.DUT {
			// Its core is kept free for the epairs' thread, which would starve the agent.
			cpus = nil
		}
		agent, err := spawn(ctx, n.Spec.Name, r.name+"."+n.Spec.Name, cpus)
		if err == nil {
			n.Host = agent
		}
		return err
	})
	if err != nil {
		return err
	}
	return r.cable(ctx, p.Hops)
}

// cable joins each hop to the next by an epair.
func (r *rig) cable(ctx context.Context, hops []*path.Hop) error {
	ifconfig := func(args ...string) string { return "ifconfig " + shell.Join(args...) + "\n" }
	lend := "set -e\n"
	inside := map[string]string{} // each jail's script
	plug := func(epair string, e end) {
		lend += ifconfig(epair, "ether", e.mac) + ifconfig(epair, "vnet", e.host)
		inside[e.host] += ifconfig(epair, "name", e.port) + ifconfig(e.port, "up")
	}
	for i, to := range hops[1:] {
		epair := fmt.Sprint("epair", i)
		lend += "ifconfig " + epair + " create >/dev/null\n"
		near, far := ends(hops[i], to)
		plug(epair+"a", near)
		plug(epair+"b", far)
	}
	if _, err := host.Output(ctx, r.outer, lend); err != nil {
		return fmt.Errorf("making the lab's epairs: %w", err)
	}
	return lab.All(r.nodes, func(n *lab.Node) error {
		_, err := host.Output(ctx, n.Host, "set -e\n"+settle+inside[n.Spec.Name])
		return err
	})
}

func (r *rig) Nodes() []*lab.Node { return r.nodes }

// Restart has nothing to restart, as the jails are new.
func (r *rig) Restart(context.Context, io.Writer) error { return nil }

func (r *rig) Outside(ctx context.Context) (_ host.Host, jail string, err error) {
	if r.machine == nil {
		r.machine, err = spawn(ctx, "machine", "", nil)
	}
	return r.machine, r.name + "." + experiment.DUT, err
}

func (r *rig) Stop() error {
	err := lab.All(r.nodes, func(n *lab.Node) error {
		if n.Host == nil {
			return nil
		}
		return n.Host.Close()
	})
	for _, agent := range []*host.Agent{r.machine, r.outer} {
		if agent != nil {
			err = errors.Join(err, agent.Close())
		}
	}
	return err
}

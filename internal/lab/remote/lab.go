// Package remote is the lab of a lab file: machines that exist already, reached
// by ssh or a command prefix. Connections last from trial to trial.
//
// A lab that boots its own machines can describe them as an experiment.Lab and
// wrap this one. host.Dialer.Await waits for a first boot.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/plan/path"
)

// defaultBootTimeout is how long a host has to come back, which servers with
// much memory need. The environment variable TWICE_BOOT_TIMEOUT overrides it.
const defaultBootTimeout = 10 * time.Minute

type remoteLab struct {
	file    *experiment.Lab
	members []*member
	lease   time.Duration
	boot    time.Duration
}

// New returns the lab that a lab file describes. It touches no host.
func New(file *experiment.Lab, progress io.Writer) (lab.Lab, error) {
	lease, err := host.Lease()
	if err != nil {
		return nil, err
	}
	boot, err := host.Setting("TWICE_BOOT_TIMEOUT", defaultBootTimeout)
	if err != nil {
		return nil, err
	}
	return open(file, progress, lease, boot)
}

func open(file *experiment.Lab, progress io.Writer, lease, boot time.Duration) (lab.Lab, error) {
	progress = host.Locked(progress)
	l := &remoteLab{file: file, lease: lease, boot: boot}
	for _, spec := range file.Hosts {
		switch {
		case spec.VM != nil:
			return nil, fault.Inputf("%s: host %s is a guest, which can't share a lab with remote hosts", spec.Place, spec.Name)
		case !spec.Reachable() && spec.Restarts():
			return nil, fault.Inputf("%s: host %s has a restart but no way in; add ssh or exec", spec.Place, spec.Name)
		}
		l.members = append(l.members, &member{lab: l, spec: spec, dialer: host.Dialer{Spec: spec, Progress: progress, Lease: lease}})
	}
	return l, nil
}

func reboots(spec *experiment.Host) bool { return spec.Restart == "reboot" }

func (l *remoteLab) Info() lab.Info {
	info := lab.Info{Name: "remote", Speed: l.file.Speed, Live: 1, Duration: time.Second, Overhead: time.Second}
	if l.file.Speed > 0 {
		// Only physical ports have a speed. Their queues, caches and clocks settle slowly.
		info.Duration = 10 * time.Second
	}
	machines := map[string]bool{}
	for _, spec := range l.file.Hosts {
		if spec.Reachable() {
			info.Hosts = append(info.Hosts, spec.Name)
		}
		if reboots(spec) {
			machines[fmt.Sprint(spec.SSH, spec.Exec)] = true
		}
		info.Installs = info.Installs || spec.Name == experiment.DUT && spec.Install != ""
	}
	info.Reboots = len(machines)
	if info.Reboots > 0 {
		info.Overhead += 90 * time.Second // a guess; machines reboot side by side
	}
	return info
}

func (l *remoteLab) Check(c *experiment.Case) error {
	var errs []error
	refuse := func(format string, args ...any) { errs = append(errs, fault.Unsupportedf(format, args...)) }
	for _, spec := range l.file.Hosts {
		if len(c.Tuning[spec.Name].Boot) > 0 && spec.Reachable() && !spec.Restarts() {
			refuse(`boot settings need a reboot; set restart = "reboot" at %s`, spec.Place)
		}
	}
	dut := l.file.Host(experiment.DUT)
	switch key := configuredBy(c.Device); {
	case key == "":
	case dut == nil:
		refuse("%s needs the host dut, which %s does not have", key, l.file.Name)
	case !dut.Reachable():
		refuse("%s needs a way into the host dut; give it ssh or exec at %s", key, dut.Place)
	}
	if c.Device.Image != "" && (dut == nil || dut.Install == "") {
		refuse("dut.image needs an install command for the host dut in %s", l.file.Name)
	}
	return fault.As(fault.Input, errors.Join(errs...))
}

// configuredBy names a setting that Twice can only honour from inside the device.
func configuredBy(d experiment.Device) string {
	keys := d.Asks(experiment.SetUp)
	if d.Mode == experiment.Fast || d.Mode == experiment.BridgeRoute || d.Mode == experiment.Receive {
		keys = append(keys, "dut.mode")
	}
	return cmp.Or(keys...)
}

// Reserve has nothing to do: each host gives its role to one controller, from
// the first Start until Close.
func (l *remoteLab) Reserve(ctx context.Context) (func(), error) {
	return func() {}, context.Cause(ctx)
}

func (l *remoteLab) Start(ctx context.Context, p *path.Path, dir string) (lab.Rig, error) {
	r := &rig{lab: l}
	for _, m := range l.members {
		r.nodes = append(r.nodes, &lab.Node{Spec: m.spec})
	}
	err := r.startConsoles(dir)
	if err == nil {
		err = each(l.members, func(m *member) error { return m.prepare(ctx, p.Case, dir) })
	}
	if err != nil {
		r.stopConsoles()
		return nil, r.Explain(err)
	}
	r.refresh()
	return r, nil
}

func (l *remoteLab) Close() error { return each(l.members, (*member).close) }

// each calls f for all items side by side.
func each[T any](items []T, f func(T) error) error {
	errs := make([]error, len(items))
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() { errs[i] = f(item) })
	}
	wg.Wait()
	// Joined errors take the first blame that they hold, and the rig's is the
	// safe one: it never counts against the device.
	err := errors.Join(errs...)
	ofRig := func(e error) bool { return e != nil && fault.Of(e) == fault.Rig }
	if fault.Of(err) == fault.Device && slices.ContainsFunc(errs, ofRig) {
		return fault.As(fault.Rig, err)
	}
	return err
}

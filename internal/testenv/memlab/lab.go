// Package memlab is a lab in memory, whose devices are simulated. It needs no
// privilege, and its loads take no time.
package memlab

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
)

// Lab is a lab.Lab. Set its fields before the first trial.
type Lab struct {
	// Device returns a case's device in a round. Without it nothing is lost.
	Device func(c *experiment.Case, round int) Device
	// Shell answers a host's commands. Without it all succeed, and print nothing.
	Shell func(Call) (stdout string, err error)
	// Refuse is Check.
	Refuse     func(*experiment.Case) error
	Live       int // 0 is 1
	SharedCore bool
	Seed       uint64 // of the devices' noise

	mu     sync.Mutex
	events []string
	up     int
	most   int
}

// Call is a command as a host got it.
type Call struct {
	Host, Script string
	Env          map[string]string
}

// Info implements lab.Lab.
func (l *Lab) Info() lab.Info {
	return lab.Info{
		Name: "memory", Hosts: path.Built, Live: max(1, l.Live), Duration: time.Second,
		Own: true, Namespaces: true, System: device.Linux, SharedCore: l.SharedCore,
	}
}

// Check implements lab.Lab.
func (l *Lab) Check(c *experiment.Case) error {
	if l.Refuse == nil {
		return nil
	}
	return l.Refuse(c)
}

// Reserve implements lab.Lab.
func (l *Lab) Reserve(context.Context) (func(), error) { return func() {}, nil }

// Close implements lab.Lab.
func (l *Lab) Close() error { return nil }

// Start implements lab.Lab.
func (l *Lab) Start(ctx context.Context, p *path.Path, _ string) (lab.Rig, error) {
	r := &rig{lab: l, path: p, hosts: map[string]*machine{}}
	for _, h := range p.Hops {
		m, err := newMachine(ctx, r, h)
		if err != nil {
			return nil, err
		}
		r.hosts[h.Name] = m
		r.nodes = append(r.nodes, &lab.Node{Spec: h.Host, Host: m})
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.up++
	l.most = max(l.most, l.up)
	return r, nil
}

// Events returns what has happened so far, in order, as "case: host: what".
func (l *Lab) Events() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.events)
}

// Rigs returns how many are up, and the most that ever were.
func (l *Lab) Rigs() (up, most int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.up, l.most
}

type rig struct {
	lab   *Lab
	path  *path.Path
	nodes []*lab.Node
	hosts map[string]*machine

	mu     sync.Mutex // also for the machines' counts
	device Device
	noise  *rand.Rand
}

func (r *rig) event(host, what string) {
	r.lab.mu.Lock()
	defer r.lab.mu.Unlock()
	r.lab.events = append(r.lab.events, fmt.Sprintf("%s: %s: %s", r.path.Case.Name, host, what))
}

func (r *rig) Nodes() []*lab.Node { return r.nodes }

func (r *rig) Restart(context.Context, io.Writer) error {
	r.event(experiment.DUT, "restart")
	return nil
}

func (r *rig) Stop() error {
	for _, m := range r.hosts {
		m.hangUp()
	}
	r.lab.mu.Lock()
	defer r.lab.mu.Unlock()
	r.lab.up--
	return nil
}

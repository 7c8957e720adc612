package generator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"twice/internal/base/fault"
	"twice/internal/base/sched"
	"twice/internal/packet/frame"
	"twice/internal/packet/port"
)

// Generator sends from one port. Its methods may be called from any goroutine.
type Generator struct {
	config         Config
	port           *port.Port
	mode, fallback string
	workers        []*worker
	undo           []func() error // changes to the port, taken back after the queues have closed

	closed atomic.Bool
	stop   atomic.Bool // ends the Send in progress
	busy   sync.Mutex  // held by Send and Close
}

// Open prepares a generator on a port of the calling thread's network namespace.
func Open(c Config) (*Generator, error) {
	if err := c.Check(); err != nil {
		return nil, err
	}
	p, err := port.Open(c.Port)
	if err != nil {
		return nil, err
	}
	c.Streams = slices.Clone(c.Streams)
	for i := range c.Streams {
		if c.Streams[i].SrcMAC == (frame.MAC{}) {
			c.Streams[i].SrcMAC = p.MAC
		}
	}
	g := &Generator{config: c, port: p}
	if err := g.open(); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

func (g *Generator) open() error {
	c, p := g.config, g.port
	if err := c.checkMTU(p.MTU); err != nil {
		return err
	}
	if !c.DefaultRouteOK {
		routes, err := p.Routes()
		if err := cmp.Or(err, routes.Port(p.Name, true)); err != nil {
			return err
		}
	}
	for _, cpu := range c.CPUs {
		unpin, err := sched.Pin(cpu)
		if err != nil {
			return err
		}
		unpin()
	}
	sched.MakeRoom(len(c.CPUs))
	if err := g.chooseMode(); err != nil {
		return err
	}
	if c.Probes {
		if err := g.prepareProbes(); err != nil {
			return err
		}
	}
	return g.awaitCarrier()
}

// prepareProbes readies the first thread, which sends them all.
func (g *Generator) prepareProbes() error {
	probes := &g.workers[0].probes
	probes.ringless = virtual(g.port)
	if speed := g.port.Speed(); speed > 0 {
		probes.byteTime = 8e9 * float64(len(g.workers)) / speed
	}
	return g.openProbes()
}

func (g *Generator) awaitCarrier() error {
	// An XDP program resets some cards, and 10GBASE-T takes long to regain its link.
	limit := time.Minute
	if virtual(g.port) {
		limit = time.Second
	}
	for wait := (patience{}); ; time.Sleep(5 * time.Millisecond) {
		if err := g.checkCarrier(); err == nil || wait.over(false, limit) {
			return err
		}
	}
}

// openQueues opens a queue for every thread, or none.
func (g *Generator) openQueues(mode string, open func(id int) (queue, error)) error {
	threads := max(1, len(g.config.CPUs))
	for id := range threads {
		q, err := open(id)
		if err != nil {
			return errors.Join(err, g.dropWorkers())
		}
		g.workers = append(g.workers, newWorker(g.config, q, id, threads))
	}
	g.mode = mode
	return nil
}

// dropWorkers takes back openQueues, so that another mode can be tried.
func (g *Generator) dropWorkers() error {
	err := g.closeQueues()
	g.workers = nil
	return err
}

// closeQueues closes them side by side, as each waits for an RCU grace period.
func (g *Generator) closeQueues() error {
	var group errgroup.Group
	for _, w := range g.workers {
		group.Go(w.queue.close)
	}
	return group.Wait()
}

// checkCarrier matters because a port with no link takes frames and drops them.
func (g *Generator) checkCarrier() error {
	state, err := g.port.State()
	if err == nil && !state.Carrier {
		err = fmt.Errorf("port %s has no link, so its frames go nowhere; check the cable, and that the far end is up", g.port.Name)
	}
	return err
}

// Mode is "af_xdp zero-copy", "af_xdp copy", "af_packet" or "trains", and on FreeBSD "netmap" or "bpf".
func (g *Generator) Mode() string { return g.mode }

// Fallback says why the mode is not the best for this kind of port, or is empty.
func (g *Generator) Fallback() string { return g.fallback }

// Speed returns the link's speed in bits a second, or 0 where none is known to bind it.
func (g *Generator) Speed() float64 { return g.port.Speed() }

// Dropped returns the port's count of frames that it took and could not send.
func (g *Generator) Dropped() (uint64, error) {
	state, err := g.port.State()
	return state.Dropped, err
}

// Progress returns the frames and bytes sent since Open.
func (g *Generator) Progress() (frames, bytes uint64) {
	for _, w := range g.workers {
		frames, bytes = frames+w.frames.Load(), bytes+w.bytes.Load()
	}
	return frames, bytes
}

// Send sends the slices in order, and returns when their frames have left. Each
// stream carries on with the flow after its last. If ctx ends first, Send
// returns what it has sent so far along with the cause.
func (g *Generator) Send(ctx context.Context, plan []Slice) ([]Sent, error) {
	for _, s := range plan {
		if err := s.check(g.config.Streams); err != nil {
			return nil, err
		}
		if s.Probes > 0 && !g.config.Probes {
			return nil, fault.Inputf("slice %d has probes, and the generator was opened for none", s.ID)
		}
	}
	g.busy.Lock()
	defer g.busy.Unlock()
	g.stop.Store(ctx.Err() != nil)
	if g.closed.Load() {
		return nil, os.ErrClosed
	}
	stopped := make(chan struct{})
	cancel := context.AfterFunc(ctx, func() {
		g.stop.Store(true)
		close(stopped)
	})
	defer func() {
		if !cancel() {
			<-stopped // or it could stop the next call
		}
	}()

	parts := make([][]Sent, len(g.workers))
	var group errgroup.Group
	for i, w := range g.workers {
		group.Go(func() (err error) {
			if parts[i], err = g.run(w, plan); err != nil {
				g.stop.Store(true)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("sending on %s: %w", g.port.Name, err)
	}
	sent := parts[0]
	for _, part := range parts[1:] {
		for i := range min(len(sent), len(part)) {
			sent[i].merge(part[i])
		}
	}
	switch {
	case ctx.Err() != nil:
		return sent, context.Cause(ctx)
	case g.closed.Load():
		return sent, os.ErrClosed
	}
	return sent, g.checkCarrier()
}

// run is one thread's part of Send.
func (g *Generator) run(w *worker, plan []Slice) ([]Sent, error) {
	var cpus []int
	if len(g.config.CPUs) > 0 {
		cpus = g.config.CPUs[w.part:][:1]
	}
	unpin, err := sched.Pin(cpus...)
	if err != nil {
		return nil, err
	}
	defer unpin()
	defer sharpenSleep()()
	account := sched.OpenAccount()
	defer account.Close()

	sent := make([]Sent, len(plan))
	for i, s := range plan {
		if w.part != 0 {
			s.Probes = 0
		}
		sent[i] = emptySent(len(w.lanes), s.Probes)
	}
	for i := range w.lanes {
		w.lanes[i].used = 0
	}
	t := threadTimer{&g.stop}
	for i := range plan {
		t.sleep(plan[i].Start)
		if t.stopped() {
			return sent[:i], nil
		}
		ranBefore, waitedBefore := account.Time()
		if err := w.send(&plan[i], t, &sent[i]); err != nil {
			return nil, err
		}
		ran, waited := account.Time()
		// The scheduler may book an earlier wait late, and the time off the CPU includes sleep.
		offCPU := sent[i].End.Sub(sent[i].Start) - (ran - ranBefore)
		sent[i].Waited = max(0, min(waited-waitedBefore, offCPU))
	}
	return sent, nil
}

// Close ends any Send, and puts the port back as it was.
func (g *Generator) Close() error {
	if g.closed.Swap(true) {
		return nil
	}
	g.stop.Store(true)
	g.busy.Lock()
	defer g.busy.Unlock()
	err := g.closeQueues()
	for _, undo := range slices.Backward(g.undo) {
		err = errors.Join(err, undo())
	}
	g.port.Close()
	return err
}

var errStuck = fmt.Errorf("the port took no frame for %v; check its link, and whether the far end sends pause frames", stuck)

package generator

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"twice/internal/base/fault"
	"twice/internal/packet/netmap"
	"twice/internal/packet/port"
)

// Backends are those that this system has, the best first.
var Backends = []string{"netmap", "bpf"}

func virtual(p *port.Port) bool { return p.Software() }

func (g *Generator) chooseMode() error {
	c, p := g.config, g.port
	if c.Trains {
		return fault.Unsupportedf("trains need Linux's UDP segmentation; leave them out, as netmap is faster without")
	}
	opened, fallback, err := netmap.Try(p, c.Backend, g.openNetmap)
	if opened || err != nil {
		return err
	}
	g.fallback = fallback
	return g.openQueues("bpf", func(int) (queue, error) { return openTap(p, c.longest()) })
}

func (g *Generator) openNetmap() error {
	shared, err := netmap.Open(g.port, nil)
	if err != nil {
		return err
	}
	if threads := len(g.config.CPUs); threads > len(shared.Senders) {
		shared.Close() // its error would matter less than the lack of queues
		return fault.Inputf("%d threads need a queue each, and the port has %d", threads, len(shared.Senders))
	}
	g.undo = append(g.undo, shared.Close)
	return g.openQueues("netmap", func(id int) (queue, error) { return newNetmapQueue(shared.Senders[id]), nil })
}

// openProbes sends probes through the first thread's own queue, as nothing here stamps what is sent.
func (g *Generator) openProbes() error {
	g.workers[0].probes.prober = g.workers[0].queue.(prober)
	return nil
}

func sharpenSleep() (restore func()) { return func() {} }

func nanosleep(d time.Duration) {
	ts := unix.NsecToTimespec(int64(d - d/8)) // the kernel may add a twentieth, to wake less often
	// Unannounced, to keep the runtime's monitor off this core.
	unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&ts)), 0, 0)
}

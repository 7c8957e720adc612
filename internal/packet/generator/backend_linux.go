package generator

import (
	"errors"
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"twice/internal/base/fault"
	"twice/internal/packet/port"
)

// virtual reports whether the port is done with a frame once it has taken it,
// and drops and counts frames that it has no room for.
func virtual(p *port.Port) bool { return p.Kind == "veth" || p.Kind == "tuntap" }

func (g *Generator) chooseMode() error {
	c, p := g.config, g.port
	if c.Trains {
		if err := g.cutTrainsEarly(); err != nil {
			return err
		}
		return g.openQueues("trains", func(int) (queue, error) { return openTrains(p, c.longest()) })
	}
	// A tap spreads flows over a guest's queues as a card would, unless the sender
	// picks the queue, which AF_XDP does.
	spreads := p.Kind == "tuntap" && p.Queues > 1 && c.Backend != "af_xdp"
	if c.Backend != "af_packet" && !spreads {
		err := g.openXDP()
		if err == nil {
			return nil
		}
		if c.Backend == "af_xdp" {
			return fault.Unsupportedf("AF_XDP on %s: %v; the backend af_packet may work", p.Name, err)
		}
		g.fallback = "no AF_XDP: " + err.Error()
	}
	return g.openQueues("af_packet", func(int) (queue, error) { return openPacket(p, c.longest()) })
}

func (g *Generator) openXDP() error {
	p, longest := g.port, g.config.longest()
	if longest > chunk {
		return fmt.Errorf("it takes frames of up to %d bytes", chunk)
	}
	if !virtual(p) {
		err := g.openQueues("af_xdp zero-copy", func(id int) (queue, error) { return openXDP(p, id, longest, true) })
		if err == nil {
			if err = g.enableXDP(); err == nil {
				return nil
			}
			err = errors.Join(err, g.dropWorkers())
		}
		g.fallback = "no zero-copy: " + err.Error()
	}
	return g.openQueues("af_xdp copy", func(id int) (queue, error) { return openXDP(p, id, longest, false) })
}

// growSendBuffer keeps the socket from capping the frames in flight, as far as
// this user may, and returns the buffer's size.
func growSendBuffer(fd int) (int, error) {
	const size = 32 << 20
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, size) != nil {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, size); err != nil {
			return 0, fmt.Errorf("setting the send buffer: %w", err)
		}
	}
	return unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF)
}

// Backends are those that this system has, the best first.
var Backends = []string{"af_xdp", "af_packet"}

// sharpenSleep is for the calling thread, whose sleeps may otherwise run 50 µs over.
func sharpenSleep() (restore func()) {
	unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0)
	return func() { unix.Prctl(unix.PR_SET_TIMERSLACK, 0, 0, 0, 0) }
}

func nanosleep(d time.Duration) {
	ts := unix.NsecToTimespec(int64(d))
	// Unannounced, or the runtime's monitor would poll every 80 µs for some
	// milliseconds at each end, and take a seventh of this core from whoever sends.
	unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&ts)), 0, 0)
}

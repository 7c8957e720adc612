package netmap

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/base/sched"
	"twice/internal/packet/ether"
	"twice/internal/packet/port"
)

// Port is a port in netmap's hands. A process's generator and sink share it.
type Port struct {
	name  string
	users int // guarded by portsMu
	// whole takes all rings at once, as a driver restarts the port for each that it gives up.
	whole, in        *binding
	toHost, fromHost *binding // nil where the port has no host
	// Senders has one for each transmit queue.
	Senders []*Sender

	stop    atomic.Bool
	stopped sync.WaitGroup
	failure atomic.Value // an error

	mu       sync.Mutex
	receiver Receiver
}

// Receiver gets the frames that arrive. It is locked while it takes a batch.
type Receiver interface {
	sync.Locker
	// Take reports whether the frame is used up. If not, the host gets it.
	Take(frame []byte, at clock.Time) bool
}

var (
	portsMu sync.Mutex
	ports   = map[string]*Port{}
)

// Try calls open where netmap is the way on a port, given the backend that the user named or "".
// If netmap was only preferred and does not work, fallback says why, and the caller goes on without.
func Try(p *port.Port, backend string, open func() error) (opened bool, fallback string, err error) {
	required := backend == "netmap" || p.Kind == port.Switched
	switch {
	case required:
		if err := open(); err != nil {
			return false, "", fault.Unsupportedf("netmap on %s: %v", p.Name, err)
		}
		return true, "", nil
	case backend != "" || p.Software():
		return false, "", nil
	case !p.Netmap:
		return false, fmt.Sprintf("no netmap: the driver %s lacks it", p.Kind), nil
	}
	if err := open(); err != nil {
		return false, "no netmap: " + err.Error(), nil
	}
	return true, "", nil
}

// Open takes a port over. If it is the first to, the thread that receives runs on cpus.
func Open(from *port.Port, cpus []int) (*Port, error) {
	portsMu.Lock()
	defer portsMu.Unlock()
	p := ports[from.Name]
	if p == nil {
		p = &Port{name: from.Name}
		if err := p.start(from, cpus); err != nil {
			return nil, errors.Join(err, p.release())
		}
		ports[p.name] = p
	}
	p.users++
	return p, nil
}

func (p *Port) start(from *port.Port, cpus []int) (err error) {
	const tag = 4
	if from.Kind == "epair" {
		return errors.New("on an epair the kernel only emulates it, and then stops sending; use the backend bpf")
	}
	size, unknown := unix.SysctlUint32("dev.netmap.buf_size")
	if unknown == nil && from.MTU+ether.Header+tag > int(size) {
		return fmt.Errorf("its buffers of %d bytes are too small for the MTU; raise the sysctl dev.netmap.buf_size", size)
	}
	// open does nothing after a failure.
	open := func(r registration) (b *binding) {
		if err == nil {
			b, err = bind(p.name, r)
		}
		return b
	}
	queues := 0
	if from.Kind == port.Switched {
		if p.whole = open(registration{mode: allRings}); err == nil {
			queues = len(p.whole.tx)
		}
	} else {
		p.whole = open(registration{mode: withHost})
		p.fromHost = open(registration{mode: hostRings, flags: receiveOnly | noTxPoll})
		if p.toHost = open(registration{mode: hostRings, flags: sendOnly}); err == nil {
			queues = len(p.whole.tx) - len(p.toHost.tx)
		}
	}
	p.in = open(registration{mode: allRings, flags: receiveOnly | noTxPoll})
	for i := range queues {
		if b := open(registration{mode: oneRing, ring: uint16(i), flags: sendOnly}); b != nil {
			p.Senders = append(p.Senders, newSender(b))
		}
	}
	if err != nil {
		return err
	}
	return sched.Go(&p.stopped, cpus, p.run)
}

// Receive names who gets the frames from now on. With nil, the host gets all.
func (p *Port) Receive(r Receiver) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.receiver = r
}

// Err says why the port has stopped receiving, or returns nil.
func (p *Port) Err() error {
	err, _ := p.failure.Load().(error)
	return err
}

func (p *Port) run() {
	var err error
	waits := []unix.PollFd{{Fd: int32(p.in.fd), Events: unix.POLLIN}}
	if p.fromHost != nil {
		waits = append(waits, unix.PollFd{Fd: int32(p.fromHost.fd), Events: unix.POLLIN})
	}
	for err == nil && !p.stop.Load() {
		const longest = 50 // ms that a stop goes unnoticed
		// netmap fills the rings during this call. It reports an error while a driver restarts, and recovers.
		if _, err = unix.Poll(waits, longest); err == nil || err == unix.EINTR {
			err = errors.Join(p.deliver(), p.sendForHost())
		}
	}
	if err != nil {
		p.failure.Store(os.NewSyscallError("receiving on "+p.name, err))
	}
}

func (p *Port) deliver() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	receiver, at, forHost := p.receiver, clock.Now(), false
	if receiver != nil {
		receiver.Lock()
		defer receiver.Unlock()
	}
	for _, r := range p.in.rx {
		r.drain(func(frame []byte) {
			if (receiver == nil || !receiver.Take(frame, at)) && p.toHost != nil {
				forHost = p.toHost.tx[0].copyIn(frame) || forHost
			}
		})
	}
	if forHost {
		return p.toHost.push()
	}
	return nil
}

func (p *Port) sendForHost() (err error) {
	if p.fromHost == nil {
		return nil
	}
	for _, r := range p.fromHost.rx {
		r.drain(func(frame []byte) { err = errors.Join(err, p.Senders[0].slipIn(frame)) })
	}
	return err
}

// copyIn drops the frame where the ring is full, as any queue would.
func (r *ring) copyIn(frame []byte) bool {
	if r.room() == 0 {
		return false
	}
	s := &r.slot[r.head]
	s.length, s.flags = uint16(copy(r.bytes(s), frame)), 0
	r.advance()
	return true
}

// Close gives the port back to its host, once its last user has called.
func (p *Port) Close() error {
	portsMu.Lock()
	defer portsMu.Unlock()
	p.users--
	if p.users > 0 {
		return nil
	}
	delete(ports, p.name)
	return p.release()
}

func (p *Port) release() (err error) {
	p.stop.Store(true)
	p.stopped.Wait()
	for _, s := range p.Senders {
		err = errors.Join(err, s.binding.close())
	}
	return errors.Join(err, p.in.close(), p.toHost.close(), p.fromHost.close(), p.whole.close())
}

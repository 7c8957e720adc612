package generator

import (
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"twice/internal/base/clock"
	"twice/internal/packet/frame"
)

// stampedQueue sends probes through a socket of their own, and has the kernel and the card say when each left.
type stampedQueue struct {
	*packetQueue
	cardClock *os.File // or nil
	readCard  func() int64

	// How far the two clocks are ahead of Twice's, and when that was measured.
	wallLead, cardLead int64
	compared           clock.Time

	message unix.Msghdr
	vector  unix.Iovec
	frame   frame.Head
	control [32]uint64
}

// openProbes gives the first thread its way for probes.
func (g *Generator) openProbes() error {
	plain, err := newPacketQueue(g.port, 1, g.config.longest(), unix.PACKET_QDISC_BYPASS)
	if err != nil {
		return err
	}
	g.undo = append(g.undo, plain.close)
	q := &stampedQueue{packetQueue: plain}
	q.vector.Base = &q.frame[0]
	q.vector.SetLen(len(q.frame))
	q.message.Iov = &q.vector
	q.message.SetIovlen(1)
	q.message.Control = (*byte)(unsafe.Pointer(&q.control))
	g.workers[0].probes.prober = q

	wanted := unix.SOF_TIMESTAMPING_TX_SOFTWARE | unix.SOF_TIMESTAMPING_SOFTWARE
	if err := g.armCard(q); err != nil {
		if g.fallback != "" {
			g.fallback += "; "
		}
		g.fallback += "no stamps from the card: " + err.Error()
	} else if q.cardClock != nil {
		wanted |= unix.SOF_TIMESTAMPING_TX_HARDWARE | unix.SOF_TIMESTAMPING_RAW_HARDWARE | unix.SOF_TIMESTAMPING_OPT_TX_SWHW
	}
	return os.NewSyscallError("asking for timestamps", unix.SetsockoptInt(q.fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPING, wanted))
}

// armCard has the card stamp what it sends until Close, if it offers that.
func (g *Generator) armCard(q *stampedQueue) error {
	offers, err := unix.IoctlGetEthtoolTsInfo(q.fd, g.port.Name)
	if err != nil || offers.So_timestamping&unix.SOF_TIMESTAMPING_TX_HARDWARE == 0 || offers.Phc_index < 0 {
		return nil
	}
	cardClock, err := os.Open(fmt.Sprint("/dev/ptp", offers.Phc_index))
	if err != nil {
		return err
	}
	before, err := unix.IoctlGetHwTstamp(q.fd, g.port.Name)
	if err == nil && before.Tx_type == unix.HWTSTAMP_TX_OFF {
		stamping := unix.HwTstampConfig{Tx_type: unix.HWTSTAMP_TX_ON, Rx_filter: before.Rx_filter}
		err = unix.IoctlSetHwTstamp(q.fd, g.port.Name, &stamping)
		if err == nil {
			g.undo = append(g.undo, func() error { return unix.IoctlSetHwTstamp(q.fd, g.port.Name, before) })
		}
	}
	if err != nil {
		return errors.Join(err, cardClock.Close())
	}
	g.undo = append(g.undo, cardClock.Close)
	id := unix.FdToClockID(int(cardClock.Fd()))
	q.cardClock = cardClock
	q.readCard = func() int64 {
		var now unix.Timespec
		unix.ClockGettime(id, &now) // a failure gives times that are not plausible
		return now.Nano()
	}
	return nil
}

func (q *stampedQueue) putProbe(w *frame.Writer, seq uint32) uint64 {
	return q.commit(w.Probe((*frame.Head)(q.slot()), seq))
}

// stamps reads the socket's error queue, where each comes with the start of its frame.
func (q *stampedQueue) stamps(to *probing) error {
	for {
		q.message.SetControllen(int(unsafe.Sizeof(q.control)))
		n, _, errno := unix.RawSyscall(unix.SYS_RECVMSG, uintptr(q.fd), uintptr(unsafe.Pointer(&q.message)), unix.MSG_ERRQUEUE)
		if errno == unix.EAGAIN || errno == unix.EINTR {
			return nil
		} else if errno != 0 {
			return os.NewSyscallError("reading timestamps", errno)
		}
		header := (*unix.Cmsghdr)(unsafe.Pointer(&q.control))
		marker, ours := frame.Parse(q.frame[:n])
		if !ours || q.message.Controllen == 0 || header.Level != unix.SOL_SOCKET || header.Type != unix.SCM_TIMESTAMPING {
			continue
		}
		q.compareClocks()
		times := (*unix.ScmTimestamping)(unsafe.Add(unsafe.Pointer(header), unix.CmsgLen(0)))
		if at := times.Ts[2].Nano(); at != 0 {
			to.stamp(marker.Seq, ByCard, clock.Time(at-q.cardLead))
		} else {
			to.stamp(marker.Seq, ByKernel, clock.Time(times.Ts[0].Nano()-q.wallLead))
		}
	}
}

// compareClocks keeps the leads fresh. A card's clock may gain 100 parts in a million,
// which is a microsecond in 10 ms.
func (q *stampedQueue) compareClocks() {
	if now := clock.Now(); now.Sub(q.compared) > 10*time.Millisecond {
		q.compared, q.wallLead = now, clock.Lead(clock.Wall)
		if q.cardClock != nil {
			q.cardLead = clock.Lead(q.readCard)
		}
	}
}
